package main

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// A workload is a crowd of goroutines that each lock, hold and unlock in a loop.
type workload struct {
	name       string
	title      string
	clients    int
	goroutines int           // in all, dealt evenly to the clients
	shared     int           // how many names they compete for; 0 gives each a name of its own
	nameBytes  int           // names are padded to this length
	hold       time.Duration // spent spinning, since a sleep this short would overshoot
	getAndSet  bool          // the holder adds one to a number in Redis
	depth      int           // how many times a caller takes its lock, one inside another; 0 is once
	lastAlone  bool          // the last client has only the last goroutine, and is also reported by itself
	remoteOnly bool          // it skips loopback, unless that is asked for
}

func (w workload) String() string { return w.name }

const (
	shortHold = 20 * time.Microsecond
	zipfSkew  = 1.1
)

var (
	distinctNames = distinct("distinct", 512)
	nestedChains  = workload{name: "nested", title: "512 goroutines nesting three deep", clients: 1, goroutines: 512, depth: 3}
	oneName       = workload{
		name: "hot", title: "One name, 8 clients of 8 goroutines",
		clients: 8, goroutines: 64, shared: 1, hold: shortHold,
	}
	oneClient = workload{
		name: "hot-1x64", title: "One name, 1 client of 64 goroutines",
		clients: 1, goroutines: 64, shared: 1, hold: shortHold, remoteOnly: true,
	}
	manyClients = workload{
		name: "hot-32x1", title: "One name, 32 clients of 1 goroutine",
		clients: 32, goroutines: 32, shared: 1, hold: shortHold, remoteOnly: true,
	}
	realWork = workload{
		name: "get-set", title: "GET and SET under one name, 8 clients of 8",
		clients: 8, goroutines: 64, shared: 1, getAndSet: true,
	}
	loneCaller = workload{name: "lone", title: "A lone caller", clients: 1, goroutines: 1}

	standardWorkloads = []workload{
		distinctNames, nestedChains, oneName, oneClient, manyClients, realWork, loneCaller,
		beside(64, false), beside(1, false), beside(64, true), beside(1, true),
	}
	extraWorkloads = []workload{
		distinct("distinct-2", 2),
		distinct("distinct-16", 16),
		distinct("distinct-64", 64),
		distinct("distinct-10000", 10_000),
		{
			name: "zipf", title: "1,000 Zipf-skewed names, 8 clients of 8 goroutines",
			clients: 8, goroutines: 64, shared: 1000, hold: shortHold,
		},
		{name: "long-names", title: "512 goroutines, distinct 1 KiB names", clients: 1, goroutines: 512, nameBytes: 1024},
	}
)

func distinct(name string, goroutines int) workload {
	return workload{name: name, title: fmt.Sprintf("%d goroutines, distinct names", goroutines), clients: 1, goroutines: goroutines}
}

// beside is a client of one goroutine that shares a name with a client of the given number.
func beside(goroutines int, getAndSet bool) workload {
	w := workload{
		name: fmt.Sprintf("beside-%d", goroutines), title: fmt.Sprintf("A client of 1 beside a client of %d", goroutines),
		clients: 2, goroutines: goroutines + 1, shared: 1, hold: shortHold, lastAlone: true, remoteOnly: true,
	}
	if getAndSet {
		w.name, w.title, w.hold, w.getAndSet = w.name+"-get-set", w.title+", GET and SET", 0, true
	}
	return w
}

func (w workload) contended() bool { return w.shared > 0 }
func (w workload) nested() bool    { return w.depth > 1 }

// clientOf returns the index of a goroutine's client.
func (w workload) clientOf(goroutine int) int {
	switch {
	case !w.lastAlone:
		return goroutine % w.clients
	case goroutine == w.goroutines-1:
		return w.clients - 1
	}
	return goroutine % (w.clients - 1)
}

// names returns new lock names each time, so that no round meets what an earlier one left behind.
func (w workload) names() []string {
	names := make([]string, w.goroutines)
	if w.contended() {
		names = make([]string, w.shared)
	}
	prefix := fmt.Sprintf("%08x:", rand.Uint32()) //nolint:gosec // not a secret
	for i := range names {
		names[i] = fmt.Sprintf("%s%0*d", prefix, max(0, w.nameBytes-len(prefix)), i)
	}
	return names
}

// chooser returns a goroutine's sequence of indexes into names. It is the same for every contender.
func (w workload) chooser(goroutine int) func() int {
	if !w.contended() {
		return func() int { return goroutine }
	}
	zipf := rand.NewZipf(rand.New(rand.NewPCG(uint64(goroutine), 0)), zipfSkew, 1, uint64(w.shared-1)) //nolint:gosec // small, and not a secret
	return func() int { return int(zipf.Uint64()) }                                                    //nolint:gosec // below w.shared
}
