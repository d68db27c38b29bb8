package protocol

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// A Verb is an operation of the script.
type Verb uint8

// A call runs its verbs in this order, so that a release frees a lock for an acquisition beside it.
const (
	VerbRelease Verb = iota
	VerbCancel
	VerbDrop
	VerbRevoke
	VerbForce
	VerbCheck
	VerbCount
	VerbRenew
	VerbAcquire
	VerbNewest
	VerbInspect
)

// verbNames are strings, in the form that a command's arguments take.
var verbNames = [...]any{
	"release", "cancel", "drop", "revoke", "force", "check", "count", "renew", "acquire", "newest", "inspect",
}

// Frees reports whether others wait for as long as the operation has not happened.
func (v Verb) Frees() bool { return v <= VerbCancel }

// A mode is a limit on the number of holders. A lower limit is stricter.
const (
	Exclusive = 0
	Shared    = math.MaxInt32
)

// CallWeight is the weight of requests that keeps Redis busy for about 2 ms.
const CallWeight = 256

// A Request is one operation on one lock. The verb's file in the lua folder describes its texts.
type Request struct {
	Verb       Verb
	SlowPath   bool // the lock is known not to be compact
	Key        string
	Parameters string
	Subject    string
	Owner      string

	// For a request that names a hold.
	Epoch     int64  // of the last result that found the hold in Redis
	terms     *Terms // for Restore
	restoring bool
}

// NamesHold reports whether the request comes from a holder, so that "gone" would mean a loss.
func (r *Request) NamesHold() bool { return r.Verb == VerbRelease || r.terms != nil }

// Restoring reports whether Restore has been called.
func (r *Request) Restoring() bool { return r.restoring }

// Restore makes a check, a count or a renewal put its hold back first. Unless the server has forgotten
// it, that works only for a hold that the ledger lists.
func (r *Request) Restore(forgotten bool) {
	if !r.restoring {
		r.restoring, r.SlowPath = true, true
		r.Parameters += " " + numbers(' ', bit(forgotten)) + " " + r.terms.holdLimits()
	}
}

// Weight is roughly what the request costs Redis. Renewing a compact lock with a short key weighs 1.
func (r *Request) Weight() int {
	weight := 8
	switch {
	case r.SlowPath && r.Verb == VerbInspect:
		weight = CallWeight // a page fills a call
	case r.SlowPath:
	case r.Verb == VerbRenew || r.Verb == VerbCheck:
		weight = 1
	case r.Verb == VerbAcquire || r.Verb == VerbRelease:
		weight = 2
	}
	return weight + len(r.Key)/512
}

// Compare orders the requests of a call. It returns 0 for those that can share their parameters.
func Compare(a, b *Request) int {
	if a.Verb != b.Verb {
		return cmp.Compare(a.Verb, b.Verb)
	}
	return strings.Compare(a.Parameters, b.Parameters)
}

// Terms are what the outermost acquisition fixes for the whole hold.
type Terms struct {
	Lease   time.Duration
	Limit   int
	MaxHold time.Duration // 0 for none
	MinHold time.Duration
	Grace   time.Duration // Redis keeps the lock for this much longer than Lease and MaxHold
}

// Parameters returns the text for [Acquire]. seq numbers the acquisition's requests from 1, and queue
// says whether it joins the line if the lock is busy.
func (t Terms) Parameters(seq int64, queue bool) string {
	return numbers(',', (t.Lease+t.Grace).Milliseconds(), int64(t.Limit)) + "," + t.holdLimits() +
		" " + numbers(' ', seq, bit(queue))
}

func (t Terms) holdLimits() string {
	maxHold := t.MaxHold.Milliseconds()
	if maxHold > 0 {
		maxHold += t.Grace.Milliseconds()
	}
	return numbers(',', maxHold, t.minHoldMillis())
}

func (t Terms) minHoldMillis() int64 {
	return t.MinHold.Milliseconds() + bit(t.MinHold%time.Millisecond != 0)
}

// Acquire takes a lock, re-enters it by owner, joins its line, or renews a place in that line.
func Acquire(key, id, owner, parameters string) Request {
	return Request{Verb: VerbAcquire, Key: key, Subject: id, Owner: ownerField(owner), Parameters: parameters}
}

// A Hold is what a holder tells Redis of its hold.
type Hold struct {
	Key     string
	Owner   string
	Receipt Receipt
	Terms   *Terms
	Epoch   int64

	Seq            int64 // rises with every change, so that Redis can ignore an old count
	Count          int
	RemoteReleases int64 // how many levels the holder knows to have been released elsewhere
	MinHold        bool  // the caller has the hold, so Redis may honour its MinHold
	Compact        bool  // Redis may have the lock compact; only speed depends on it
}

// Request returns a request with VerbCheck, which only looks; VerbCount, which stores the count;
// VerbRenew, which also extends the lease; or VerbRelease.
func (h *Hold) Request(verb Verb) Request {
	r := Request{Verb: verb, Key: h.Key, Subject: h.Receipt.Text, Epoch: h.Epoch, SlowPath: !h.Compact}
	if verb == VerbRelease {
		if r.SlowPath {
			r.Parameters = numbers(' ', h.Terms.minHoldMillis())
		}
		return r
	}
	var lease int64
	if verb == VerbRenew {
		lease = h.Receipt.Lease.Milliseconds()
	}
	r.Parameters = numbers(' ', lease, h.Seq, int64(h.Count), h.RemoteReleases, bit(h.MinHold))
	r.Owner, r.terms = ownerField(h.Owner), h.Terms
	return r
}

// Cancel removes what an acquisition made, unless that is the grant with the fence spared.
func Cancel(key, id string, spared int64) Request {
	return Request{Verb: VerbCancel, Key: key, Subject: id, Parameters: numbers(' ', spared)}
}

// Newest finds an owner's newest hold.
func Newest(key, owner string) Request {
	return Request{Verb: VerbNewest, Key: key, Subject: ownerField(owner)}
}

// Drop releases one level of the hold that Newest found.
func Drop(key string, found Reply) Request {
	return Request{Verb: VerbDrop, Key: key, Subject: found.Receipt.Text, Parameters: numbers(' ', found.RemoteReleases)}
}

// Revoke tells the holders whose fences are no higher than fence that they have lost the lock.
func Revoke(key string, fence int64) Request {
	return Request{Verb: VerbRevoke, Key: key, Subject: numbers(' ', fence)}
}

// Force removes up to size holders whose fences are no higher than fence.
func Force(key string, size, fence int64) Request {
	return Request{Verb: VerbForce, Key: key, Subject: numbers(' ', size, fence)}
}

// Inspect lists up to size holders and waiters, from where the last page ended.
func Inspect(key string, size int64, bookmark string) Request {
	return Request{Verb: VerbInspect, Key: key, Subject: numbers(' ', size) + " " + bookmark, SlowPath: bookmark != ""}
}

func numbers(separator byte, values ...int64) string {
	text := make([]byte, 0, 64)
	for _, v := range values {
		text = append(strconv.AppendInt(text, v, 10), separator)
	}
	return string(text[:len(text)-1])
}

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
