//go:build linux

package faultrun

import (
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// startBehindAddress is a managed service as its clients see it: one address, and a primary and a
// replica behind it.
func startBehindAddress(t *testing.T) *deployment {
	network := new(redistest.Network)
	primary := network.Start(t)
	servers := []*redistest.Server{primary, network.StartReplica(t, primary)}
	address := faultproxy.Start(t, primary.Addr)
	return &deployment{
		t: t, network: network, nodes: nodesOf(t, servers), replicas: 1, manager: unmanaged{}, address: address,
		access: worker.Servers{Client: worker.Plain, Addrs: []string{address.Addr}},
	}
}

// moveAddress promotes the replica and sends new connections there. Open ones stay on the old
// primary, which takes writes until the holder's lease has run out on the new one.
func (r *run) moveAddress(at target) {
	f := r.beginFailover(at.group)
	holder := r.holdSpare(at)
	r.allowRecovery()
	f.pace = recovering
	promoted := f.old.replicas[0]
	r.replicaOf(promoted, "no", "one")
	r.address.Retarget(promoted.Addr)
	r.awaitPromotion(f)
	at.rival.eachProxy((*faultproxy.Proxy).KillConnections)
	r.arrive(at.group)

	// The holder may follow the address and keep its lock, and then nothing happens to wait for.
	time.Sleep(f.writable + worker.DefaultLease + minorityWatch - history.Now())
	holder.awaitLook(history.Now())

	host, port, _ := strings.Cut(promoted.Addr, ":")
	r.replicaOf(f.old.primary, host, port)
	holder.challenge(at)
}

// replicaOf changes a server's role, in its file too, so that a later restart does not undo it.
func (r *run) replicaOf(n node, host, port string) {
	r.t.Helper()
	must(r.t, n.rdb.Do(r.t.Context(), "replicaof", host, port).Err())
	must(r.t, n.rdb.ConfigRewrite(r.t.Context()).Err())
}
