package protocol

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
)

// ErrTooDeep is for a re-entry past MaxDepth.
var ErrTooDeep = errs.Invalid("the depth of nesting is limited to %d", MaxDepth)

// A Status is the first word of a reply.
type Status string

// The verbs' files in the lua folder say when each is given.
const (
	StatusOK      Status = "ok"
	StatusGone    Status = "gone"
	StatusGranted Status = "granted"
	StatusHeld    Status = "held"
	StatusWaiting Status = "waiting"
	StatusBusy    Status = "busy"
	StatusMore    Status = "more"
	StatusAgain   Status = "again"
	StatusUpgrade Status = "upgrade"
	StatusForeign Status = "foreign"
	StatusFound   Status = "found"
	StatusEntries Status = "entries"
	StatusEvicted Status = "evicted"
	StatusQuiet   Status = "quiet"
	StatusTurn    Status = "turn"
	statusDeep    Status = "deep"
	statusError   Status = "error"
)

// A Reply is the script's answer to one request. Each field lists the statuses that set it.
type Reply struct {
	Status Status
	// granted, held, foreign: the lease that is left. waiting, quiet: how long to sleep.
	// busy: how long ago the oldest holder got the lock.
	Time           time.Duration
	Count          int     // granted, held: the owner's hold count
	RemoteReleases int64   // held, found
	Receipt        Receipt // granted, found
	Compact        bool    // granted, held: the lock is stored as lua/compact.lua describes
	Reserved       bool    // granted: the entry is sealed, and has PartySize fences
	Revoked        bool    // what is gone is being removed by ForceUnlock
	Joined         bool    // waiting: the place is new
	Page           string  // entries: the text for ParsePage
}

// A Result is what became of a request.
type Result struct {
	Reply
	Err        error
	Sent       clock.Instant // when the attempt that was answered began
	Epoch      int64         // rises whenever the server may have forgotten grants
	Trouble    Trouble       // what kind of error Err is
	MayHaveRun bool          // an attempt may have run although its reply was not used
	Replicated bool          // the server has replicas, so a grant needs their confirmation
}

// Trouble says whether an error is worth waiting out.
type Trouble uint8

// The kinds of trouble.
const (
	Outage  Trouble = iota // it may or may not pass
	Passing                // the server is there, and will soon be ready
	Lasting                // asking again cannot help
)

// A Failure is an error whose kind of trouble has been decided.
type Failure struct {
	Err     error
	Trouble Trouble
}

func (f Failure) Error() string { return f.Err.Error() }
func (f Failure) Unwrap() error { return f.Err }

// A Receipt names one grant. Redis renews and releases only for the very same text.
type Receipt struct {
	Text  string
	Fence int64
	Lease time.Duration
	Limit int
}

// With returns the receipt with another fence and limit.
func (r Receipt) With(fence int64, limit int) Receipt {
	r.Text = "1 " + r.ID() + " " + numbers(' ', fence, r.Lease.Milliseconds(), int64(limit))
	r.Fence, r.Limit = fence, limit
	return r
}

// ID returns the id of the grant's entry.
func (r Receipt) ID() string {
	s := scanner{rest: r.Text}
	s.word()
	return s.word()
}

// receipt reads the rest of the text as a receipt.
func (s *scanner) receipt() Receipt {
	text := strings.Clone(s.rest) // or a long hold would keep its whole call's result in memory
	if version, id := s.word(), s.word(); version != "1" || id == "" {
		s.malformed = true
	}
	r := Receipt{Text: text, Fence: s.number(), Lease: s.millis(), Limit: s.count()}
	s.malformed = s.malformed || r.Fence == 0 || r.Lease <= 0
	return r
}

// SplitReplies returns the want replies in a call's result. It uses buffer if that has room.
func SplitReplies(result string, want int, buffer []string) ([]string, error) {
	replies, s := slices.Grow(buffer[:0], want), scanner{rest: result}
	for s.rest != "" && !s.malformed {
		if s.skip("$") {
			replies = append(replies, s.sized())
			s.until("\n")
		} else {
			replies = append(replies, s.until("\n"))
		}
	}
	if s.malformed || len(replies) != want {
		return nil, fmt.Errorf("%d replies from Redis to %d requests", len(replies), want)
	}
	return replies, nil
}

// ParseReply reads one of the texts from SplitReplies. The error is the script's, or says that the
// text is malformed.
func ParseReply(text string) (r Reply, err error) {
	s := scanner{rest: text}
	switch r.Status = Status(s.word()); r.Status {
	case "1": // a compact grant is only its receipt
		s.rest = text
		r.Status, r.Count, r.Receipt, r.Compact = StatusGranted, 1, s.receipt(), true
		r.Time = r.Receipt.Lease
	case StatusGranted:
		r.Time, r.Count, r.Reserved, r.Receipt = s.millis(), s.count(), s.skip("+"), s.receipt()
	case StatusHeld:
		r.Time, r.Count, r.RemoteReleases, r.Compact = s.millis(), s.count(), s.number(), !s.skip("list")
	case StatusWaiting:
		r.Time, r.Joined = s.millis(), s.skip("1")
	case StatusBusy, StatusQuiet:
		r.Time = s.millis()
	case StatusFound:
		r.RemoteReleases, r.Receipt = s.number(), s.receipt()
	case StatusEntries:
		r.Page = s.rest
	case StatusForeign:
		r.Time = s.millis()
		err = foreignKeyError(s.word(), r.Time)
	case statusDeep:
		err = ErrTooDeep
	case statusError:
		err = errors.New(s.rest)
	case StatusGone:
		r.Revoked = s.skip("revoked")
	case StatusOK, StatusMore, StatusAgain, StatusUpgrade, StatusEvicted, StatusTurn:
	default:
		s.malformed = true
	}
	if s.malformed {
		return Reply{}, unexpected(text)
	}
	return r, err
}

func unexpected(text string) error { return fmt.Errorf("unexpected reply from Redis: %.200q", text) }

// foreignKeyError returns nil if a key that this library did not make looks like another's lock.
func foreignKeyError(kind string, ttl time.Duration) error {
	switch {
	case ttl < 0:
		return fmt.Errorf("the key holds a %s with no TTL, so it is not a lock", kind)
	case kind != "string" && kind != "hash":
		return fmt.Errorf("the key holds a %s, so it is not a lock", kind)
	}
	return nil
}
