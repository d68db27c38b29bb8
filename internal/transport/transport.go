// Package transport gets requests answered. It batches them, finds their server, follows redirections,
// tries again where that can help, and never leaves a caller stuck on a socket. It knows requests and
// replies, but nothing of holds.
//
// A call goes from [Transport.Start] to its primary's node, which sends it in a round trip with
// whatever else is waiting. The call then finishes, or goes back to Start by way of retry.
package transport

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	// CallTimeout is the longest that a caller waits for Redis to answer.
	CallTimeout = 4 * time.Second

	attemptTimeout = 2 * time.Second // after this much silence, a call is sent over another connection
)

var errNoAnswer = fmt.Errorf("no answer from Redis: %w", os.ErrDeadlineExceeded)

// Config is what a Transport needs to know. Its funcs must not block.
type Config struct {
	Prefix   protocol.Prefix
	Scripts  *protocol.Scripts
	Replicas int           // or primary.Auto
	Recovery time.Duration // or primary.Auto
	Group    *batch.Group  // counts the transport's goroutines, and stops those that watch

	Replaced   func() // another server has taken a primary's place
	Doubt      func() // holds may have vanished from Redis
	Recovering func(left time.Duration)
	Warn       func(message string, attributes ...any)
}

// A Transport carries calls to one server or one Cluster.
type Transport struct {
	Config
	single  *node    // the server, unless the client is a Cluster client
	cluster *cluster // the servers, if it is

	querySentinel   sentinelQuery // nil if the client has no Sentinels
	querying        atomic.Bool   // refreshPrimary is asking one, or has just asked
	sentinelDropped clock.Instant // belongs to whoever set querying

	calls        sync.Pool
	longestLease atomic.Int64
	warned       sync.Map // the messages of warnOnce
}

// New returns a Transport on a standalone, Sentinel or Cluster client. It does no I/O.
func New(rdb redis.UniversalClient, config Config) (*Transport, error) {
	t := &Transport{Config: config}
	t.calls.New = func() any {
		wake := make(chan struct{}, 2)
		return &Call{transport: t, wake: wake, timeout: &timeout{wake: wake}}
	}
	cluster, err := classifyClient(rdb)
	switch {
	case err != nil:
	case cluster != nil:
		if t.cluster, err = newCluster(t, cluster); !t.cluster.gossips {
			t.querySentinel = queryOfFailoverCluster(cluster)
		}
	default:
		if t.single = newNode(t, rdb); isFailover(t.single.client) {
			t.querySentinel = queryOfFailover(t.single.client.Options())
		}
	}
	return t, err
}

// UsesLease notes a lease that the client asks for, since a recovery must outlast the longest.
func (t *Transport) UsesLease(lease time.Duration) {
	for longest := t.longestLease.Load(); int64(lease) > longest; longest = t.longestLease.Load() {
		t.longestLease.CompareAndSwap(longest, int64(lease))
	}
}

func (t *Transport) lease() time.Duration { return time.Duration(t.longestLease.Load()) }

// Start sends calls on their way, together where they go to one server. It never blocks.
func (t *Transport) Start(calls ...*Call) {
	if t.cluster != nil {
		t.cluster.route(calls)
		return
	}
	t.single.add(calls)
}

// TakesTogether reports whether so many acquisitions, started together, are expected to share a script call.
func (t *Transport) TakesTogether(acquisitions int) bool {
	if t.single == nil || acquisitions > protocol.CallWeight/2 {
		return false
	}
	l := t.single.layout.Load()
	return l != nil && l.together && !l.bySlot
}

// AnsweredSince reports whether key's server has answered any round trip since then.
func (t *Transport) AnsweredSince(key string, then clock.Instant) bool {
	n := t.single
	if n == nil {
		n = t.cluster.nodeOfKey(key)
	}
	return n != nil && clock.Instant(n.answered.Load()) >= then
}

func (t *Transport) warnOnce(message string, attributes ...any) {
	if _, warned := t.warned.LoadOrStore(message, true); !warned {
		t.Warn(message, attributes...)
	}
}
