package transport

import (
	"context"
	"crypto/rand"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/slot"
)

// routeProbes is how many keys must reach the same server before all keys are taken to.
const routeProbes = 24

// A layout is how keys are spread behind a node's address. Locks share a script call only where they
// are known to share a server, since a sharding proxy sends a whole script to its first key's shard.
type layout struct {
	prefix    protocol.Prefix
	fence     string // the fence key, unless bySlot
	bySlot    bool   // a script's keys must be in one Cluster slot
	together  bool   // all keys, or with bySlot those of a slot, are on one server
	guessed   bool   // the experiment was refused, so it is repeated before the next survey
	miniredis bool   // it cannot restart, fail over or evict
}

func (l *layout) assignSlots(calls []*Call) {
	for i := 0; l.bySlot && i < len(calls); i++ {
		calls[i].slot = slot.Of(calls[i].Key)
	}
}

func (l *layout) shareCall(a, b *Call) bool {
	return a.slot == b.slot && !a.alone && !b.alone && (l.together || a.Key == b.Key)
}

func (l *layout) fenceKey(s uint16) string {
	if l.bySlot {
		return l.prefix.SlotFenceKey(s)
	}
	return l.fence
}

// learnLayout finds the layout by experiment, because a proxy's answer to INFO says nothing of it.
func (n *node) learnLayout(ctx context.Context) error {
	if l := n.layout.Load(); l != nil && !l.guessed {
		return nil
	}
	pipe := n.rdb.Pipeline()
	cmd := queueOnce(pipe, "info")
	if err := exec(ctx, pipe); err != nil && !n.isForbidden(err) {
		return err
	}
	info := protocol.ParseInfo(cmd.Val())
	l := &layout{prefix: n.Prefix, fence: n.Prefix.FenceKey(), bySlot: n.cluster != nil, together: true, miniredis: info.Miniredis}
	if n.cluster == nil && !l.miniredis {
		if err := n.probeRoutes(ctx, l); err != nil {
			return err
		}
	}
	n.layout.Store(l)
	return nil
}

// probeRoutes writes a key, and reads it from scripts that are routed by other keys.
func (n *node) probeRoutes(ctx context.Context, l *layout) error {
	key, pipe := n.Prefix.ProbeKey(rand.Text()), n.rdb.Pipeline()
	write := queueOnce(pipe, n.Scripts.Mark(key)...)
	var reads, visits [routeProbes]*redis.StringCmd
	for i := range routeProbes {
		route := key + strconv.Itoa(i)
		reads[i], visits[i] = queueOnce(pipe, protocol.FindMark(route, key)...), queueOnce(pipe, "exists", route)
	}
	queueOnce(pipe, "del", key)
	_ = exec(ctx, pipe) // each command keeps its own error

	// A server that will not be written to can still be inspected.
	if err := write.Err(); err != nil && (!isRefusal(err) || n.troubleOf(err) == protocol.Passing && !redis.IsReadOnlyError(err)) {
		return err
	}
	for i, read := range reads {
		// One node of several could serve some names, but has no evidence to go on in a partition.
		if _, moved := redis.IsMovedError(visits[i].Err()); moved {
			return visits[i].Err()
		}
		l.guessed = l.guessed || write.Err() != nil || read.Err() != nil && !redis.HasErrorPrefix(read.Err(), "CROSSSLOT")
		l.bySlot = l.bySlot || redis.HasErrorPrefix(read.Err(), "CROSSSLOT")
		l.together = l.together && read.Val() == "1"
	}
	if l.together = l.together || l.bySlot; l.bySlot {
		return checkPrefixFitsCluster(n.Prefix)
	}
	return nil
}

func checkPrefixFitsCluster(prefix protocol.Prefix) error {
	if !prefix.FitsCluster() {
		return lasting(errs.Invalid("the prefix %q has an empty or unclosed hash tag", prefix))
	}
	return nil
}
