package reentrant

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/redistest"
)

func TestAnIdleClientSeesTheGraceOut(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := primary.StartReplica(t)
	c, err := New(primary.Client(t))
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if err := c.Do(t.Context(), "a", context.Cause); err != nil {
		t.Fatal(err)
	}
	replica.Kill()
	redistest.Eventually(t, "the client does without the replica", func() bool {
		expected, _ := c.store.single.replicas.current(time.Now())
		return expected == 0
	})
}

func TestWhichReplicasAreExpected(t *testing.T) {
	const inStep, stalled = "state=online,offset=9,lag=0", "state=online,offset=1,lag=9"
	type info = map[string]string
	type step struct {
		second int
		info   info
		want   int
	}
	one, none := info{"slave0": inStep}, info{}
	first := info{"slave0": inStep, "master_replid": "a"}
	successor := func(backlog, uptime string) info {
		return info{
			"master_replid": "b", "master_replid2": "a", "second_repl_offset": "50",
			"repl_backlog_first_byte_offset": backlog, "uptime_in_seconds": uptime,
		}
	}
	for name, steps := range map[string][]step{
		"one vanishes":             {{0, one, 1}, {1, none, 1}, {3, none, 1}, {5, none, 1}, {6, none, 0}},
		"an unwatched absence":     {{0, one, 1}, {1, none, 1}, {60, none, 1}},
		"one is syncing":           {{0, info{"slave0": inStep, "slave1": "state=wait_bgsave"}, 1}},
		"one of two stalls":        {{0, info{"slave0": inStep, "slave1": stalled}, 1}},
		"the only one stalls":      {{0, info{"slave0": stalled}, 1}},
		"it takes over":            {{0, first, 1}, {1, successor("1", "1"), 0}},
		"it takes over under load": {{0, first, 1}, {1, successor("99", "600"), 0}},
		"it restarts, and stays":   {{0, first, 1}, {1, successor("50", "0"), 1}, {3, successor("50", "9"), 1}},
		"it restarts, replaced":    {{0, first, 1}, {1, successor("50", "0"), 1}, {2, info{"master_replid": "c", "second_repl_offset": "40"}, 0}},
		"the primary restarts":     {{0, first, 1}, {9, successor("50", "8"), 1}},
	} {
		var w replicaWatch
		began := time.Now()
		for _, s := range steps {
			f := &flight{sent: began.Add(time.Duration(s.second) * time.Second), replication: redis.NewInfoCmd(t.Context())}
			f.replication.SetVal(map[string]info{"Replication": s.info, "Server": s.info})
			f.server = f.replication
			f.mayExpectFewer = w.graceOver(f.sent)
			w.learn(f)
			if got, _ := w.current(f.sent); got != s.want {
				t.Errorf("%s, at %d s: expects %d, want %d", name, s.second, got, s.want)
			}
		}
	}
}

// go-redis has no other sign of a client that goes through Sentinel than its made-up address.
func TestAFailoverClientIsRecognized(t *testing.T) {
	failover := redistest.Closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "locks"}))
	if failoverOptions(failover) == nil || failoverOptions(redistest.Client(t, redistest.Mini(t))) != nil {
		t.Error("failoverOptions does not tell a failover client from a plain one")
	}
}

func TestANewClientLearnsOfAReplicaThatHasJustLeft(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	rdb, replica := primary.Client(t), primary.StartReplica(t).Client(t)
	expect := func(on *redis.Client, grace time.Duration, want int) {
		t.Helper()
		if got, err := on.Eval(t.Context(), departedSource, []string{"memory"}, grace.Milliseconds()).Int(); got != want || err != nil {
			t.Fatalf("%d are missing (%v), want %d", got, err, want)
		}
	}
	promote := func() {
		primary.AwaitReplicas(t, 1)
		replica.ReplicaOf(t.Context(), "no", "one")
		redistest.Eventually(t, "the replica has left", func() bool {
			return rdb.InfoMap(t.Context(), "replication").Item("Replication", "connected_slaves") == "0"
		})
	}
	expect(rdb, time.Hour, 0)
	promote()
	expect(rdb, time.Hour, 1)
	expect(replica, time.Hour, 0)

	host, port, _ := net.SplitHostPort(primary.Addr)
	replica.ReplicaOf(t.Context(), host, port)
	promote()
	expect(rdb, 0, 1) // it came back unseen, so this is a new absence
	expect(rdb, 0, 0)
}
