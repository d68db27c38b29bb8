package transport

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/redistest"
)

// These tests pin what the transport relies on in go-redis and miniredis, which neither promises.

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOnlyACommandThatIsQueuedOnceIsNotSentAgain(t *testing.T) {
	ctx, addr := t.Context(), redistest.Mini(t)
	proxy := faultproxy.Start(t, addr)
	rdb := redistest.Client(t, proxy.Addr)

	proxy.LoseReply("plain")
	pipe := rdb.Pipeline()
	pipe.Incr(ctx, "plain")
	if _, err := pipe.Exec(ctx); err != nil || rdb.Get(ctx, "plain").Val() != "2" {
		t.Errorf("a plain command did not run twice: %v", err)
	}
	proxy.LoseReply("once")
	queueOnce(pipe, "incr", "once")
	if _, err := pipe.Exec(ctx); err == nil || !mayHaveRun(err) || rdb.Get(ctx, "once").Val() != "1" {
		t.Errorf("a command did not run once and fail: %v", err)
	}
}

func TestIdleConnectionsCanBeDropped(t *testing.T) {
	ctx, proxy := t.Context(), faultproxy.Start(t, redistest.Mini(t))
	rdb := redistest.Client(t, proxy.Addr)
	ping := func() error {
		pipe := rdb.Pipeline()
		queueOnce(pipe, "echo", "hold this")
		_, err := pipe.Exec(ctx)
		return err
	}
	var traps []*faultproxy.Trap
	results := make(chan error)
	for range 4 {
		trap := proxy.HoldReply("hold this")
		go func() { results <- ping() }()
		<-trap.Sprung
		traps = append(traps, trap)
	}
	for _, trap := range traps {
		trap.Release()
		if err := <-results; err != nil {
			t.Fatal(err)
		}
	}
	proxy.Deafen()
	dropIdleConnections(rdb)
	if err := ping(); err != nil {
		t.Errorf("an old connection was used: %v", err)
	}
}

func TestOnlyAFailoverClientHasTheMadeUpAddress(t *testing.T) {
	failover := redistest.Closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "any", SentinelAddrs: []string{redistest.Mini(t)}}))
	if !isFailover(failover) || isFailover(redistest.Client(t, redistest.Mini(t))) || isFailover(nil) {
		t.Errorf("a failover client has the address %q", failover.Options().Addr)
	}
}

func TestACloneReachesTheSameDatabaseOnItsOwnConnections(t *testing.T) {
	ctx, s := t.Context(), redistest.Start(t, "requirepass secret")
	rdb := redis.NewClient(&redis.Options{Addr: s.Addr, Password: "secret", DB: 3})
	rdb.Set(ctx, "key", "value", 0)
	clone := redistest.Closing(t, cloneClient(rdb))
	_ = rdb.Close()
	if got, err := clone.Get(ctx, "key").Result(); got != "value" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestWatchWithNoKeysDoesNoIO(t *testing.T) {
	rdb := redistest.Client(t, redistest.Mini(t))
	if several := hasSeveralServers(rdb); several || rdb.PoolStats().TotalConns != 0 {
		t.Errorf("got %v and %d connections", several, rdb.PoolStats().TotalConns)
	}
}

func infoOf(ctx context.Context, rdb *redis.Client) protocol.Info {
	return protocol.ParseInfo(rdb.Info(ctx).Val())
}

func TestInfoTellsMiniredisFromARealServer(t *testing.T) {
	if !infoOf(t.Context(), redistest.Client(t, redistest.Mini(t))).Miniredis {
		t.Error("miniredis was not recognized")
	}
	info := infoOf(t.Context(), redistest.Start(t, "maxmemory-policy allkeys-lru").Client(t))
	if info.Miniredis || info.RunID == "" || info.Eviction != protocol.EvictsNothing {
		t.Errorf("a real server with no memory limit: %+v", info)
	}
}

func TestInfoTellsAPromotedReplicaFromARestartedPrimary(t *testing.T) {
	ctx, s := t.Context(), redistest.Start(t)
	rdb, replica := s.Client(t), s.StartReplica(t).Client(t)
	before := infoOf(ctx, rdb)
	if before.Online != 1 || !infoOf(ctx, replica).Replica {
		t.Fatalf("a primary with a replica: %+v", before)
	}
	replica.ReplicaOf(ctx, "no", "one")
	if info := infoOf(ctx, replica); info.FormerID != before.ReplID || !info.Inherited || info.Replica {
		t.Errorf("a promoted replica: %+v", info)
	}
	rdb.Save(ctx)
	if err := s.Restart(); err != nil {
		t.Fatal(err)
	}
	if info := infoOf(ctx, rdb); info.RunID == before.RunID || info.RunID == "" || info.Inherited {
		t.Errorf("a restarted primary: %+v", info)
	}
}
