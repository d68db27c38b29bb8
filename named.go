package reentrant

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const lostMemory = time.Minute

// unlockByOwner releases the newest level of an owner that has no Hold in hand.
func (c *Client) unlockByOwner(ctx context.Context, name string, owner Owner) error {
	for h := c.named.newest(name, owner, false); h != nil; h = c.named.newest(name, owner, false) {
		// ErrNotHeld means that another caller released that level first.
		if err := h.Unlock(); !errors.Is(err, ErrNotHeld) {
			return err
		}
	}

	// Naming the level before dropping it is what makes the drop safe to run twice.
	ctx, began := context.WithoutCancel(ctx), time.Now()
	for key := c.key(name); ; {
		newest := c.store.do(ctx, c.store.newOp(verbNewest, key, ownerField(owner), "", began))
		if newest.err != nil {
			return lockError("unlock", name, newest.err)
		}
		if h := c.named.newest(name, owner, true); h != nil && (newest.status == statusGone || newest.receipt == h.grant.receipt) {
			return h.Unlock()
		}
		if newest.status == statusGone {
			return lockError("unlock", name, ErrNotHeld)
		}
		dropped := c.store.do(ctx, c.store.newOp(verbDrop, key, newest.receipt.text, numbers(' ', newest.drops), began))
		if dropped.err != nil || dropped.status == statusOK || dropped.unsure {
			return lockError("unlock", name, dropped.err)
		}
	}
}

// namedGrants finds a client's own grants by an owner from WithOwner, so that a release without a
// Hold stops their renewal even when Redis cannot be reached.
type namedGrants struct {
	mu     sync.Mutex // guards grants; taken before a grant's
	grants map[ownedName][]*grant
}

type ownedName struct {
	name  string
	owner Owner
}

func (n *namedGrants) add(g *grant) {
	if !g.named {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.grants == nil {
		n.grants = map[ownedName][]*grant{}
	}
	key := ownedName{g.name, g.owner}
	n.grants[key] = append(n.grants[key], g)
}

func (n *namedGrants) remove(g *grant) {
	if !g.named {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	key := ownedName{g.name, g.owner}
	if left := slices.DeleteFunc(n.grants[key], func(other *grant) bool { return other == g }); len(left) > 0 {
		n.grants[key] = left
	} else {
		delete(n.grants, key)
	}
}

// forgetLater keeps a lost grant for a while, so that its owner's release can be told ErrLost.
func (n *namedGrants) forgetLater(g *grant) {
	if g.named {
		time.AfterFunc(lostMemory, func() { n.remove(g) })
	}
}

// newest returns the owner's newest level among the grants that are lost, or that are not. It passes
// over a level that Do will release, and one that is still on its way to Redis.
func (n *namedGrants) newest(name string, owner Owner, isLost bool) *Hold {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, g := range slices.Backward(n.grants[ownedName{name, owner}]) {
		g.mu.Lock()
		h, state := g.top, g.state
		for h != nil && (!h.counted || h.by == byDo) {
			h = h.below
		}
		g.mu.Unlock()
		if h != nil && (state == lost) == isLost {
			return h
		}
	}
	return nil
}
