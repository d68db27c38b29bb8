package reentrant_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestMain(m *testing.M) {
	redistest.OverlapWaits()
	redistest.Main(m)
}

// shortLease is short enough to wait out, and long enough to be renewed on a busy test machine.
const shortLease = 900 * time.Millisecond

// A rig is a test with a server of its own.
type rig struct {
	*testing.T
	ctx    context.Context
	addr   string
	server *redistest.Server // nil on miniredis
	rdb    *redis.Client     // for looking at and meddling with the server
}

// contract runs test against miniredis and against a real server.
func contract(t *testing.T, test func(r *rig)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) {
		t.Parallel()
		test(newRig(t, redistest.Mini(t), nil))
	})
	t.Run("redis", func(t *testing.T) { test(realRig(t)) })
}

// realRig is for a parallel test of what miniredis cannot do.
func realRig(t *testing.T, settings ...string) *rig {
	t.Parallel()
	return heavyRig(t, settings...)
}

// heavyContract is contract for a test that keeps a core busy. It runs alone, before the parallel tests.
func heavyContract(t *testing.T, test func(r *rig)) {
	t.Run("miniredis", func(t *testing.T) { test(newRig(t, redistest.Mini(t), nil)) })
	t.Run("redis", func(t *testing.T) { test(heavyRig(t)) })
}

// heavyRig is realRig for a test that keeps a core busy. It runs alone, before the parallel tests.
func heavyRig(t *testing.T, settings ...string) *rig {
	s := redistest.Start(t, settings...)
	return newRig(t, s.Addr, s)
}

func newRig(t *testing.T, addr string, s *redistest.Server) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 2*redistest.Patience)
	t.Cleanup(cancel)
	return &rig{T: t, ctx: ctx, addr: addr, server: s, rdb: redistest.Client(t, addr)}
}

// client returns a client with connections of its own, as another process would have.
func (r *rig) client(opts ...reentrant.Option) *reentrant.Client {
	return clientOn(r.T, redistest.Client(r.T, r.addr), opts...)
}

// proxied returns a client behind a fault proxy. It has made one call, so the script is loaded.
func (r *rig) proxied(opts ...reentrant.Option) (*reentrant.Client, *faultproxy.Proxy) {
	proxy := faultproxy.Start(r.T, r.addr)
	c := clientOn(r.T, redistest.Client(r.T, proxy.Addr), opts...)
	r.ok(c.Do(r.ctx, "warm-up", nothing))
	return c, proxy
}

// counted returns a client, and the number of round trips it has made since a first call.
func (r *rig) counted(opts ...reentrant.Option) (*reentrant.Client, *atomic.Int64) {
	rdb := redistest.Client(r.T, r.addr)
	trips := countTrips(rdb)
	c := clientOn(r.T, rdb, opts...)
	r.ok(c.Do(r.ctx, "warm-up", nothing))
	trips.Store(0)
	return c, trips
}

func clientOn(tb testing.TB, rdb redis.UniversalClient, opts ...reentrant.Option) *reentrant.Client {
	tb.Helper()
	c, err := reentrant.New(rdb, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	return redistest.Closing(tb, c)
}

func nothing(context.Context) error { return nil }

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatalf("unexpected error: %v", err)
	}
}

func (r *rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got error %v, want %v", err, want)
	}
}

