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
	VerbDowngrade
	VerbCheck
	VerbCount
	VerbRenew
	VerbAcquire
	VerbRoster
	VerbNewest
	VerbInspect
)

// verbNames are strings, in the form that a command's arguments take.
var verbNames = [...]any{
	"release", "cancel", "drop", "revoke", "force", "downgrade", "check", "count", "renew", "acquire", "roster", "newest", "inspect",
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
	naming    bool
	restoring bool
	forgotten bool
}

func (r *Request) wireVerb() (name any, withOwner bool) {
	switch {
	case r.restoring:
		return "restore", true
	case r.naming:
		return "name", true
	}
	return verbNames[r.Verb], r.Verb == VerbAcquire || r.Verb == VerbCount
}

// NamesHold reports whether the request comes from a holder, so that "gone" would mean a loss.
func (r *Request) NamesHold() bool { return r.Verb == VerbRelease || r.terms != nil }

// Restoring reports whether Restore has been called.
func (r *Request) Restoring() bool { return r.restoring }

// RestoringForgotten reports whether Restore has been called for a hold that the server has forgotten.
func (r *Request) RestoringForgotten() bool { return r.forgotten }

// Restore makes a check, a count or a renewal put its hold back first. Unless the server has forgotten
// it, that works only for a hold that the ledger lists.
func (r *Request) Restore(forgotten bool) {
	suffix := func() string {
		return " " + numbers(' ', bit(r.forgotten)) + " " + r.terms.holdLimits() + r.terms.annotations()
	}
	if r.restoring {
		r.Parameters = strings.TrimSuffix(r.Parameters, suffix())
	}
	r.restoring, r.SlowPath, r.forgotten = true, true, r.forgotten || forgotten
	r.Parameters += suffix()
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
	case r.Verb == VerbAcquire || r.Verb == VerbRelease || r.Verb == VerbCount:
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
	Label   string
	Maker   string // from Claim.Maker, to re-enter that grant or nothing
}

// Queue says what an acquisition does if the lock is busy.
type Queue uint8

// The ways to meet a busy lock.
const (
	TryOnce Queue = iota
	AtTheEnd
	AtTheFront // for the rest of a place that has reached the front, but cannot use its grant
)

// Parameters returns the text for [Acquire]. seq numbers the acquisition's requests from 1.
func (t Terms) Parameters(seq int64, queue Queue) string {
	text := numbers(',', (t.Lease+t.Grace).Milliseconds(), int64(t.Limit)) + "," + t.holdLimits() +
		" " + numbers(' ', seq, int64(queue))
	if t.Label != "" || t.Maker != "" {
		text += t.annotations()
	}
	return text
}

func (t Terms) annotations() string { return " " + cmp.Or(t.Maker, "-") + " " + t.Label }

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
	Form           Form
}

// A Form is how Redis is to store a hold.
type Form uint8

// The forms. With Sealed and Opening, the entry may still name an earlier holder of the same place.
const (
	Ordinary Form = iota
	Sealed        // nobody may re-enter it by its owner, because it will be passed on
	Opening       // it was sealed, and is to be as any other
	Format1       // its owner may be presented by a process of the first release, which must be able to read it
)

// Naming reports whether a request in this form makes the entry name its holder.
func (f Form) Naming() bool { return f == Sealed || f == Opening }

// Request returns a request with VerbCheck, which only looks; VerbCount, which stores the count;
// VerbRenew, which also extends the lease; VerbDowngrade; or VerbRelease.
func (h *Hold) Request(verb Verb) Request {
	r := Request{Verb: verb, Key: h.Key, Subject: h.Receipt.Text, Epoch: h.Epoch, SlowPath: !h.Compact}
	if verb == VerbRelease {
		if h.Form.Naming() {
			r.Parameters = "+"
		} else if r.SlowPath {
			r.Parameters = numbers(' ', h.Terms.minHoldMillis())
		}
		return r
	}
	form := h.Form
	if form == Format1 && verb != VerbCount && h.Count == 1 {
		form = Ordinary // this cannot change the format, so it may take the fast path
	}
	var lease int64
	if verb == VerbRenew {
		lease = h.Receipt.Lease.Milliseconds()
	}
	r.Parameters = numbers(' ', lease, h.Seq, int64(h.Count), h.RemoteReleases, bit(h.MinHold), int64(form))
	r.Owner, r.terms, r.naming = ownerField(h.Owner), h.Terms, form.Naming()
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
