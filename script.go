package reentrant

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// scriptSource joins the Lua files, each of which uses only what earlier ones define.
var scriptSource = func() string {
	var source strings.Builder
	for _, name := range []string{
		"call", "thin", "layout", "holders", "line", "acquire", "keep", "release", "inspect", "dispatch",
	} {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return source.String()
}()

var scriptHash = redis.NewScript(scriptSource).Hash()

// fenceMarker follows the prefix in the name of a fence key. A lock key never contains it without
// an "=" after it, so no name collides with a fence key under any prefix.
const fenceMarker = "reentrant.fence"

func escapeKey(key string) string { return strings.ReplaceAll(key, fenceMarker, fenceMarker+"=") }

// ownerField keeps an owner apart from the script's own fields, which start with one NUL.
func ownerField(o Owner) string {
	if o[0] == 0 {
		return "\x00" + string(o)
	}
	return string(o)
}

func ownerOfField(field string) Owner { return Owner(strings.TrimPrefix(field, "\x00")) }

// numbers joins values with sep, as the script's parameters are written.
func numbers(sep byte, values ...int64) string {
	text := make([]byte, 0, 64)
	for _, v := range values {
		text = append(strconv.AppendInt(text, v, 10), sep)
	}
	return string(text[:len(text)-1])
}

// A scriptCall is one EVAL for several ops in one slot.
type scriptCall struct {
	*redis.StringSliceCmd
	ops []*op
}

// NoRetry stops go-redis from sending the call again unseen: the store must know of every attempt.
func (*scriptCall) NoRetry() bool { return true }

// sortForCalls puts ops that can share a call, and within it a run, next to each other.
func sortForCalls(ops []*op) {
	slices.SortStableFunc(ops, func(a, b *op) int {
		if a.slot != b.slot || a.verb != b.verb {
			return cmp.Or(cmp.Compare(a.slot, b.slot), cmp.Compare(a.verb, b.verb))
		}
		return strings.Compare(a.parameters, b.parameters)
	})
}

// leading returns the ops at the front that are like the first.
func leading(ops []*op, alike func(a, b *op) bool) []*op {
	n := 1
	for n < len(ops) && alike(ops[0], ops[n]) {
		n++
	}
	return ops[:n]
}

func shareCall(a, b *op) bool { return a.slot == b.slot && !a.alone && !b.alone }
func shareRun(a, b *op) bool  { return a.verb == b.verb && a.parameters == b.parameters }

// newScriptCall encodes ops as lua/call.lua describes. fenceKey may be empty.
func newScriptCall(ops []*op, fenceKey string, withSource, wakeRedisson bool) *scriptCall {
	args := make([]any, 3, 9+3*len(ops))
	args[0], args[1] = "evalsha", &scriptHash
	if withSource {
		args[0], args[1] = "eval", &scriptSource
	}
	for _, o := range ops {
		args = append(args, o.key)
	}
	if fenceKey != "" {
		args = append(args, fenceKey)
	}
	args[2] = len(args) - 3
	args = append(args, len(ops), wakeRedisson)

	for rest := ops; len(rest) > 0; {
		run := leading(rest, shareRun)
		args = append(args, &verbNames[run[0].verb], len(run), run[0].parameters)
		for _, o := range run {
			args = append(args, o.subject)
			if o.verb == verbAcquire {
				args = append(args, o.owner)
			}
		}
		rest = rest[len(run):]
	}
	return &scriptCall{redis.NewStringSliceCmd(context.Background(), args...), ops}
}

// A status is the first word of the script's answer to an op.
type status string

const (
	statusOK      status = "ok"
	statusGone    status = "gone"
	statusGranted status = "granted"
	statusKept    status = "kept"
	statusWaiting status = "waiting"
	statusBusy    status = "busy"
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

func (w *words) number() int64 {
	n, _ := strconv.ParseInt(w.next(), 10, 64) // the script writes nothing else here
	return n
}

func (w *words) millis() time.Duration { return time.Duration(w.number()) * time.Millisecond }

func (w words) receipt() receipt {
	text := string(w)
	w.next() // the format version
	w.next() // the id
	return receipt{text: text, fence: w.number(), lease: w.millis(), limit: int(w.number())}
}

func parseReply(text string) (reply, error) {
	w := words(text)
	r := reply{status: status(w.next())}
	switch r.status {
	case "1": // a bare receipt
		r.status, r.count, r.receipt = statusGranted, 1, words(text).receipt()
		r.ttl = r.receipt.lease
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
	case statusOK, statusGone, statusBusy, statusAgain, statusUpgrade:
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
