package reentrant_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// awaitRefusals waits until the server has given an error more often than one call is retried.
func (r *rig) awaitRefusals(rdb *redis.Client, prefix string, start func()) {
	r.Helper()
	refusals := make(chan struct{}, 1<<10)
	rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		err := next(ctx, cmds)
		// A client that has been told READONLY asks for the server's role from then on.
		if replies := fmt.Sprint(cmds); strings.Contains(replies, prefix) || strings.Contains(replies, "role:slave") {
			refusals <- struct{}{}
		}
		return err
	}))
	start()
	for range 15 {
		receive(r, refusals)
	}
}

func TestPassingTroubleIsWaitedOut(t *testing.T) {
	t.Parallel()
	for refusal, trouble := range map[string]func(r *rig) (end func()){
		"BUSY": func(r *rig) func() {
			r.ok(r.rdb.ConfigSet(r.ctx, "lua-time-limit", "10").Err())
			other := redistest.Closing(r, redis.NewClient(&redis.Options{Addr: r.addr, ReadTimeout: -1}))
			go other.Eval(r.ctx, "local began = redis.call('TIME')[1] while redis.call('TIME')[1] - began < 20 do end", nil)
			r.poll("the server is busy", func() bool { return r.rdb.Ping(r.ctx).Err() != nil })
			return func() { r.ok(r.rdb.ScriptKill(r.ctx).Err()) }
		},
		"READONLY": func(r *rig) func() {
			r.follow(newRig(r.T, redistest.Start(r.T).Addr, nil))
			return r.promote
		},
		"LOADING": func(r *rig) func() {
			for i := range 60 { // it answers clients after every so many bytes
				r.rdb.Set(r.ctx, fmt.Sprint(i), strings.Repeat("x", 2048), 0)
			}
			r.ok(r.rdb.Save(r.ctx).Err())
			r.server.Kill()
			restarted := make(chan error, 1)
			go func() { restarted <- r.server.Restart() }()
			r.poll("the server is loading", func() bool { return r.rdb.InfoMap(r.ctx).Item("Persistence", "loading") == "1" })
			return func() { r.ok(receive(r, restarted)) }
		},
	} {
		t.Run(refusal, func(t *testing.T) {
			r := realRig(t, "key-load-delay 70000", "loading-process-events-interval-bytes 1024", "rdbcompression no")
			rdb := r.server.Client(t)
			c := clientOn(t, rdb, reentrant.WithRecovery(0))
			r.ok(try(r.ctx, c, "a"))
			end := trouble(r)
			var waiter <-chan locked
			r.awaitRefusals(rdb, refusal, func() { waiter = lockLater(r.ctx, c, "a", reentrant.MaxWait(20*time.Second)) })
			end()
			r.granted(waiter)
		})
	}
}

func TestAWaiterThatMayNotWaitForReplicasLeavesNothing(t *testing.T) {
	r := realRig(t)
	r.server.StartReplica(t)
	c := r.client(hourLease)
	_, h := r.lock(r.ctx, c, "a")
	waiter := r.queue(r.ctx, clientOn(t, r.as(r.addr, allBut("-wait")...), hourLease, reentrant.WithReplicas(1)), c, "a")
	r.ok(h.Unlock())
	err := receive(r, waiter).err
	r.is(err, reentrant.ErrNotReplicated)
	r.says(err, "WAIT")
	r.awaitGone("a")
}

func TestAWaiterThatLosesItsScriptingRightsIsTold(t *testing.T) {
	r := realRig(t)
	c := r.client()
	_, h := r.lock(r.ctx, c, "a")
	waiter := r.queue(r.ctx, clientOn(t, r.as(r.addr, allBut()...), hourLease), c, "a")
	r.ok(r.rdb.ACLSetUser(r.ctx, "limited", "-@scripting").Err())
	err := receive(r, waiter).err
	r.says(err, "evalsha")
	r.says(err, "docs/operations.md")
	r.ok(h.Unlock())
	r.awaitGone("a") // it cannot cancel its place, but that expires
}

func TestABadCertificateIsNotRetried(t *testing.T) {
	t.Parallel()
	s, trusting, _ := redistest.StartTLS(t)
	r, config := newRig(t, s.Addr, s), trusting.Clone()
	config.RootCAs = x509.NewCertPool()
	rdb := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: config, DialerRetries: 1}))
	trips := 0
	rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
		trips++
		return next(ctx, cmds)
	}))
	r.says(clientOn(t, rdb).Do(r.ctx, "a", nothing), "certificate")
	equal(r, "round trips", trips, 1)
}
