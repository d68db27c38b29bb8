package reentrant_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/internal/slot"
)

// startShardingProxy stands in for Envoy's Redis proxy. It sends a whole command to its first key's
// shard, by a hash of its own. INFO is empty, and there is no WAIT or SUBSCRIBE.
func startShardingProxy(t *testing.T, servers ...*redistest.Server) string {
	var shards []*redis.Client
	for _, s := range servers {
		shards = append(shards, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2})))
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() {
				defer func() { _ = conn.Close() }()
				for in := bufio.NewReader(conn); ; {
					args, err := readCommand(in)
					if err != nil {
						return
					}
					_, _ = io.WriteString(conn, routeCommand(shards, args)) // the next read fails too
				}
			})
		}
	})
	return listener.Addr().String()
}

func readCommand(in *bufio.Reader) (args []any, _ error) {
	var count, size int
	if _, err := fmt.Fscanf(in, "*%d\r\n", &count); err != nil {
		return nil, err
	}
	for range count {
		if _, err := fmt.Fscanf(in, "$%d\r\n", &size); err != nil {
			return nil, err
		}
		arg := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(in, arg); err != nil {
			return nil, err
		}
		args = append(args, string(arg[:size]))
	}
	return args, nil
}

func routeCommand(shards []*redis.Client, args []any) (reply string) {
	var key any
	switch strings.ToLower(fmt.Sprint(args[0])) {
	case "info":
		return "$0\r\n\r\n"
	case "eval", "evalsha":
		key = args[3]
	case "get", "del":
		key = args[1]
	default:
		return "-ERR unsupported command\r\n"
	}
	shard := shards[int(crc32.ChecksumIEEE(fmt.Append(nil, key))>>8)%len(shards)]
	result, err := shard.Do(context.Background(), args...).Result()
	switch text, isText := result.(string); {
	case errors.Is(err, redis.Nil):
		return "$-1\r\n"
	case err != nil:
		return fmt.Sprintf("-%s\r\n", err)
	case isText:
		return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text)
	}
	return fmt.Sprintf(":%d\r\n", result)
}

// excludes checks that names which are taken together are each busy when asked for alone.
func (r *rig) excludes(c, rival *reentrant.Client) {
	r.Helper()
	names := manyNames(40)
	r.ok(c.DoAll(r.ctx, names, func(context.Context) error {
		for _, name := range names {
			r.is(try(r.ctx, rival, name), reentrant.ErrBusy)
		}
		return nil
	}))
	r.ok(rival.DoAll(r.ctx, names, nothing, reentrant.MaxWait(0)))
}

func TestLocksAreExclusiveBehindAShardingProxy(t *testing.T) {
	t.Parallel()
	shards := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	r := newRig(t, startShardingProxy(t, shards...), nil)
	r.excludes(r.client(), r.client())
	for _, s := range shards {
		equal(r, "the shard has granted locks", s.Client(t).Exists(r.ctx, "lock:reentrant.fence").Val(), 1)
	}
	r.tour(func() redis.UniversalClient { return redistest.Client(t, r.addr) })
}

// embedding is the usual wrapper, and hiding is one whose client cannot be seen by reflection.
type (
	embedding    struct{ redis.UniversalClient }
	hiding       struct{ hiddenClient }
	hiddenClient = redis.UniversalClient
)

func TestAWrappedRingIsRefused(t *testing.T) {
	r := realRig(t)
	ring := redistest.Closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": r.addr}}))
	for _, rdb := range []redis.UniversalClient{embedding{ring}, &embedding{embedding{ring}}, hiding{ring}} {
		_, err := reentrant.New(rdb)
		r.is(err, reentrant.ErrInvalid)
		r.says(err, "pass a *redis.Client or a *redis.ClusterClient")
	}
	r.excludes(clientOn(t, hiding{r.server.Client(t)}), r.client())
}

func TestAClusterBehindAWrapperOrAPlainClient(t *testing.T) {
	r, cluster := clusterRig(t, false)
	r.excludes(clientOn(t, embedding{cluster.Client(t)}), clientOn(t, cluster.Client(t)))

	_, err := reentrant.New(hiding{cluster.Client(t)})
	r.is(err, reentrant.ErrInvalid)
	for shard := range cluster.Servers {
		r.says(r.client().Do(r.ctx, nameOnShard(shard), nothing), "pass a *redis.ClusterClient")
	}
	r.ok(try(r.ctx, r.client(reentrant.WithPrefix(nameOnShard(0))), "a")) // all its keys are on that node
}

func TestAPlainClientWorksOnAClusterOfOneNode(t *testing.T) {
	r := realRig(t, "cluster-enabled yes")
	r.ok(r.rdb.ClusterAddSlotsRange(r.ctx, 0, slot.Count-1).Err())
	r.poll("the cluster is up", func() bool { return strings.Contains(r.rdb.ClusterInfo(r.ctx).Val(), "cluster_state:ok") })
	r.excludes(r.client(), clientOn(t, redistest.Closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{r.addr}}))))
	r.tour(func() redis.UniversalClient { return r.server.Client(t) })
}
