package reentrant_test

import (
	"context"
	"strings"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A party is the callers of one client that share a place in line. These helpers use the name "a".

// A partyCaller is a call of Lock that is under way.
type partyCaller struct {
	result <-chan locked
	cancel context.CancelFunc
}

func (r *rig) startCaller(c *reentrant.Client, opts ...reentrant.LockOption) partyCaller {
	ctx, cancel := context.WithCancel(r.ctx)
	r.Cleanup(cancel)
	return partyCaller{lockLater(ctx, c, "a", opts...), cancel}
}

// openPlace starts a caller whose place others can join until closePlace.
func (r *rig) openPlace(c *reentrant.Client, opts ...reentrant.LockOption) (_ partyCaller, closePlace func()) {
	r.Helper()
	leader := r.startCaller(c, opts...)
	redistest.Eventually(r, "the first caller has a place", func() bool {
		closePlace = reentrant.KeepPlaceOpen(c, "a")
		return closePlace != nil
	})
	return leader, closePlace
}

func (r *rig) awaitWaits(c *reentrant.Client, n int) {
	r.Helper()
	redistest.Eventually(r, "the callers wait", func() bool { return len(c.Activity().Waits) == n })
}

// joinPlace starts n callers, each once the one before waits.
func (r *rig) joinPlace(c *reentrant.Client, n int) (members []partyCaller) {
	r.Helper()
	for range n {
		before := len(c.Activity().Waits)
		members = append(members, r.startCaller(c))
		r.awaitWaits(c, before+1)
	}
	return members
}

// partyInLine has another client take the lock, and n callers of c wait for it in one place.
func (r *rig) partyInLine(c *reentrant.Client, n int) (blocker *reentrant.Hold, _ []partyCaller) {
	r.Helper()
	_, blocker = r.lock(r.ctx, r.client(), "a")
	leader, closePlace := r.openPlace(c)
	defer closePlace()
	r.awaitWaits(c, 1)
	return blocker, append([]partyCaller{leader}, r.joinPlace(c, n-1)...)
}

// partyInside returns the second of n callers while it holds the lock, which the first has passed on to it.
func (r *rig) partyInside(c *reentrant.Client, n int) (second locked, rest []partyCaller) {
	r.Helper()
	blocker, callers := r.partyInLine(c, n)
	r.ok(blocker.Unlock())
	fence := r.servedInOrder(blocker.Fence(), callers[0])
	second = receive(r, callers[1].result)
	r.ok(second.err)
	equal(r, "the second fence", second.hold.Fence(), fence+1)
	return second, callers[2:]
}

// servedInOrder has the callers hold the lock one by one, with rising fences above fence. It returns the last.
func (r *rig) servedInOrder(fence int64, callers ...partyCaller) int64 {
	r.Helper()
	for i, caller := range callers {
		got := receive(r, caller.result)
		r.ok(got.err)
		r.ok(got.ctx.Err())
		equal(r, "the fence rose", got.hold.Fence() > fence, true)
		r.stillWaiting(callers[i+1:]...)
		fence = got.hold.Fence()
		r.ok(got.hold.Unlock())
		r.ends(got.ctx, context.Canceled)
	}
	return fence
}

func (r *rig) stillWaiting(callers ...partyCaller) {
	r.Helper()
	for _, caller := range callers {
		if len(caller.result) > 0 {
			r.Fatalf("a caller returned before its turn, with the error %v", (<-caller.result).err)
		}
	}
}

// rivalInLine starts a caller of another client, and returns once it has a place behind the others.
func (r *rig) rivalInLine() partyCaller {
	r.Helper()
	c := r.client()
	rival := r.startCaller(c)
	r.awaitWaits(c, 1)
	return rival
}

// listEntries counts the holders and places in the lock's list. A compact lock has none.
func (r *rig) listEntries() (n int) {
	for _, field := range r.rdb.HKeys(r.ctx, "lock:a").Val() {
		if strings.HasPrefix(field, "\x00e") {
			n++
		}
	}
	return n
}

func (r *rig) leavesNothing(c *reentrant.Client) {
	r.Helper()
	r.awaitGone("a")
	redistest.Eventually(r, "the client's table is empty", func() bool { return reentrant.TableIsEmpty(c) })
}
