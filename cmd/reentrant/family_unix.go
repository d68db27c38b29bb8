//go:build linux || darwin

package main

import (
	"cmp"
	"maps"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	familyPoll = 20 * time.Millisecond

	// killWait bounds the wait for what SIGKILL does not end: another user's process, or one that is
	// stuck in the kernel.
	killWait = 5 * time.Second
)

// A process includes its start time, which tells it from a later one with the same id.
type process struct {
	pid     int
	started int64
}

// A family is some processes and their living descendants. It remembers them, so it keeps those
// whose parent has died since.
type family struct {
	isRoot  func(parent int, p process) bool
	members map[process]bool
}

func (f *family) update() {
	childrenOf := processesByParent()
	members := map[process]bool{}
	var add func(process)
	add = func(p process) {
		if !members[p] {
			members[p] = true
			for _, child := range childrenOf[p.pid] {
				add(child)
			}
		}
	}
	for parent, children := range childrenOf {
		for _, p := range children {
			if f.members[p] || f.isRoot(parent, p) {
				add(p)
			}
		}
	}
	f.members = members
}

// signal sends each of sigs to every member, and reports whether there were any.
func (f *family) signal(sigs ...syscall.Signal) bool {
	f.update()
	// Parents go first: a shell that saw its command die would start the next one.
	oldestFirst := slices.SortedFunc(maps.Keys(f.members), func(a, b process) int {
		return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.pid, b.pid))
	})
	for _, sig := range sigs {
		for _, p := range oldestFirst {
			_ = unix.Kill(p.pid, sig) // it may have ended, or be another user's
		}
	}
	return len(f.members) > 0
}

// end asks the members to stop, and kills those that are left after grace.
func (f *family) end(grace time.Duration) {
	if killAt := time.Now().Add(grace); grace > 0 {
		f.signal(unix.SIGTERM, unix.SIGCONT) // a stopped process could not act on it
		f.repeatUntilGone(time.Until(killAt))
	}
	if !f.repeatUntilGone(killWait, unix.SIGKILL) {
		say("%d of the job's processes could not be killed", len(f.members))
	}
}

// repeatUntilGone polls, since nothing announces the end of a grandchild or the birth of one.
func (f *family) repeatUntilGone(limit time.Duration, sigs ...syscall.Signal) (gone bool) {
	for deadline := time.Now().Add(limit); f.signal(sigs...); time.Sleep(familyPoll) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
