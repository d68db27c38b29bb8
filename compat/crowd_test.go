package compat

import (
	"slices"

	"github.com/reentrant/reentrant/compat/journal"
	"github.com/reentrant/reentrant/compat/worker"
)

const turns = 25

// crowds has the jobs that each process runs, by the name of the test.
var crowds = map[string][]worker.Job{
	"exclusive":           jobs(1, worker.Exclusive, 0, "a"),
	"many goroutines":     jobs(16, worker.Exclusive, 0, "a"),
	"three deep":          jobs(4, worker.Exclusive, 2, "a"),
	"readers and writers": slices.Concat(jobs(3, worker.Shared, 0, "a"), jobs(1, worker.Exclusive, 0, "a")),
	"permits":             jobs(4, 3, 0, "a"),
	"several names": slices.Concat(
		jobs(1, worker.Exclusive, 0, "a", "b"), jobs(1, worker.Exclusive, 0, "c", "b", "a"), jobs(2, worker.Exclusive, 0, "b")),
	"every mode at once": slices.Concat(
		jobs(4, worker.Exclusive, 0, "a"), jobs(1, worker.Exclusive, 2, "b", "a"),
		jobs(2, worker.Shared, 2, "a"), jobs(2, 2, 2, "a"), jobs(1, worker.Shared, 0, "a", "b")),
}

func jobs(goroutines int, room worker.Room, reentries int, names ...string) []worker.Job {
	return slices.Repeat([]worker.Job{{Names: names, Room: room, Reentries: reentries, Turns: turns}}, goroutines)
}

// testCrowd runs the jobs in two processes of each version. It asks nothing of the order in which they
// are served, because a release may have to poll for a lock that a later version holds.
func testCrowd(f *fleet, jobs []worker.Job, a, b version) {
	processes := []*process{f.start(a), f.start(b), f.start(a), f.start(b)}
	for _, p := range processes {
		p.do(worker.Order{Verb: worker.Gather, Jobs: jobs})
	}
	for _, p := range processes {
		p.send(worker.Order{Verb: worker.Run})
	}
	for _, p := range processes {
		p.await()
	}

	events, err := journal.Read(f.journal)
	must(f.t, err)
	must(f.t, journal.Check(events))
	served := map[journal.Caller]int{}
	for _, e := range events {
		if e.Step == journal.Leave {
			served[e.Caller]++
		}
	}
	for _, p := range processes {
		for i, job := range jobs {
			if got, want := served[journal.Caller{Process: p.pid, Job: i}], job.Turns*len(job.Names); got != want {
				f.t.Errorf("job %d of %s was served %d times, want %d", i, p.name, got, want)
			}
		}
	}
	f.checkNoLocks()
}
