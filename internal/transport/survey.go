package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/primary"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	surveyAttempts    = 4 // another client may write the record first
	firstProbeTimeout = 200 * time.Millisecond
	evidenceTimeout   = time.Second
)

var (
	errReplica    = passing(errors.New("READONLY the server is a replica"))
	errTwoServers = passing(errors.New("the client's connections lead to different servers"))
	errContended  = passing(errors.New("other clients keep changing the server's record"))
)

func (n *node) currentRecordKey() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.recordKey
}

// surveyIfNeeded is the survey that callers wait for, so it does not wait long for replicas.
func (n *node) surveyIfNeeded(ctx context.Context) error {
	if !n.currentPlan().SurveyFirst {
		return nil
	}
	err := n.survey(ctx, n.clientForUpkeep(), true)
	if err == nil {
		n.startMonitor()
	}
	return err
}

// Reconnected tells the transport that the server has accepted a connection. If it had stopped doing so,
// it may have restarted, and that must be reported within the quiet time. go-redis's pools pause for up
// to a second after many failed dials, so the survey uses a client of its own.
func (t *Transport) Reconnected() {
	n := t.single
	if n == nil || n.client == nil || n.layout.Load() == nil || !n.currentPlan().SurveyFirst {
		return
	}
	t.Group.Go(func() {
		spare := cloneClient(n.client)
		defer func() { _ = spare.Close() }()
		_ = n.survey(context.Background(), spare, true) // the next round trip tries again
	})
}

// survey looks at the server, and brings its record and the tracker up to date.
func (n *node) survey(ctx context.Context, rdb redis.Cmdable, brief bool) error {
	key := n.findRecord("")
	for range surveyAttempts {
		s, err := n.look(ctx, rdb, key, brief)
		if _, leaving := redis.IsAskError(err); leaving {
			key = n.findRecord(key) // a migration can take long, and all of the server's locks would wait for it
			continue
		} else if err != nil {
			return n.recordError(err)
		}
		n.mu.Lock()
		ruling, current := n.tracker.Review(s)
		n.mu.Unlock()
		if !current {
			return nil
		}
		if ruling.Text != s.Record {
			pipe := rdb.Pipeline()
			swapped := queueOnce(pipe, n.Scripts.SwapRecord(key, s.Record, ruling.Text, s.Info.RunID, ruling.Alarm)...)
			if err := exec(ctx, pipe); err != nil {
				return n.recordError(err)
			} else if swapped.Val() != "1" {
				continue
			}
		}
		n.mu.Lock()
		news := n.tracker.Adopt(s, ruling)
		n.recordKey = key
		n.mu.Unlock()
		n.announce(news)
		n.warnOf(s)
		return nil
	}
	return errContended
}

// recordError keeps a redirection of the record from being taken for one of the locks that wait for it.
func (n *node) recordError(err error) error {
	if n.cluster != nil && isRedirection(err) {
		n.refreshPrimary()
		return passing(fmt.Errorf("the server's record is moving: %s", err.Error()))
	}
	return err
}

// look reads what a survey needs.
func (n *node) look(ctx context.Context, rdb redis.Cmdable, key string, brief bool) (*primary.Survey, error) {
	s := &primary.Survey{Lease: n.lease(), Brief: brief}
	n.mu.Lock()
	wantsEvidence := !brief && n.tracker.WantsEvidence(clock.Now())
	n.mu.Unlock()

	pipe := rdb.Pipeline()
	var echo *redis.StringCmd
	if wantsEvidence {
		// A message reaches a new subscription only if both connections lead to the same server.
		channel := protocol.ChannelPrefix + rand.Text()
		var unsubscribe func()
		s.Evidence, unsubscribe = n.gatherEvidence(ctx, key, channel)
		defer unsubscribe()
		echo = queueOnce(pipe, "publish", channel, "")
	}
	info, record := queueOnce(pipe, "info"), queueOnce(pipe, n.Scripts.ReadRecord(key)...)
	s.Sent = clock.Now()
	_ = exec(ctx, pipe) // each command keeps its own error
	s.Answered = clock.Now()

	if l := n.layout.Load(); l.together { // otherwise INFO describes one shard at best
		s.Info = protocol.ParseInfo(info.Val())
	} else {
		s.Info = protocol.ParseInfo("")
	}
	switch err := info.Err(); {
	case s.Info.Replica:
		return nil, errReplica
	case err != nil && !n.isForbidden(err):
		return nil, err
	case record.Err() != nil:
		return nil, record.Err()
	}
	s.Time, s.Record = protocol.SplitRecord(record.Val())

	if e := s.Evidence; e != nil && e.Err == nil {
		if e.SameServer, e.Err = echo.Val() == "1", echo.Err(); !e.SameServer && e.Err == nil {
			defer n.reconnect()
		}
	}
	return s, n.probeReplicas(ctx, rdb, key, s)
}

