package reentrant_test

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// The client's Sentinel goes silent as the primary dies, as when the two share a rack that loses power.
func TestAHolderLeavesASentinelThatIsCutOff(t *testing.T) {
	t.Parallel()
	for kind, connect := range map[string]func(*redis.FailoverOptions) redis.UniversalClient{
		"NewFailoverClient":        func(o *redis.FailoverOptions) redis.UniversalClient { return redis.NewFailoverClient(o) },
		"NewFailoverClusterClient": func(o *redis.FailoverOptions) redis.UniversalClient { return redis.NewFailoverClusterClient(o) },
	} {
		t.Run(kind, func(t *testing.T) {
			if kind == "NewFailoverClusterClient" && redis.Version() < "9.24" {
				t.Skip("this version of go-redis leaks that client's goroutines")
			}
			r, group := sentinelRig(t)
			link := faultproxy.Start(t, group.Sentinels[0].Addr)
			var cutOff atomic.Bool
			c := clientOn(t, redistest.Closing(t, connect(&redis.FailoverOptions{
				MasterName: redistest.SentinelName, SentinelAddrs: []string{link.Addr}, // it tells of the others
				Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
					if addr == link.Addr && cutOff.Load() {
						select {
						case <-ctx.Done():
						case <-r.ctx.Done():
						}
						return nil, os.ErrDeadlineExceeded
					}
					return new(net.Dialer).DialContext(ctx, network, addr)
				},
			})))
			lockCtx, h := r.lock(r.ctx, c, "held")

			cutOff.Store(true)
			link.BlackHole()
			group.Servers[0].Kill()
			r.poll("the client finds the new primary", func() bool { return try(r.ctx, c, "a") == nil })
			r.ok(context.Cause(lockCtx))
			r.ok(h.Unlock())
		})
	}
}

// In its first seconds such a server counts no grant. That must neither fail a new client nor cost a holder its lock.
func TestASentinelPrimaryWithNoReplicaStartsAndRestarts(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinelGroup(t, 0)
	r := newRig(t, group.Servers[0].Addr, group.Servers[0])
	c := clientOn(t, group.Client(t), shortRecovery)
	lockCtx, h := r.lock(r.ctx, c, "a")
	r.ok(r.server.Restart())
	r.awaitCount("a", h.Owner(), 1)
	r.keptOut(clientOn(t, group.Client(t), shortRecovery), "a")
	r.ok(context.Cause(lockCtx))
	r.ok(h.Unlock())
}
