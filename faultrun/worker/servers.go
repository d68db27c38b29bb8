//go:build linux

package worker

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A ClientKind is one of go-redis's constructors.
type ClientKind uint8

// The kinds.
const (
	Plain ClientKind = iota
	Failover
	FailoverCluster
	Cluster
)

// Servers says how to reach a deployment.
type Servers struct {
	Client     ClientKind
	Addrs      []string          // the server, the Sentinels, or the cluster's nodes
	MasterName string            // under Sentinel
	Nodes      []string          // under Sentinel, the servers that hold data
	From       string            // the IP address to dial from, which decides the side of a partition
	Proxies    map[string]string // by the address that each stands in for
}

// Connect returns a client with go-redis's default settings.
func (s Servers) Connect() redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: s.Addrs, MasterName: s.MasterName, Dialer: s.dial}
	switch s.Client {
	case Failover:
		return redis.NewFailoverClient(options.Failover())
	case FailoverCluster:
		return redis.NewFailoverClusterClient(options.Failover())
	case Cluster:
		return redis.NewClusterClient(options.Cluster())
	}
	return redis.NewClient(options.Simple())
}

func (s Servers) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	// NewFailoverClusterClient drops the host from a loopback address.
	if i := slices.IndexFunc(s.Nodes, func(node string) bool { return addr[0] == ':' && strings.HasSuffix(node, addr) }); i >= 0 {
		addr = s.Nodes[i]
	}
	server, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(s.From)}}
	conn, err := dialer.DialContext(ctx, network, cmp.Or(s.Proxies[addr], addr))
	if err != nil {
		return nil, err
	}
	return serverConn{conn.(*net.TCPConn), net.TCPAddrFromAddrPort(server)}, nil
}

// A serverConn hides the proxy, because after a failover go-redis sorts its connections by address.
type serverConn struct {
	*net.TCPConn
	server net.Addr
}

func (c serverConn) RemoteAddr() net.Addr { return c.server }
