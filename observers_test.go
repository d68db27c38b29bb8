package reentrant_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
)

func TestOnlyTheNameThatDoAllWaitedForIsContended(t *testing.T) {
	contract(t, func(r *rig) {
		var contended []string
		c := r.client(reentrant.WithHooks(reentrant.Hooks{Acquired: func(_ context.Context, e reentrant.AcquireEvent) {
			if e.Contended {
				contended = append(contended, e.Name)
			}
		}}))
		other, result := r.client(), make(chan error, 1)
		_, h := r.lock(r.ctx, other, "b")
		go func() { result <- c.DoAll(r.ctx, []string{"a", "b", "c"}, nothing) }()
		r.awaitLine(other, "b", 1)
		r.ok(h.Unlock())
		r.ok(receive(r, result))
		equal(r, "contended", fmt.Sprint(contended), "[b]")
	})
}

// Tracing hooks such as redisotel print each argument.
func TestGoRedisHooksSeeArgumentsAsText(t *testing.T) {
	r := realRig(t)
	var mu sync.Mutex
	var printed strings.Builder
	r.tour(func() redis.UniversalClient {
		rdb := r.server.Client(t)
		rdb.AddHook(anyPipeline(func(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
			mu.Lock()
			for _, cmd := range cmds {
				for _, arg := range cmd.Args() {
					if kind := reflect.TypeOf(arg).Kind(); kind != reflect.String && kind != reflect.Int && kind != reflect.Int64 {
						t.Errorf("%s has an argument of type %T", cmd.Name(), arg)
					}
				}
				fmt.Fprintln(&printed, cmd.Args()...)
			}
			mu.Unlock()
			return next(ctx, cmds)
		}))
		return rdb
	})
	mu.Lock()
	defer mu.Unlock()
	equal(r, "the lock's key is shown", strings.Contains(printed.String(), " lock:a "), true)
}

func TestAHookThatBlocksDoesNotSilenceTheLogOfALoss(t *testing.T) {
	contract(t, func(r *rig) {
		var log logBook
		blocked := make(chan struct{})
		c := r.client(log.option(), reentrant.WithHooks(reentrant.Hooks{Renewed: func(reentrant.RenewEvent) {
			select {
			case blocked <- struct{}{}:
			case <-r.ctx.Done():
			}
			<-r.ctx.Done()
		}}))
		r.lock(r.ctx, c, "a", reentrant.Lease(shortLease))
		receive(r, blocked)
		r.ok(r.rdb.Del(r.ctx, "lock:a").Err())
		r.awaitLog(&log, "lock lost")
	})
}
