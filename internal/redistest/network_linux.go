package redistest

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var lastHost atomic.Uint32

// A Network gives each server and client a loopback address of its own, so that they can be cut off
// from each other. 127.0.0.1 is no part of it: a connection from there reaches every side.
// The zero Network is ready for use by one goroutine.
type Network struct {
	hosts   []string
	servers []*Server
}

// NewHost returns an unused address. A client joins the network by dialing from it.
func (n *Network) NewHost() string {
	i := lastHost.Add(1)
	n.hosts = append(n.hosts, fmt.Sprintf("127.1.%d.%d", i/250, 1+i%250))
	return n.hosts[len(n.hosts)-1]
}

// Start is the package's Start on a new host. Its port is new to the network too, so that a client
// that has lost the host can still tell the servers apart.
func (n *Network) Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	host := n.NewHost()
	own := []string{"protected-mode no"} // it takes the rest of loopback for strangers
	if !isRedis6(tb) {                   // which dials from the address that it listens on
		own = append(own, "bind-source-addr "+host)
	}
	for {
		s := startOn(tb, host, append(own, settings...))
		port := strings.TrimPrefix(s.Addr, host)
		if !slices.ContainsFunc(n.servers, func(other *Server) bool { return strings.HasSuffix(other.Addr, port) }) {
			n.servers = append(n.servers, s)
			return s
		}
		s.Kill()
	}
}

func isRedis6(tb testing.TB) bool {
	tb.Helper()
	Require(tb)
	binary, _ := Binary()
	version, err := exec.CommandContext(tb.Context(), binary, "--version").Output() //nolint:gosec // chosen by whoever runs the tests
	must(tb, err)
	return strings.Contains(string(version), " v=6.")
}

// StartReplica is [Server.StartReplica] on a new host.
func (n *Network) StartReplica(tb testing.TB, primary *Server, settings ...string) *Server {
	tb.Helper()
	return startReplica(tb, n.Start, primary, settings)
}

// StartSentinelGroup is the package's StartSentinelGroup on new hosts.
func (n *Network) StartSentinelGroup(tb testing.TB, replicas int, settings ...string) *SentinelGroup {
	tb.Helper()
	return startSentinelGroup(tb, n.Start, replicas, settings)
}

// StartCluster is the package's StartCluster on new hosts.
func (n *Network) StartCluster(tb testing.TB, withReplicas bool, settings ...string) *Cluster {
	tb.Helper()
	return startCluster(tb, n.Start, withReplicas, settings)
}

// Partition drops every packet between the hosts of side and the network's others, until heal is
// called or the test ends. Open connections go silent. A server's new ones get no answer, and a
// client's fail at once, so that it soon finds the Sentinels on its own side.
// It skips or fails the test as RequirePartitions does.
func (n *Network) Partition(tb testing.TB, side ...string) (heal func()) {
	tb.Helper()
	RequirePartitions(tb)
	others := slices.DeleteFunc(slices.Clone(n.hosts), func(host string) bool { return slices.Contains(side, host) })
	change := func(verb string) {
		var commands []string
		for _, a := range side {
			for _, b := range others {
				commands = append(commands, n.rule(verb, a, b), n.rule(verb, b, a))
			}
		}
		must(tb, ip(commands...))
	}
	change("add")
	heal = sync.OnceFunc(func() { change("del") })
	tb.Cleanup(heal)
	return heal
}

func (n *Network) rule(verb, from, to string) string {
	action := "unreachable"
	if slices.ContainsFunc(n.servers, func(s *Server) bool { return s.Host() == from }) {
		action = "lookup " + sinkTable
	}
	return fmt.Sprintf("rule %s pref 10 from %s to %s %s", verb, from, to, action)
}