// probeReplicas counts the replicas that confirm a write, if the tracker wants to know.
func (n *node) probeReplicas(ctx context.Context, rdb redis.Cmdable, key string, s *primary.Survey) error {
	n.mu.Lock()
	replicas, known := n.tracker.Probe(s)
	n.mu.Unlock()
	if replicas == 0 {
		return nil
	}
	timeout := replicaTimeout
	if s.Brief {
		if timeout = briefTimeout; !known && s.Info.Online > 0 {
			timeout = firstProbeTimeout
		}
	}
	pipe := rdb.Pipeline()
	write, wait := queueOnce(pipe, n.Scripts.Touch(key+".probe")...), n.queueWait(pipe, replicas, timeout)
	var identity *redis.StringCmd
	if s.Info.RunID != "" {
		identity = queueOnce(pipe, "info", "server")
	}
	_ = exec(ctx, pipe) // each command keeps its own error
	s.ProbeTook = clock.Now().Sub(s.Answered)
	switch {
	case isRefusal(write.Err()): // so there is no count
	case write.Err() != nil:
		return write.Err()
	case identity != nil && identity.Err() == nil && protocol.InfoField(identity.Val(), "run_id") != s.Info.RunID:
		n.reconnect()
		return errTwoServers
	default:
		s.Probe = n.readWait(wait)
	}
	return nil
}

// gatherEvidence subscribes to channel over a new connection, and in a Cluster asks the other primaries.
func (n *node) gatherEvidence(ctx context.Context, key, channel string) (e *primary.Evidence, unsubscribe func()) {
	ctx, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	sub, err := subscribe(ctx, n.rdb, channel)
	e = &primary.Evidence{Err: err}
	switch {
	case redis.IsPermissionError(e.Err):
		e.Err = fmt.Errorf("checking that needs the ACL rights &%s* +subscribe +publish: %w", protocol.ChannelPrefix, e.Err)
	case e.Err != nil:
		e.Err = fmt.Errorf("a new connection failed: %s", e.Err.Error())
	case n.cluster != nil && n.cluster.gossips:
		e.Primaries, e.Agreeing = n.cluster.vote(ctx, n, key, channel+".vote")
	}
	return e, func() { _ = sub.Close() }
}

// subscribe returns once the server has confirmed. The caller closes the subscription, also after an error.
func subscribe(ctx context.Context, rdb redis.UniversalClient, channel string) (*redis.PubSub, error) {
	sub := rdb.Subscribe(ctx)
	err := sub.Subscribe(ctx, channel)
	if err == nil {
		_, err = sub.ReceiveTimeout(ctx, evidenceTimeout)
	}
	return sub, err
}

func (n *node) announce(news primary.News) {
	if news.Replaced {
		n.reconnect()
		n.stopListening()
		n.Replaced()
	}
	if news.Doubt {
		n.Doubt()
	}
	if news.Recovery > 0 {
		n.Recovering(news.Recovery)
	}
}

func (n *node) warnOf(s *primary.Survey) {
	switch {
	case s.Info.RunID == "":
		n.warnOnce("reentrant: INFO does not show the server's identity, so a restart from a snapshot can go unnoticed")
	case s.Info.Eviction != protocol.EvictsNothing:
		n.warnOnce("reentrant: Redis may evict locks, so each is also listed in a ledger; maxmemory-policy noeviction is faster",
			"policy", s.Info.Policy)
	}
	if s.Probe.Refused {
		n.warnOnce("reentrant: WAIT is refused, so replicas cannot confirm locks, and a failover is followed by a recovery",
			"error", s.Probe.Err)
	}
}
