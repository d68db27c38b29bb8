//go:build linux || darwin

package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant/internal/redistest"
)

// exercise uses every command beside that many held locks.
func (s *site) exercise(locks int) {
	s.Helper()
	names := s.holdMany(locks)
	equal(s, "all are listed", s.listed() == strings.Join(names, " "), true)
	s.start("run", "--wait=0", names[0], "--", "true").finish(exitBusy)
	s.start("unlock", "--force", names[0]).finish(0)
	out := s.start("run", names[0], "--", "reentrant", "run", names[0], "--", "reentrant", "status", "--json", names[0]).finish(0)
	contains(s, out, `"count":2`)
}

// holdMany takes n locks, and returns their names in order.
func (s *site) holdMany(n int) []string {
	names := make([]string, n)
	var group errgroup.Group
	group.SetLimit(256)
	for i := range names {
		names[i] = fmt.Sprintf("order:%06d", i)
		group.Go(func() error {
			_, _, err := s.locks.TryLock(s.Context(), names[i])
			return err
		})
	}
	must(s, group.Wait())
	return names
}

func TestStandalone(t *testing.T) { siteAt(t, redistest.Start(t).Addr).exercise(3 * keysPerScan) }

func TestUnixSocket(t *testing.T) {
	server := redistest.Start(t, "unixsocket redis.sock")
	newSite(t, "unix://"+filepath.Join(server.Dir, "redis.sock"), server.Client(t)).exercise(1)
}

func TestPassword(t *testing.T) {
	server := redistest.Start(t, "user cron on >s3cr/t ~* &* +@all")
	s := newSite(t, "redis://cron:s3cr%2Ft@"+server.Addr, server.Client(t))
	s.exercise(1)
	p := s.start("status", "job", "--redis=redis://cron:s3cr@"+server.Addr)
	p.finish(exitUnavailable, "WRONGPASS")
	equal(t, "the password is shown", strings.Contains(p.stderr(), "s3cr"), false)
}

func TestTLS(t *testing.T) {
	requireLinux(t) // for SSL_CERT_FILE
	t.Parallel()
	server, config, certFile := redistest.StartTLS(t)
	s := newSite(t, "rediss://"+server.Addr, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, TLSConfig: config})))
	s.start("list").finish(exitUnavailable, "certificate")
	s.startScript("true", "--wait=1h").finish(exitUnavailable, "certificate")
	s.env = append(s.env, "SSL_CERT_FILE="+certFile)
	s.exercise(1)
	s.start("list", "--redis=valkeys://"+server.Addr+"\n").finish(0)
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinelGroup(t, 1)
	addrs := redistest.Addrs(group.Sentinels)
	s := newSite(t, fmt.Sprintf("redis://%s?addr=%s&master_name=%s", addrs[0], addrs[1], redistest.SentinelName), group.Client(t))
	s.exercise(1)
	equal(t, "output", s.startScript("echo ran", "--replicas=2").finish(exitUnavailable, "not replicated"), "")
}

func clusterSite(tb testing.TB, cluster *redistest.Cluster) *site {
	addr := cluster.Servers[0].Addr
	return newSite(tb, "redis://"+addr+"?addr="+addr, cluster.Client(tb))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	s := clusterSite(t, cluster)
	s.exercise(100)
	for _, node := range cluster.Servers { // one of them has the lock's slot
		for _, command := range []string{"status job", "list", "unlock --force job"} {
			s.start(strings.Fields("--redis=redis://"+node.Addr+" "+command)...).finish(exitUsage, "needs ?addr=")
		}
		s.startScript("true", "--wait=1h", "--redis=redis://"+node.Addr).finish(exitUsage, "needs ?addr=")
	}
}