// says checks for an error that names its cause, in any of these wordings, and does not pass for a busy lock.
func (r *rig) says(err error, wordings ...string) {
	r.Helper()
	said := func(text string) bool { return strings.Contains(err.Error(), text) }
	if err == nil || !slices.ContainsFunc(wordings, said) || errors.Is(err, reentrant.ErrBusy) {
		r.Fatalf("got error %v, want one that says %q", err, wordings)
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) lock(ctx context.Context, c *reentrant.Client, name string, opts ...reentrant.LockOption) (context.Context, *reentrant.Hold) {
	r.Helper()
	lockCtx, h, err := c.Lock(ctx, name, opts...)
	r.ok(err)
	return lockCtx, h
}

func try(ctx context.Context, c *reentrant.Client, name string, opts ...reentrant.LockOption) error {
	return c.Do(ctx, name, nothing, append(opts, reentrant.MaxWait(0))...)
}

// count returns the owner's count as Redis has it.
func (r *rig) count(name string, owner reentrant.Owner) int {
	n, _ := r.rdb.HGet(r.ctx, "lock:"+name, string(owner)).Int()
	return n
}

func (r *rig) exists(name string) bool { return r.rdb.Exists(r.ctx, "lock:"+name).Val() == 1 }

// lockKeys counts the keys other than the library's few lasting ones.
func (r *rig) lockKeys() int {
	ctx := r.Context()
	lasting := r.rdb.Exists(ctx, "lock:reentrant.fence", protocol.Prefix("lock:").RecordKey(0)).Val()
	return int(r.rdb.DBSize(ctx).Val() - lasting)
}

func (r *rig) awaitGone(name string) {
	r.Helper()
	redistest.Eventually(r, "the key of "+name+" is gone", func() bool { return !r.exists(name) })
}

func (r *rig) inspect(c *reentrant.Client, name string) reentrant.State {
	r.Helper()
	state, err := c.Inspect(r.ctx, name)
	r.ok(err)
	return state
}

func (r *rig) awaitLine(c *reentrant.Client, name string, length int) {
	r.Helper()
	redistest.Eventually(r, "the line has its length", func() bool { return len(r.inspect(c, name).Waiters) == length })
}

func receive[T any](r *rig, from <-chan T) T {
	r.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(redistest.Patience):
		r.Fatal("gave up waiting")
		panic("unreachable")
	}
}

// ends waits for ctx to end, and checks why it did.
func (r *rig) ends(ctx context.Context, cause error) {
	r.Helper()
	receive(r, ctx.Done())
	r.is(context.Cause(ctx), cause)
}

type locked struct {
	ctx  context.Context
	hold *reentrant.Hold
	err  error
}

func lockLater(ctx context.Context, c *reentrant.Client, name string, opts ...reentrant.LockOption) <-chan locked {
	result := make(chan locked, 1)
	go func() {
		lockCtx, h, err := c.Lock(ctx, name, opts...)
		result <- locked{lockCtx, h, err}
	}()
	return result
}

// queue starts a waiter, and returns once observer sees it at the end of the line.
func (r *rig) queue(ctx context.Context, c, observer *reentrant.Client, name string, opts ...reentrant.LockOption) <-chan locked {
	r.Helper()
	before := len(r.inspect(observer, name).Waiters)
	result := lockLater(ctx, c, name, opts...)
	r.awaitLine(observer, name, before+1)
	time.Sleep(hold.ShareWindow) // by the contract, a caller that came sooner could share its place
	return result
}

func (r *rig) granted(result <-chan locked) *reentrant.Hold {
	r.Helper()
	got := receive(r, result)
	r.ok(got.err)
	return got.hold
}

// renewals returns an option, and a channel that has the result of each renewal.
func renewals() (reentrant.Option, <-chan error) {
	results := make(chan error, 1<<16)
	return reentrant.WithHooks(reentrant.Hooks{Renewed: func(e reentrant.RenewEvent) { results <- e.Err }}), results
}

func (r *rig) awaitRenewals(results <-chan error, n int) {
	r.Helper()
	for n > 0 {
		if receive(r, results) == nil {
			n--
		}
	}
}

// A section notices more goroutines inside it than its limit.
type section struct{ inside, most atomic.Int64 }

func (s *section) visit(work func()) {
	now := s.inside.Add(1)
	for most := s.most.Load(); now > most && !s.most.CompareAndSwap(most, now); {
		most = s.most.Load()
	}
	work()
	s.inside.Add(-1)
}

// pipelineHook sees each pipeline of script calls before it is sent, apart from the heartbeat's checks.
type pipelineHook func([]redis.Cmder)

func (pipelineHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (see pipelineHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if args := cmds[0].Args(); strings.HasPrefix(cmds[0].Name(), "eval") && !slices.ContainsFunc(args, isUpkeep) {
			see(cmds)
		}
		return next(ctx, cmds)
	}
}

// isUpkeep finds an argument that marks a call which no caller has asked for.
func isUpkeep(arg any) bool {
	return arg == "check" || arg == "touch" || arg == "swap" || arg == "mark"
}

func countTrips(rdb *redis.Client) *atomic.Int64 {
	var trips atomic.Int64
	rdb.AddHook(pipelineHook(func([]redis.Cmder) { trips.Add(1) }))
	return &trips
}

// A logBook is a logger whose lines a test can count.
type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBook) option() reentrant.Option {
	return reentrant.WithLogger(slog.New(slog.NewTextHandler(b, nil)))
}

func (b *logBook) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}
