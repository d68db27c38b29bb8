//go:build linux || darwin

package main

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
)

// shortLease has a loss noticed within a second, and still survives a busy machine.
const shortLease = "--lease=3s"

// idle ends a script that waits for signals. A shell runs its traps between commands.
const idle = "echo ready; for i in $(seq 1200); do sleep 0.05; done"

func TestSignalsReachTheJob(t *testing.T) {
	// Under nohup the wrapper would inherit an ignored SIGHUP. A signal that is caught here is not inherited.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)
	s := miniSite(t)
	p := s.startScript(`for s in HUP INT QUIT TERM USR1 USR2 ALRM; do trap "echo $s" $s; done; ` + idle).expect("ready")
	for name, sig := range map[string]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM,
		"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "ALRM": syscall.SIGALRM,
	} {
		p.signal(sig).expect(name)
		s.expectMode("job", reentrant.ModeExclusive)
	}
}

func TestAKilledJobsChildrenEndBeforeTheRelease(t *testing.T) {
	s := miniSite(t)
	p := s.startScript(`sh -c 'trap "echo cleaning; read _; exit" TERM; `+idle+`'; true`, "--grace=1h").expect("ready")
	p.signal(syscall.SIGTERM).expect("cleaning")
	s.expectMode("job", reentrant.ModeExclusive)
	p.send("").finish(exitSignalBase + int(syscall.SIGTERM))
	s.expectMode("job", reentrant.ModeFree)
}

func TestAnInterruptedJobEndsTheWrapperTheSameWay(t *testing.T) {
	s := miniSite(t)
	p := s.startScript("echo ready; exec sleep 60").expect("ready")
	p.signal(syscall.SIGINT).finish(killed)
	equal(t, "signal", p.diedOf(), syscall.SIGINT)
	s.expectMode("job", reentrant.ModeFree)
}

func TestNohupReachesTheJob(t *testing.T) {
	s := miniSite(t)
	p := s.launch(s.command("nohup", s.program, "run", "job", "--", "sh", "-c", "kill -HUP $$ $PPID; echo alive"))
	equal(t, "output", p.finish(0), "alive\n")
}

func TestASignalledWaiterLeavesTheLine(t *testing.T) {
	s := miniSite(t)
	s.hold("job", "other")
	p := s.startScript("echo ran")
	s.awaitWaiters("job", 1)
	equal(t, "output", p.signal(syscall.SIGTERM).finish(exitSignalBase+int(syscall.SIGTERM)), "")
	equal(t, "waiters", len(s.state("job").Waiters), 0)
}

func TestLossAsksTheJobAndItsChildrenToStop(t *testing.T) {
	s := miniSite(t)
	child := `sh -c 'trap "echo child; exit" TERM; ` + idle + `'`
	p := s.startScript(`trap "wait; echo job; exit 0" TERM; `+child+` & wait`, shortLease, "--grace=1h").expect("ready")
	must(t, s.locks.ForceUnlock(t.Context(), "job"))
	equal(t, "output", p.finish(exitLost, "no longer in Redis"), "child\njob\n")
}

func TestLossKillsWhatOutstaysTheGrace(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"the job":                 `trap "" TERM; echo ready; exec sleep 60`,
		"a child of a job gone":   `(trap "" TERM; echo ready; exec sleep 60) & wait`,
		"a child born afterwards": `trap "" TERM; echo ready; for i in $(seq 1200); do sleep 60 & sleep 0.05; done`,
	} {
		t.Run(name, func(t *testing.T) {
			s := miniSite(t)
			p := s.startScript(script, shortLease, "--grace=100ms").expect("ready")
			must(t, s.locks.ForceUnlock(t.Context(), "job"))
			p.finish(exitLost)
		})
	}
}

func TestLossWithoutGraceKillsAtOnce(t *testing.T) {
	t.Parallel()
	s := miniSite(t)
	p := s.startScript(`trap "echo asked" TERM; echo ready; read _`, "--max-hold=2s", "--grace=0").expect("ready")
	equal(t, "output", p.finish(exitLost, "MaxHold was reached"), "")
}

func TestAnOutageStopsTheJob(t *testing.T) {
	t.Parallel()
	s := miniSite(t)
	proxy := faultproxy.Start(t, s.addr)
	p := s.startScript("echo ready; sleep 60; true", shortLease, "--redis=redis://"+proxy.Addr).expect("ready")
	proxy.BlackHole()
	p.finish(exitLost, "the lease ran out")
}

func TestALossThatOnlyTheReleaseFindsIsReported(t *testing.T) {
	s := miniSite(t)
	proxy := faultproxy.Start(t, s.addr)
	p := s.startScript("echo ready; read _", "--redis=redis://"+proxy.Addr).expect("ready")
	release := proxy.HoldRequest("\r\nrelease\r\n")
	p.send("")
	<-release.Sprung
	must(t, s.rdb.Del(t.Context(), "lock:job").Err())
	release.Release()
	p.finish(exitLost)
}

func TestLossStopsADaemonizedChild(t *testing.T) {
	requireLinux(t)
	s := miniSite(t)
	p := s.startScript(`(setsid sleep 60 &); echo ready; read _`, shortLease).expect("ready")
	must(t, s.locks.ForceUnlock(t.Context(), "job"))
	p.finish(exitLost)
}

func TestTheJobAndItsChildrenDieWithTheWrapper(t *testing.T) {
	requireLinux(t)
	for _, script := range []string{
		`trap "" TERM; echo ready; exec sleep 60`,
		`(setsid sleep 60 &); sh -c 'echo ready; exec sleep 60'; true`,
	} {
		miniSite(t).startScript(script).expect("ready").signal(syscall.SIGKILL).finish(killed)
	}
}

func requireLinux(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can do this")
	}
}
