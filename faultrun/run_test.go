//go:build linux

package faultrun

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

const (
	victims       = 3       // the processes that faults aim at
	idsPerProcess = 1 << 32 // the first such range is for ordered holds

	// replicaNews is how late a client may learn of a replica. Nothing shows that it has.
	replicaNews = time.Second
)

// A group is a hash tag. In a cluster, each has a shard to itself.
type group string

var groups = []group{"a", "b", "c"}

func (g group) name(role string) string { return "{" + string(g) + "}" + role }
func (g group) contended() []string     { return []string{g.name("x"), g.name("y")} }
func (g group) kept() string            { return g.name("kept") }
func (g group) relayed() string         { return g.name("relayed") }
func (g group) spare() string           { return g.name("spare") }
func (g group) names() []string         { return append(g.contended(), g.kept(), g.relayed(), g.spare()) }

func namesOf(groups []group, names func(group) []string) (joined []string) {
	for _, g := range groups {
		joined = append(joined, names(g)...)
	}
	return joined
}

// A load is what the clients of a run do besides following orders.
type load struct {
	binary                 string
	seed                   uint64
	mixes, crowds, tangles int // lanes in each victim
	pause                  time.Duration
	lease                  time.Duration // of ordered holds
	flaws                  worker.Flaws
}

// A run is one deployment under load.
type run struct {
	*deployment
	load
	clients   []*client // the victims, and then these two
	witness   *client   // only the servers' faults touch it, so it shows what those do to the default lease
	newcomer  *client   // a new process for each fault
	inspector *reentrant.Client
	counters  *worker.Counters
	processes history.ID
	lastOrder history.ID
	quota     int // of operations, by the end of the present fault

	log        history.Log
	vigil      *vigil // of the present fault, if it has one
	survivals  []survival
	failovers  []*failover
	violations []history.Violation
}

func startRun(d *deployment, l load) *run {
	t, counterServer := d.t, redistest.Start(d.t)
	inspector, err := reentrant.New(redistest.Closing(t, d.newAccess().Connect()), l.flaws.Options()...)
	must(t, err)
	r := &run{
		deployment: d, load: l, inspector: redistest.Closing(t, inspector),
		counters: redistest.Closing(t, worker.OpenCounters(counterServer.Addr)),
	}
	for i := range victims + 2 {
		c := &client{t: t, binary: l.binary, log: &r.log, config: worker.Config{
			Worker: i, Seed: l.seed + uint64(i)<<32, Servers: d.newAccess(), Counter: counterServer.Addr,
			Pause: l.pause, LocalReentry: i == 0, Flaws: l.flaws,
		}}
		t.Cleanup(c.kill)
		r.clients = append(r.clients, c)
	}
	var sockets []string
	for range victims {
		sockets = append(sockets, "@faultrun-"+rand.Text()) // abstract, so a killed process leaves no file
	}
	r.clients[victims+1].config.Peers = sockets
	for i, c := range r.clients[:victims] {
		c.config.Lanes, c.config.Socket, c.config.Peers = l.victimLanes(i), sockets[i], sockets
		c.routeThroughProxies(d.addresses())
		r.start(c)
	}
	r.witness, r.newcomer = r.clients[victims], r.clients[victims+1]
	r.witness.config.Lanes = witnessLanes()
	r.start(r.witness)
	return r
}

// running returns the clients that have a process.
func (r *run) running() []*client {
	return slices.DeleteFunc(slices.Clone(r.clients), func(c *client) bool { return !c.running() })
}

func (l load) victimLanes(i int) []worker.Lane {
	names := namesOf(groups, group.contended)
	return slices.Concat(
		slices.Repeat([]worker.Lane{{Job: worker.Mix, Names: names}}, l.mixes),
		slices.Repeat([]worker.Lane{{Job: worker.Crowd, Names: names}}, l.crowds),
		slices.Repeat([]worker.Lane{tangleLane(i)}, l.tangles),
	)
}

func witnessLanes() (lanes []worker.Lane) {
	for _, g := range groups {
		relay := worker.Lane{Job: worker.Relay, Names: []string{g.relayed()}}
		lanes = append(lanes, worker.Lane{Job: worker.Keep, Names: []string{g.kept()}}, relay, relay)
	}
	return lanes
}

func (r *run) start(c *client) {
	r.processes++
	c.start(r.processes * idsPerProcess)
}

// allowRecovery is for a fault after which a server may have forgotten grants. It may then hold back
// new ones for the longest lease in use.
func (r *run) allowRecovery() { r.recovery = worker.DefaultLease }

// endFault waits until all is as it was before the fault.
func (r *run) endFault() {
	r.t.Helper()
	r.awaitService()
	r.confirmFailover()
	r.endVigil()
	r.dismissNewcomer()
	r.recovery = 0
}

// awaitService waits until the servers are whole, and then, with the load still on, until every
// lane has been served and every process has had each of its names.
func (r *run) awaitService() {
	r.t.Helper()
	for _, g := range groups {
		r.shardOf(g)
	}
	healed, rushed := history.Now(), history.Time(0)
	for _, c := range r.running() {
		i := c.config.Worker
		for j, lane := range c.config.Lanes {
			if lane.Job == worker.Keep || lane.Job == worker.Tangle { // a round of deadlocks takes seconds
				continue
			}
			for _, name := range lane.Names {
				r.await(fmt.Sprintf("worker %d is served, in lane %d and with %s", i, j, name), func() bool {
					if now := history.Now(); now > rushed+serviceRushInterval {
						rushed = now
						r.rush(serviceRush)
					}
					return r.log.GrantedSince(healed, func(s history.Seat) bool { return s.Worker == i && s.Lane == j }) &&
						r.log.GrantedSince(healed, func(s history.Seat) bool { return s.Worker == i && s.Name == name && s.Lane != history.Callee })
				})
			}
		}
	}
}

// inspect returns the zero State while Redis does not answer.
func (r *run) inspect(name string) reentrant.State {
	state, _ := r.inspector.Inspect(r.t.Context(), name)
	return state
}

// finish lets every call return, and fails the test if anything is left in Redis or in a process.
func (r *run) finish() {
	r.t.Helper()
	r.awaitDeadlock()
	for _, c := range r.running() {
		c.order(worker.Order{Verb: worker.Drain})
	}
	for _, c := range r.running() {
		r.awaitClosed("every waiter has been served", c.drained)
	}
	r.await("no lock is left in Redis", func() bool { return len(r.leftovers()) == 0 })
	for _, c := range r.running() {
		c.exit()
	}
}

func (r *run) awaitClosed(what string, event <-chan struct{}) {
	r.t.Helper()
	select {
	case <-event:
	case <-time.After(r.patience()):
		r.t.Fatalf("gave up waiting until %s", what)
	}
}

// check returns every violation so far, and the sum of the counters.
func (r *run) check() (violations []history.Violation, sum worker.Counter) {
	violations = slices.Concat(r.violations, history.Check(r.log.Attempts()))
	for _, name := range namesOf(groups, group.names) {
		c, err := r.counters.Get(r.t.Context(), name)
		must(r.t, err)
		if c.Value != c.Writes {
			violations = append(violations, history.Violation{Breach: history.LostUpdate, Name: name, Evidence: fmt.Sprintf("%+v", c)})
		}
		sum.Writes, sum.Refused = sum.Writes+c.Writes, sum.Refused+c.Refused
	}
	return violations, sum
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func all[T any](items []T, good func(T) bool) bool {
	return !slices.ContainsFunc(items, func(item T) bool { return !good(item) })
}
