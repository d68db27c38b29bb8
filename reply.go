package reentrant

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A status is the first word of the script's answer to an op.
type status string

const (
	statusOK      status = "ok"
	statusGone    status = "gone"
	statusGranted status = "granted"
	statusKept    status = "kept"
	statusWaiting status = "waiting"
	statusBusy    status = "busy"
	statusMore    status = "more"
	statusAgain   status = "again"
	statusUpgrade status = "upgrade"
	statusForeign status = "foreign"
	statusFound   status = "found"
	statusEntries status = "entries"
	statusError   status = "error"
)

// A reply is the script's answer to one op.
type reply struct {
	status  status
	ttl     time.Duration // granted, kept, foreign: the lease left; waiting: how long to sleep
	count   int           // granted, kept: the owner's hold count
	drops   int64         // kept, found
	receipt receipt       // granted, found
	thin    bool          // granted: stored as lua/thin.lua describes
	entries words         // entries
}

// A receipt names one grant. Redis renews and releases only for the very same text.
type receipt struct {
	text  string
	fence int64
	lease time.Duration
	limit int
}

// words is the unread rest of an answer.
type words string

func (w *words) next() string {
	word, rest, _ := strings.Cut(string(*w), " ")
	*w = words(rest)
	return word
}

// line returns the next answer in a call's result.
func (w *words) line() words {
	if (*w)[0] != '$' {
		line, rest, _ := strings.Cut(string(*w), "\n")
		*w = words(rest)
		return words(line)
	}
	*w = (*w)[1:]
	line := w.take(w.number())
	w.take(1)
	return line
}

// take returns the next n bytes, or as many as there are.
func (w *words) take(n int64) words {
	taken := (*w)[:min(n, int64(len(*w)))]
	*w = (*w)[len(taken):]
	return taken
}

func (w *words) number() int64 {
	n, _ := strconv.ParseInt(w.next(), 10, 64) // the script writes nothing else here
	return n
}

func (w *words) millis() time.Duration { return time.Duration(w.number()) * time.Millisecond }

func (w words) receipt() receipt {
	text := strings.Clone(string(w)) // or a long hold would keep its whole call's result alive
	w.next()                         // the format version
	w.next()                         // the id
	return receipt{text: text, fence: w.number(), lease: w.millis(), limit: int(w.number())}
}

func parseReply(text words) (reply, error) {
	w := text
	r := reply{status: status(w.next())}
	switch r.status {
	case "1": // a bare receipt
		r.status, r.count, r.receipt = statusGranted, 1, text.receipt()
		r.ttl, r.thin = r.receipt.lease, true
	case statusGranted:
		r.ttl, r.count = w.millis(), int(w.number())
		r.receipt = w.receipt()
	case statusKept:
		r.ttl, r.count, r.drops = w.millis(), int(w.number()), w.number()
	case statusWaiting:
		r.ttl = w.millis()
	case statusFound:
		r.drops = w.number()
		r.receipt = w.receipt()
	case statusEntries:
		r.entries = w
	case statusForeign:
		r.ttl = w.millis()
		return r, foreignKeyError(w.next(), r.ttl)
	case statusError:
		if strings.Contains(string(w), "NOREPLICAS") {
			return r, fmt.Errorf("%w: %s", ErrNotReplicated, w)
		}
		return r, errors.New(string(w))
	case statusOK, statusGone, statusBusy, statusMore, statusAgain, statusUpgrade:
	default:
		return r, fmt.Errorf("unexpected answer from Redis: %q", text)
	}
	return r, nil
}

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
