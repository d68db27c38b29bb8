//go:build linux

package faultrun

import (
	"slices"
	"testing"

	"github.com/reentrant/reentrant/faultrun/worker"
)

// A fault returns once its cause has been removed.
type fault struct {
	name       string
	inject     func(*run, target)
	partitions bool // it needs a network namespace
}

var (
	// everywhere needs no replica, and no recovery follows.
	everywhere = []fault{
		{name: "lost replies", inject: (*run).loseReplies},
		{name: "black hole", inject: (*run).blackHole},
		{name: "delay", inject: (*run).delay},
		{name: "killed connections", inject: (*run).killConnections},
		{name: "SIGSTOP of a holder", inject: (*run).stopHolder},
		{name: "SIGSTOP of a waiter", inject: (*run).stopWaiter},
		{name: "SIGKILL of a holder", inject: (*run).killHolder},
		{name: "SIGKILL of a waiter", inject: (*run).killWaiter},
		{name: "SCRIPT FLUSH", inject: (*run).flushScripts},
		{name: "full maxmemory", inject: (*run).fillMemory},
		{name: "FLUSHALL", inject: (*run).flushAll},
		{name: "ForceUnlock", inject: (*run).forceUnlock},
	}
	dataLoss = []fault{
		eviction("volatile-lru"),
		eviction("volatile-ttl"),
		eviction("allkeys-lru"),
		{name: "restart with data", inject: (*run).restartWithData},
		{name: "restart without data", inject: (*run).restartWithoutData},
		{name: "restart from an old snapshot", inject: (*run).restartFromSnapshot},
	}
	unheardRestart = []fault{{name: "restart that the holder does not hear of", inject: (*run).restartUnheard}}
	shardRestart   = []fault{{name: "restart of a shard without data", inject: (*run).restartShard}}
	replicaRestart = []fault{{name: "restart of a replica", inject: (*run).restartReplica}}
	slotMigration  = []fault{{name: "slot migration", inject: (*run).migrate}}

	failovers = []fault{
		{name: "planned failover", inject: (*run).planFailover},
		{name: "failover by SIGKILL", inject: (*run).killPrimary},
		{name: "failover by SIGKILL, replicas behind", inject: (*run).killPrimaryAhead},
	}
	primaryCutOff = []fault{partition("partition of a primary", 0)}
	replicaCutOff = []fault{partition("partition of a primary with a replica", 1)}
	shardCutOff   = []fault{{name: "partition of a whole shard", inject: (*run).partitionShard, partitions: true}}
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
		failovers: slices.Concat(failovers, primaryCutOff),
	},
	{
		name: "Sentinel, 2 replicas", start: underSentinel(2, worker.Failover),
		faults:    slices.Concat(everywhere, replicaRestart, shardRestart),
		longOnly:  slices.Concat(dataLoss, unheardRestart),
		failovers: slices.Concat(failovers, primaryCutOff, replicaCutOff),
	},
	{
		name: "Sentinel, NewFailoverClusterClient", start: underSentinel(2, worker.FailoverCluster),
		longOnly:  everywhere,
		failovers: slices.Concat(primaryCutOff, replicaCutOff),
	},
	{
		name: "One address", start: startBehindAddress,
		longOnly:  slices.Concat(everywhere, replicaRestart, dataLoss),
		failovers: []fault{{name: "moving address", inject: (*run).moveAddress}},
	},
	{
		name: "Cluster", start: startCluster,
		faults:    slices.Concat(everywhere, replicaRestart, dataLoss, slotMigration, shardCutOff),
		longOnly:  slices.Concat(unheardRestart, shardRestart),
		failovers: slices.Concat(failovers, primaryCutOff),
	},
}

func underSentinel(replicas int, client worker.ClientKind) func(*testing.T) *deployment {
	return func(t *testing.T) *deployment { return startSentinel(t, replicas, client) }
}
