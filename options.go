package reentrant

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"
)

const (
	defaultLease  = 15 * time.Second
	defaultPrefix = "lock:"

	minLease      = 100 * time.Millisecond
	maxLease      = 24 * time.Hour
	maxNameBytes  = 4096
	maxOwnerBytes = 512
	maxDepth      = 10_000
	maxNames      = 1000
)

// An Option configures a [Client].
type Option func(*config)

type config struct {
	lease        time.Duration
	prefix       string
	localReentry bool
	replicas     *int // nil to find out
	script       *script
	logger       *slog.Logger
	hooks        []Hooks

	fenceKey string
}

// WithLease sets how long a lock outlives a holder that has died or is cut off: 100 ms to 24 h,
// and 15 s by default. A live holder renews it, so it does not limit how long work may take.
func WithLease(d time.Duration) Option { return func(c *config) { c.lease = d } }

// WithPrefix sets what goes before a lock's name to make its key. The default is "lock:". With "",
// the lock excludes other libraries' locks of the same name.
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// WithLocalReentry makes nested calls cost no round trip, and leaves the count in Redis at 1. A lock
// that is removed from outside is then noticed only by the next renewal or the last release.
// Holds taken with [WithOwner] still count in Redis.
func WithLocalReentry() Option { return func(c *config) { c.localReentry = true } }

// WithReplicas fixes how many replicas must confirm each grant and renewal; 0 waits for none.
// By default the client asks the server and waits for all that are in step.
func WithReplicas(n int) Option { return func(c *config) { c.replicas = &n } }

// WithRedissonWakeups makes a release wake Redisson clients that wait for the same key. Without
// it they sleep until the lease that they last saw would have ended.
func WithRedissonWakeups() Option { return func(c *config) { c.script = newScript(true) } }

// WithLogger sets where losses, failed renewals and unsafe server settings are logged. The default
// is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// WithHooks adds observers. It may be given more than once.
func WithHooks(hooks Hooks) Option { return func(c *config) { c.hooks = append(c.hooks, hooks) } }

func newConfig(opts []Option) (*config, error) {
	c := &config{lease: defaultLease, prefix: defaultPrefix, script: usualScript}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		opt(c)
	}
	if c.replicas != nil && *c.replicas < 0 {
		return nil, fmt.Errorf("the number of replicas must not be negative, got %d", *c.replicas)
	}
	c.fenceKey = c.prefix + fenceMarker
	return c, checkLease(c.lease)
}

func (c *config) log() *slog.Logger {
	if c.logger == nil {
		return slog.Default()
	}
	return c.logger
}

// A LockOption configures one acquisition.
type LockOption func(*lockOptions)

// Modes are limits on the number of holders, ordered from the strictest.
const (
	exclusive = 0
	unlimited = math.MaxInt32
)

const forever = time.Duration(math.MaxInt64)

type lockOptions struct {
	terms
	maxWait time.Duration
	err     error
}

// terms are what the outermost acquisition fixes for the whole hold.
type terms struct {
	lease   time.Duration
	limit   int
	maxHold time.Duration // 0 for none
	minHold time.Duration
}

// acquireParameters is the text that lua/acquire.lua reads.
func (t terms) acquireParameters(seq int64, wait bool) string {
	minHold := t.minHold.Milliseconds()
	if t.minHold%time.Millisecond != 0 {
		minHold++
	}
	return numbers(',', t.lease.Milliseconds(), int64(t.limit), t.maxHold.Milliseconds(), minHold) +
		" " + numbers(' ', seq, bit(wait))
}

// Lease overrides [WithLease]. It has no effect on a re-entry.
func Lease(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.lease = d
		o.err = errors.Join(o.err, checkLease(d))
	}
}

// MaxWait gives up with [ErrBusy] after d. MaxWait(0) tries once.
func MaxWait(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.maxWait = d
		o.atLeast("MaxWait", d, 0)
	}
}

// MaxHold ends the hold, as lost, d after the grant, so a worker that hangs cannot keep the lock
// forever. With Lease(d) it is a fixed expiry. d is at least 100 ms. It has no effect on a re-entry.
func MaxHold(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.maxHold = d
		o.atLeast("MaxHold", d, minLease)
	}
}

// MinHold keeps others out until d after the grant, even once the lock is released, so a short job
// that several hosts start at about the same time runs once. It has no effect on a re-entry.
func MinHold(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.minHold = d
		o.atLeast("MinHold", d, 0)
	}
}

// Shared takes the lock as a reader: shared holders coexist, and exclude all others. Goroutines
// under one shared hold take no turns. An exclusive holder may re-enter with Shared, and the hold
// stays exclusive; a shared holder that asks for anything stricter gets [ErrUpgrade].
func Shared() LockOption { return func(o *lockOptions) { o.limit = unlimited } }

// Limit takes one of n permits: a semaphore. Goroutines under one permit take turns.
//
// Holders coexist only if they agree on n. A caller with another n, or with [Shared], waits in line
// until the lock is free, so no holder ever has more company than it asked for.
func Limit(n int) LockOption {
	return func(o *lockOptions) {
		o.limit = min(n, unlimited-1)
		if n < 1 {
			o.err = errors.Join(o.err, fmt.Errorf("the Limit must be at least 1, got %d", n))
		}
	}
}

func (o *lockOptions) atLeast(option string, d, least time.Duration) {
	if d < least {
		o.err = errors.Join(o.err, fmt.Errorf("%s must be at least %v, got %v", option, least, d))
	}
}

func (o lockOptions) with(opts []LockOption) lockOptions {
	for _, opt := range opts {
		if opt == nil {
			return lockOptions{err: errors.New("an option is nil")}
		}
		opt(&o)
	}
	return o
}

func checkLease(d time.Duration) error {
	if d < minLease || d > maxLease {
		return fmt.Errorf("the lease must be from 100ms to 24h, got %v", d)
	}
	return nil
}

func checkLength(what, text string, most int) error {
	if text == "" || len(text) > most {
		return fmt.Errorf("the %s must be 1 to %d bytes long, got %d", what, most, len(text))
	}
	return nil
}
