//go:build linux

package worker

import (
	"cmp"
	"context"
	"net"
	"net/netip"

	"github.com/redis/go-redis/v9"
)

// Servers says how to reach a deployment.
type Servers struct {
	Addrs      []string          // the Sentinels, or the cluster's nodes
	MasterName string            // empty for a cluster
	Proxies    map[string]string // by the address that each stands in for
}

// Connect returns a client with go-redis's default settings.
func (s Servers) Connect() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: s.Addrs, MasterName: s.MasterName, Dialer: s.dial})
}

func (s Servers) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	server, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, cmp.Or(s.Proxies[addr], addr))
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
