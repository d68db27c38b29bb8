package reentrant

import (
	"context"
	"reflect"
	"sync"
	"weak"

	"github.com/reentrant/reentrant/internal/protocol"
)

// This file decides which holds a wait keeps from being released. To count one too many could end a wait
// that was about to succeed, so a hold counts only if that is certain.

// heldMeanwhile returns the holds that cannot be released until w has ended or its caller gives up.
func (w *wait) heldMeanwhile(dos runningDos) (holds []protocol.HoldRef) {
	added := map[*grant]bool{}
	add := func(g *grant) {
		if !added[g] {
			added[g], holds = true, append(holds, protocol.HoldRef{Key: g.state.Key, Fence: g.state.Fence()})
		}
	}
	// A ctx may carry a hold and not end with it, as after WithoutCancel. Such a hold counts only if the
	// waiter is inside its Do.
	cancelling := levelsThatCancel(w.ctx)
	for s := scopeOf(w.ctx); s != nil; s = s.outer {
		if s.level == nil {
			continue
		}
		if live, err := s.level.liveLevel(); err == nil && (cancelling[live] || live.inDoOf(w.goroutine)) {
			add(live.grant)
		}
	}
	for _, g := range dos.around(w) {
		add(g)
	}
	return holds
}

func (l *level) inDoOf(goroutine int64) bool { return l.by == byDo && l.state.Goroutine == goroutine }

// levelsThatCancel returns the levels whose release ends ctx.
func levelsThatCancel(ctx context.Context) map[*level]bool {
	levels := map[*level]bool{}
	for ; ctx != nil && ctx.Done() != nil; ctx = cancellingParent(ctx) {
		if c, ok := ctx.(*levelContext); ok {
			levels[c.hold.level] = true
		} else if s := scopeOf(ctx); s != nil && s.level != nil && s.level.ctx.Done() == ctx.Done() {
			levels[s.level], ctx = true, s.level.ctx // past wrappers of any kind that only add values
		}
	}
	return levels
}

// cancellingParent returns the ctx that ctx is derived from, if it is known to end with that one. Package
// context has no way to ask, but its own types and most others embed their parent.
func cancellingParent(ctx context.Context) context.Context {
	v := reflect.Indirect(reflect.ValueOf(ctx))
	if v.Kind() != reflect.Struct {
		return nil
	}
	field, ok := v.Type().FieldByName("Context")
	if !ok || !field.Anonymous {
		return nil
	}
	embedded, err := v.FieldByIndexErr(field.Index)
	if err != nil || !embedded.CanInterface() {
		return nil
	}
	// Another package's type may have a Done of its own, and take only values from its parent.
	if parent, ok := embedded.Interface().(context.Context); ok && (v.Type().PkgPath() == "context" || parent.Done() == ctx.Done()) {
		return parent
	}
	return nil
}

// openClients lets a wait find a hold that its goroutine has through another client.
var openClients sync.Map // weak.Pointer[Client] → struct{}

// runningDos has the holds, of any client, that goroutines are inside a Do of: by key, and then by
// goroutine. A key is looked up once, since thousands may wait for it.
type runningDos map[string]map[int64][]*grant

// around returns the holds by which the waiting goroutine is inside a Do of the key that it waits for.
func (dos runningDos) around(w *wait) []*grant {
	key := w.grant.state.Key
	if _, known := dos[key]; !known {
		dos[key] = findDos(key)
	}
	return dos[key][w.goroutine]
}

func findDos(key string) map[int64][]*grant {
	byGoroutine := map[int64][]*grant{}
	for pointer := range openClients.Range {
		c := pointer.(weak.Pointer[Client]).Value()
		if c == nil {
			openClients.Delete(pointer)
			continue
		}
		for g := range c.table.holdsOn(c.config.prefix.Name(key)) {
			for l := range g.state.Levels {
				if g.state.Key == key && l.by == byDo && l.state.Cause() == nil {
					byGoroutine[l.state.Goroutine] = append(byGoroutine[l.state.Goroutine], g)
				}
			}
		}
	}
	return byGoroutine
}
