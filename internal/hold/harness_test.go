package hold

import (
	"errors"
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	ms    = time.Millisecond
	start = clock.Instant(1000 * time.Hour)
	fence = 7
)

var (
	usualTerms = protocol.Terms{Lease: 15 * time.Second}
	errNetwork = errors.New("the network is down")
)

// A tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func matches(t tester, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// granted is Redis's grant of ttl to a request with terms.
func granted(terms protocol.Terms, sent clock.Instant, ttl time.Duration) protocol.Result {
	receipt := protocol.Receipt{Text: "receipt", Fence: fence, Lease: terms.Lease + terms.Grace, Limit: terms.Limit}
	return protocol.Result{Sent: sent, Reply: protocol.Reply{Status: protocol.StatusGranted, Time: ttl, Count: 1, Receipt: receipt}}
}

func held(sent clock.Instant, ttl time.Duration) protocol.Result {
	return protocol.Result{Sent: sent, Reply: protocol.Reply{Status: protocol.StatusHeld, Time: ttl, Count: 1}}
}

func releasedElsewhere(levels int64) protocol.Result {
	return protocol.Result{Reply: protocol.Reply{Status: protocol.StatusHeld, Count: 1, RemoteReleases: levels}}
}

func answer(status protocol.Status) protocol.Result {
	return protocol.Result{Reply: protocol.Reply{Status: status}}
}

func failure(err error, trouble protocol.Trouble) protocol.Result {
	return protocol.Result{Err: err, Trouble: trouble}
}

// A level is a Level with what the observer has heard of it.
type level struct {
	Level[*level]
	ends, wakes   int
	heard, detail error
}

// A holder is a grant with its observer and its clock. Tests reach the grant through it.
type holder struct {
	t      tester
	now    clock.Instant
	grant  Grant[*level]
	outer  *level
	losses []error
}

func (*holder) LevelEnded(l *level, cause, detail error) {
	l.ends++
	l.heard, l.detail = cause, detail
}

func (*holder) WaitEnded(l *level) { l.wakes++ }

func (h *holder) Lost(why error) { h.losses = append(h.losses, why) }

func newLevel(parent *level, goroutine int64) *level {
	l := new(level)
	if l.Value, l.Goroutine = l, goroutine; parent != nil {
		l.Parent = &parent.Level
	}
	return l
}

func acquiring(t tester, terms protocol.Terms) *holder {
	h := &holder{t: t, now: start, outer: newLevel(nil, 1)}
	h.grant.Observer, h.grant.Key, h.grant.Owner, h.grant.Terms = h, "key", "owner", &terms
	return h
}

// holding returns a hold that goroutine 1 was granted at start, with its full lease.
func holding(t tester, terms protocol.Terms) *holder {
	return acquiring(t, terms).begin(granted(terms, start, terms.Lease+terms.Grace))
}

func (h *holder) begin(r protocol.Result) *holder {
	h.grant.Begin(h.now, &Place{Seq: 1, Last: r}, &h.outer.Level)
	return h
}

func (h *holder) at(sinceStart time.Duration) *holder {
	h.now = start.Add(sinceStart)
	return h
}

func (h *holder) deadline() time.Duration { return h.grant.Deadline().Sub(start) }
func (h *holder) wake() time.Duration     { return h.grant.Wake().Sub(start) }
func (h *holder) tick() Duty              { return h.grant.Tick(h.now) }
func (h *holder) close() bool             { return h.grant.Close(h.now) }

func (h *holder) renewed(r protocol.Result) bool { return h.grant.Renewed(h.now, &r) }
func (h *holder) checked(r protocol.Result)      { h.grant.Checked(h.now, &r) }

func (h *holder) enter(parent *level, goroutine int64, mayWait bool) (*level, error) {
	l := newLevel(parent, goroutine)
	return l, h.grant.Enter(&l.Level, protocol.Shared, mayWait)
}

func (h *holder) counted(l *level, r protocol.Result, known int64) (bool, error) {
	return h.grant.Counted(h.now, &l.Level, &r, known)
}

// reenter makes a level that Redis has counted.
func (h *holder) reenter(parent *level) *level {
	h.t.Helper()
	l, err := h.enter(parent, 1, false)
	matches(h.t, "Enter", err, nil)
	done, _ := h.counted(l, held(h.now, 0), 0)
	equal(h.t, "counted", done, true)
	return l
}

func (h *holder) live(l *level) (*level, error) {
	found, err := h.grant.LiveLevel(h.now, &l.Level)
	if found == nil {
		return nil, err
	}
	return found.Value, err
}

func (h *holder) unlock(l *level) Exit { return h.grant.Unlock(h.now, &l.Level) }

func (h *holder) unlocked(exit Exit, r protocol.Result) (bool, error) {
	return h.grant.Unlocked(exit, &r)
}

// told returns what a request would now tell Redis.
func (h *holder) told() (seq int64, count int) {
	var lease int64
	parameters := h.grant.Request(protocol.VerbRenew).Parameters
	if _, err := fmt.Sscan(parameters, &lease, &seq, &count); err != nil {
		h.t.Fatalf("%q: %v", parameters, err)
	}
	return seq, count
}
