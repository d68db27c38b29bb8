package reentrant

import (
	"errors"
	"log/slog"
	"time"

	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/primary"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	defaultLease  = 15 * time.Second
	defaultPrefix = "lock:"

	maxLease      = 24 * time.Hour
	maxNameBytes  = 4096
	maxOwnerBytes = 512
	maxLabelBytes = 256
	maxNames      = 1000
)

// An Option configures a [Client].
type Option func(*config)

type config struct {
	lease        time.Duration
	prefix       protocol.Prefix
	localReentry bool
	wakeRedisson bool
	replicas     int
	recovery     time.Duration
	logger       *slog.Logger
	hooks        []Hooks
	defaults     []LockOption
	err          error
}

// WithLease sets how long a lock outlives a holder that has died or is cut off: 100 ms to 24 h,
// and 15 s by default. A live holder renews it, so it does not limit how long work may take.
func WithLease(d time.Duration) Option { return func(c *config) { c.lease = d } }

// WithPrefix sets what goes before a lock's name to make its key. The default is "lock:". With "",
// the lock excludes other libraries' locks of the same name.
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = protocol.Prefix(prefix) } }

// WithLocalReentry makes nested calls cost no round trip, and leaves the count in Redis at 1. A nested
// call then does not notice a lock that was removed from outside; the client's background check does.
// Holds taken with [WithOwner] still count in Redis.
func WithLocalReentry() Option { return func(c *config) { c.localReentry = true } }

// WithReplicas fixes how many replicas must confirm each grant and renewal; 0 waits for none.
// By default the client asks the server and waits for all that are in step.
func WithReplicas(n int) Option {
	return func(c *config) {
		c.replicas, c.err = n, errors.Join(c.err, checkAtLeast("the number of replicas", n, 0))
	}
}

// WithRecovery sets how long a server that may have forgotten locks grants none. That is a server that
// has restarted, or a replica that took over without having confirmed every grant. Meanwhile holders put
// their locks back, Lock waits, and TryLock returns [ErrRecovering].
//
// The default is the longest lease in use, up to a minute. With less, a holder that cannot reach Redis
// may overlap with the next. 0 turns recovery off, and also the 200 ms pause after a flush.
func WithRecovery(d time.Duration) Option {
	return func(c *config) {
		c.recovery, c.err = min(d, maxLease), errors.Join(c.err, checkAtLeast("the recovery", d, 0))
	}
}

// WithRedissonWakeups makes a release wake Redisson clients that wait for the same key. Without
// it they sleep until the lease that they last saw would have ended.
func WithRedissonWakeups() Option { return func(c *config) { c.wakeRedisson = true } }

// WithLogger sets where losses, failed renewals and unsafe server settings are logged. The default
// is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// WithDefaults gives every acquisition these options, before its own. For example, a [MaxHold] here
// bounds every hold of a service. It may be given more than once.
func WithDefaults(opts ...LockOption) Option {
	return func(c *config) { c.defaults = append(c.defaults, opts...) }
}

// WithHooks adds observers. It may be given more than once.
func WithHooks(hooks Hooks) Option { return func(c *config) { c.hooks = append(c.hooks, hooks) } }

var errNilOption = errs.Invalid("an option is nil")

func newConfig(opts []Option) (*config, error) {
	c := &config{lease: defaultLease, prefix: defaultPrefix, replicas: primary.Auto, recovery: primary.Auto}
	for _, opt := range opts {
		if opt == nil {
			return nil, errNilOption
		}
		opt(c)
	}
	return c, errors.Join(c.err, checkLease(c.lease))
}

// A LockOption configures one acquisition.
type LockOption func(*lockOptions)

// forever is a wait that never ends. It is far from overflowing when it is added to a time.
const forever = 100 * 365 * 24 * time.Hour

type lockOptions struct {
	protocol.Terms
	maxWait time.Duration
	err     error
}

// Lease overrides [WithLease]. It has no effect on a re-entry.
func Lease(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.Lease, o.err = d, errors.Join(o.err, checkLease(d))
	}
}

// MaxWait gives up with [ErrBusy] after d. MaxWait(0) tries once.
func MaxWait(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.maxWait, o.err = d, errors.Join(o.err, checkAtLeast("MaxWait", d, 0))
	}
}

// MaxHold ends the hold, as lost, d after the grant, so a worker that hangs cannot keep the lock
// forever. With Lease(d) it is a fixed expiry. d is at least 100 ms. It has no effect on a re-entry.
func MaxHold(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.MaxHold, o.err = min(d, forever), errors.Join(o.err, checkAtLeast("MaxHold", d, hold.MinLease))
	}
}

// MinHold keeps others out until d after the grant, even once the lock is released, so a short job
// that several hosts start at about the same time runs once. It has no effect on a re-entry.
func MinHold(d time.Duration) LockOption {
	return func(o *lockOptions) {
		o.MinHold, o.err = min(d, forever), errors.Join(o.err, checkAtLeast("MinHold", d, 0))
	}
}

// Grace gives work time to stop. The hold's ctx ends at least d before the lock can expire, because
// Redis keeps the lock for d longer than its lease and its [MaxHold]. So a holder that crashes also
// blocks others for d longer. d is at most 24 h. It has no effect on a re-entry.
func Grace(d time.Duration) LockOption {
	return func(o *lockOptions) {
		if o.Grace = (d + time.Millisecond - 1).Truncate(time.Millisecond); d < 0 || d > maxLease {
			o.err = errors.Join(o.err, errs.Invalid("Grace must be from 0 to 24h, got %v", d))
		}
	}
}

// Label says what a holder or a waiter is doing, in up to 256 bytes. [Client.Inspect], [Client.Activity],
// logs and errors show it. It grants nothing. It has no effect on a re-entry by ctx.
func Label(text string) LockOption {
	return func(o *lockOptions) {
		if o.Label = text; len(text) > maxLabelBytes {
			o.err = errors.Join(o.err, errs.Invalid("a Label is at most %d bytes long, got %d", maxLabelBytes, len(text)))
		}
	}
}

// Shared takes the lock as a reader: shared holders coexist, and exclude all others. Goroutines
// under one shared hold take no turns. An exclusive holder may re-enter with Shared, and the hold
// stays exclusive; a shared holder that asks for anything stricter gets [ErrUpgrade].
func Shared() LockOption { return func(o *lockOptions) { o.Limit = protocol.Shared } }

// Limit takes one of n permits: a semaphore. Goroutines under one permit take turns.
//
// Holders with different values of n coexist up to the lowest, so a deploy can resize a semaphore, and
// no holder ever has more company than it asked for. They do not coexist with [Shared] holders.
func Limit(n int) LockOption {
	return func(o *lockOptions) {
		o.Limit, o.err = min(n, protocol.Shared-1), errors.Join(o.err, checkAtLeast("the Limit", n, 1))
	}
}

func (o lockOptions) with(opts []LockOption) lockOptions {
	for _, opt := range opts {
		if opt == nil {
			return lockOptions{err: errNilOption}
		}
		opt(&o)
	}
	return o
}

func checkAtLeast[N int | time.Duration](what string, n, least N) error {
	if n < least {
		return errs.Invalid("%s must be at least %v, got %v", what, least, n)
	}
	return nil
}

func checkLease(d time.Duration) error {
	if d < hold.MinLease || d > maxLease {
		return errs.Invalid("the lease must be from 100ms to 24h, got %v", d)
	}
	return nil
}

func checkLength(what, text string, most int) error {
	if text == "" || len(text) > most {
		return errs.Invalid("the %s must be 1 to %d bytes long, got %d", what, most, len(text))
	}
	return nil
}
