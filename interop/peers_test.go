package interop

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/redistest"
)

// errRefused is a peer's way of saying that the lock is somebody else's.
var errRefused = errors.New("refused")

// A peer is another lock library. Its locks outlast the test.
type peer interface {
	tryLock(key string) error
	// lock waits for a busy key, and calls whileWaiting once it has been refused.
	lock(key string, whileWaiting func()) error
	unlock(key string) error
}

const retryDelay = 10 * time.Millisecond

type redsyncPeer struct {
	ctx     context.Context
	redsync *redsync.Redsync
	mutex   *redsync.Mutex // the last that was asked for
}

func startRedsync(t *testing.T, addr string) peer {
	return &redsyncPeer{ctx: t.Context(), redsync: redsync.New(goredis.NewPool(redistest.Client(t, addr)))}
}

func (p *redsyncPeer) tryLock(key string) error {
	p.mutex = p.redsync.NewMutex(key, redsync.WithExpiry(time.Hour))
	err := p.mutex.TryLockContext(p.ctx)
	if _, taken := errors.AsType[*redsync.ErrTaken](err); taken {
		return errRefused
	}
	return err
}

func (p *redsyncPeer) lock(key string, whileWaiting func()) error {
	whileWaiting = sync.OnceFunc(whileWaiting)
	p.mutex = p.redsync.NewMutex(key, redsync.WithExpiry(time.Hour), redsync.WithRetryDelayFunc(func(int) time.Duration {
		whileWaiting()
		return retryDelay
	}))
	return p.mutex.LockContext(p.ctx)
}

func (p *redsyncPeer) unlock(string) error {
	_, err := p.mutex.UnlockContext(p.ctx)
	return err
}

// busyOnWrongType makes redislock take a key of another type for a busy lock, and so retry.
type busyOnWrongType struct{ redis.Scripter }

func (c busyOnWrongType) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	return refuseWrongType(c.Scripter.EvalSha(ctx, sha, keys, args...))
}

func (c busyOnWrongType) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return refuseWrongType(c.Scripter.Eval(ctx, script, keys, args...))
}

func refuseWrongType(cmd *redis.Cmd) *redis.Cmd {
	if err := cmd.Err(); err != nil && strings.Contains(err.Error(), "WRONGTYPE") {
		cmd.SetErr(redis.Nil)
	}
	return cmd
}

type redislockPeer struct {
	ctx    context.Context
	client *redislock.Client
	held   *redislock.Lock
}

func startRedislock(t *testing.T, addr string) peer {
	return &redislockPeer{ctx: t.Context(), client: redislock.New(busyOnWrongType{redistest.Client(t, addr)})}
}

func (p *redislockPeer) tryLock(key string) error { return p.obtain(key, redislock.NoRetry()) }

func (p *redislockPeer) lock(key string, whileWaiting func()) error {
	return p.obtain(key, redislock.LimitRetry(callingBackoff(sync.OnceFunc(whileWaiting)), 10))
}

func (p *redislockPeer) obtain(key string, retry redislock.RetryStrategy) (err error) {
	p.held, err = p.client.Obtain(p.ctx, key, time.Hour, &redislock.Options{RetryStrategy: retry})
	if errors.Is(err, redislock.ErrNotObtained) {
		return errRefused
	}
	return err
}

func (p *redislockPeer) unlock(string) error { return p.held.Release(p.ctx) }

// A callingBackoff is called before each retry.
type callingBackoff func()

func (call callingBackoff) NextBackoff() time.Duration {
	call()
	return retryDelay
}
