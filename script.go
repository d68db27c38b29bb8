package reentrant

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// A script is the Lua files joined, each of which uses only what earlier ones define.
type script struct{ source, hash string }

var usualScript = newScript(false)

func newScript(wakeRedisson bool) *script {
	var source strings.Builder
	fmt.Fprintln(&source, "local WAKE_REDISSON =", wakeRedisson)
	for _, name := range []string{
		"call", "thin", "layout", "holders", "line", "acquire", "keep", "release", "inspect", "dispatch",
	} {
		text, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return &script{source.String(), redis.NewScript(source.String()).Hash()}
}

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

func bit(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

// A scriptCall is one EVAL for several ops in one slot.
type scriptCall struct {
	*redis.StringCmd
	ops []*op
}

// NoRetry stops go-redis from sending the call again unseen: the store must know of every attempt.
func (*scriptCall) NoRetry() bool { return true }

// answers returns the answer to each of the call's ops, in buffer if it has room.
func (c *scriptCall) answers(buffer []words) ([]words, error) {
	text, err := c.Result()
	buffer = slices.Grow(buffer[:0], len(c.ops))
	for rest := words(text); rest != ""; {
		buffer = append(buffer, rest.line())
	}
	if err == nil && len(buffer) != len(c.ops) {
		err = fmt.Errorf("%d answers from Redis to %d operations", len(buffer), len(c.ops))
	}
	return buffer, err
}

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

// call encodes ops as lua/call.lua describes. fenceKey may be empty.
func (s *script) call(ops []*op, fenceKey string, withSource bool) *scriptCall {
	args := make([]any, 3, 8+3*len(ops))
	args[0], args[1] = "evalsha", &s.hash
	if withSource {
		args[0], args[1] = "eval", &s.source
	}
	for _, o := range ops {
		args = append(args, o.key)
	}
	if fenceKey != "" {
		args = append(args, fenceKey)
	}
	args[2] = len(args) - 3
	args = append(args, len(ops))

	// A string in an interface is an allocation of its own, but a pointer is not. Keys stay strings,
	// which is what users' go-redis hooks expect of them.
	texts := make([]string, 0, 1+2*len(ops))
	add := func(text string) {
		texts = append(texts, text)
		args = append(args, &texts[len(texts)-1])
	}
	for rest := ops; len(rest) > 0; {
		run := leading(rest, shareRun)
		rest = rest[len(run):]
		args = append(args, &verbNames[run[0].verb], len(ops)-len(rest))
		add(run[0].parameters)
		for _, o := range run {
			if add(o.subject); o.verb == verbAcquire {
				add(o.owner)
			}
		}
	}
	return &scriptCall{redis.NewStringCmd(context.Background(), args...), ops}
}
