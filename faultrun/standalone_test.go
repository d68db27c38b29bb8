//go:build linux

package faultrun

import (
	"errors"
	"testing"

	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

// unmanaged stands for the manager where nothing but the run changes a server's role.
type unmanaged struct{}

func (unmanaged) agreed(shard) bool       { return true }
func (unmanaged) ready() bool             { return true }
func (unmanaged) askFailover(shard) error { return errors.ErrUnsupported }

func startStandalone(t *testing.T) *deployment {
	network := new(redistest.Network)
	server := network.Start(t)
	return &deployment{
		t: t, network: network, nodes: nodesOf(t, []*redistest.Server{server}), manager: unmanaged{},
		access: worker.Servers{Client: worker.Plain, Addrs: []string{server.Addr}},
	}
}
