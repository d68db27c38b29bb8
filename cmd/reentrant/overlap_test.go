//go:build linux || darwin

package main

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// stubborn is a job that survives SIGTERM, and has a child that does too.
const stubborn = `trap "" TERM; sleep 60 & trap "echo asked" TERM; echo ready; wait; wait`

// A watchedJob is a job whose processes share a pipe that its wrapper does not have. The pipe ends
// when the last of them has died.
type watchedJob struct {
	*launched
	lifeline int
}

func (s *site) startWatched(script string, flags ...string) watchedJob {
	path := s.TempDir() + "/lifeline"
	must(s, unix.Mkfifo(path, 0o600))
	lifeline, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(s, err)
	s.Cleanup(func() { _ = unix.Close(lifeline) })
	job := watchedJob{s.startScript("exec 9>"+path+"; "+script, flags...).expect("ready"), lifeline}
	equal(s, "the job is alive", job.alive(), true)
	return job
}

func (j watchedJob) alive() bool {
	_, err := unix.Read(j.lifeline, make([]byte, 1))
	return errors.Is(err, unix.EAGAIN)
}

// succeed takes the lock as soon as Redis allows, and fails if anything of job is alive then.
func (s *site) succeed(job watchedJob) {
	s.Helper()
	_, _, err := s.locks.Lock(s.Context(), "job", reentrant.MaxWait(redistest.Patience))
	must(s, err)
	equal(s, "the job is alive beside the next holder", job.alive(), false)
}

func realSite(tb testing.TB) *site { return siteAt(tb, redistest.Start(tb).Addr) }

func TestAJobThatIsCutOffIsDeadFirst(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	proxy := faultproxy.Start(t, s.addr)
	job := s.startWatched(stubborn, shortLease, "--grace=1500ms", "--redis=redis://"+proxy.Addr)
	proxy.BlackHole()
	s.succeed(job)
	equal(t, "output", job.finish(exitLost, "the lease ran out"), "asked\n")
}

func TestAJobThatReachesMaxHoldIsDeadFirst(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	job := s.startWatched(stubborn, "--max-hold=2s", "--grace=1500ms")
	s.succeed(job)
	equal(t, "output", job.finish(exitLost, "MaxHold was reached"), "asked\n")
}

func TestAJobWhoseWrapperIsStoppedIsDeadFirst(t *testing.T) {
	requireLinux(t)
	t.Parallel()
	for name, c := range map[string]struct{ script, flag string }{
		"at the lease's end":      {stubborn, shortLease},
		"at --max-hold":           {stubborn, "--max-hold=2s"},
		"without its environment": {`exec env -i sh -c '` + stubborn + `'`, shortLease},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := realSite(t)
			job := s.startWatched(c.script, c.flag, "--grace=1s")
			job.signal(syscall.SIGSTOP)
			s.succeed(job)
			equal(t, "output", job.signal(syscall.SIGCONT).finish(exitLost), "asked\n")
		})
	}
}

func TestAJobWhoseWrapperIsStoppedInTheGraceIsDeadFirst(t *testing.T) {
	requireLinux(t)
	t.Parallel()
	s := realSite(t)
	job := s.startWatched(stubborn, "--max-hold=2s", "--grace=1500ms")
	job.expect("asked").signal(syscall.SIGSTOP)
	s.succeed(job)
	job.signal(syscall.SIGCONT).finish(exitLost)
}

func TestAWorkerThatATrapLeavesIsDeadFirst(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	job := s.startWatched(`trap "" TERM; sleep 60 & trap "exit 143" TERM; echo ready; wait`, "--grace=300ms")
	job.signal(syscall.SIGTERM)
	s.succeed(job)
	job.finish(143)
}

// awaitTTL returns once the lock's TTL satisfies reached.
func (s *site) awaitTTL(reached func(time.Duration) bool) {
	s.Helper()
	redistest.Eventually(s, "the lock has the TTL", func() bool { return reached(s.rdb.PTTL(s.Context(), "lock:job").Val()) })
}

func TestAJobOutlivesAPauseWithinItsLease(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	const lease = 4 * time.Second
	p := s.startScript("echo ready; read _; echo done", "--lease="+lease.String(), "--grace=0").expect("ready")
	// The second pause outlasts the first lease, so the guard must have heard of a renewal.
	for range 2 {
		s.awaitTTL(func(ttl time.Duration) bool { return ttl > lease+killRoom-time.Second/2 })
		s.awaitTTL(func(ttl time.Duration) bool { return ttl < lease+killRoom-time.Second/2 })
		p.signal(syscall.SIGSTOP)
		s.awaitTTL(func(ttl time.Duration) bool { return ttl < killRoom+3*time.Second/2 })
		p.signal(syscall.SIGCONT)
	}
	equal(t, "output", p.send("").finish(0), "done\n")
}

func TestTheGuardWithNoWordOfTheLease(t *testing.T) {
	requireLinux(t)
	t.Parallel()
	// start keeps the wrapper from learning the TTL. With this lease no renewal follows.
	start := func(t *testing.T, script string) watchedJob {
		s := realSite(t)
		proxy := faultproxy.Start(t, s.addr)
		held := proxy.HoldRequest("\r\ninspect\r\n")
		t.Cleanup(held.Release)
		return s.startWatched(script, "--lease=1h", "--redis=redis://"+proxy.Addr)
	}
	t.Run("leaves the job of a running wrapper alone", func(t *testing.T) {
		t.Parallel()
		equal(t, "output", start(t, "echo ready; sleep 2; echo done").finish(0), "done\n")
	})
	t.Run("ends the job of a stopped wrapper, and that is no success", func(t *testing.T) {
		t.Parallel()
		job := start(t, `trap "exit 0" TERM; sleep 60 & echo ready; wait`)
		job.signal(syscall.SIGSTOP)
		redistest.Eventually(t, "the job is dead", func() bool { return !job.alive() })
		job.signal(syscall.SIGCONT).finish(exitLost, "paused for too long")
	})
}

func TestAnInnerRunHasNoMoreGraceThanTheOuter(t *testing.T) {
	t.Parallel()
	// With its own grace, the inner run would stop its job long before the outer run's --max-hold.
	p := realSite(t).startScript(`reentrant run --grace=58s job -- sh -c 'sleep 1.5; echo done'`, "--lease=1m", "--max-hold=59s", "--grace=0")
	equal(t, "output", p.finish(0), "done\n")
}
