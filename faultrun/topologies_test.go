//go:build linux

package faultrun

import (
	"slices"
	"testing"

	"github.com/reentrant/reentrant/faultrun/worker"
)

// A fault returns once its cause has been removed.
type fault struct {
	name   string
	inject func(*run, target)
}

var (
	// everywhere needs no replica, and no recovery follows.
	everywhere = []fault{
		{"lost replies", (*run).loseReplies},
		{"black hole", (*run).blackHole},
		{"delay", (*run).delay},
		{"killed connections", (*run).killConnections},
		{"SIGSTOP of a holder", (*run).stopHolder},
		{"SIGSTOP of a waiter", (*run).stopWaiter},
		{"SIGKILL of a holder", (*run).killHolder},
		{"SIGKILL of a waiter", (*run).killWaiter},
		{"SCRIPT FLUSH", (*run).flushScripts},
		{"full maxmemory", (*run).fillMemory},
		{"FLUSHALL", (*run).flushAll},
		{"ForceUnlock", (*run).forceUnlock},
	}
	dataLoss = []fault{
		eviction("volatile-lru"),
		eviction("volatile-ttl"),
		eviction("allkeys-lru"),
		{"restart with data", (*run).restartWithData},
		{"restart without data", (*run).restartWithoutData},
		{"restart from an old snapshot", (*run).restartFromSnapshot},
	}
	unheardRestart = []fault{{"restart that the holder does not hear of", (*run).restartUnheard}}
	shardRestart   = []fault{{"restart of a shard without data", (*run).restartShard}}
	replicaRestart = []fault{{"restart of a replica", (*run).restartReplica}}
	slotMigration  = []fault{{"slot migration", (*run).migrate}}

	failovers = []fault{
		{"planned failover", (*run).planFailover},
		{"failover by SIGKILL", (*run).killPrimary},
		{"failover by SIGKILL, replicas behind", (*run).killPrimaryAhead},
	}
)

// A topology is a deployment and the faults that it meets.
type topology struct {
	name      string
	start     func(*testing.T) *deployment
	faults    []fault
	longOnly  []fault // left out of the short run, where another topology meets them
	failovers []fault
}

var topologies = []topology{
	{
		name: "Standalone", start: startStandalone,
		faults: slices.Concat(everywhere, dataLoss, unheardRestart),
	},
	{
		name: "Sentinel, 1 replica", start: underSentinel(1, worker.Failover),
		faults:    slices.Concat(everywhere, replicaRestart, dataLoss),
		longOnly:  slices.Concat(unheardRestart, shardRestart),
		failovers: failovers,
	},
	{
		name: "Sentinel, 2 replicas", start: underSentinel(2, worker.Failover),
		faults:    slices.Concat(everywhere, replicaRestart, shardRestart),
		longOnly:  slices.Concat(dataLoss, unheardRestart),
		failovers: failovers,
	},
	{
		name: "Cluster", start: startCluster,
		faults:    slices.Concat(everywhere, replicaRestart, dataLoss, slotMigration),
		longOnly:  slices.Concat(unheardRestart, shardRestart),
		failovers: failovers,
	},
}

func underSentinel(replicas int, client worker.ClientKind) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment { return startSentinel(t, replicas, client) }
}
