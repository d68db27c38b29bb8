//go:build linux || darwin

package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestBusyExitAndQuiet(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	s.hold("job", "other")
	s.startScript("true", "--wait=0", "--busy-exit=9").finish(9, "lock is busy")
	p := s.startScript("true", "--wait=0", "--quiet")
	equal(t, "all output", p.finish(exitBusy)+p.stderr(), "")
	s.start("run", "--busy-exit=0", "--quiet", "free", "--", "sh", "-c", "exit 75").finish(75)
}

func TestTheManualsCrontabLineMailsNothingUnlessRedisFails(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/command.md")
	must(t, err)
	line := regexp.MustCompile(`(?m)^0 3 \* \* \* reentrant (run .* --) `).FindSubmatch(manual)
	if line == nil {
		t.Fatal("the manual has no crontab line")
	}
	server := redistest.Start(t, "maxmemory 64mb", "maxmemory-policy volatile-lru")
	s, args := siteAt(t, server.Addr), append(strings.Fields(string(line[1])), "echo", "ran")
	for _, want := range []string{"ran\n", ""} {
		p := s.start(args...)
		equal(t, "all output", p.finish(0)+p.stderr(), want)
	}
	s.startScript("true", "--verbose").finish(0, "reentrant: Redis may evict locks", "policy=volatile-lru")
	server.Kill()
	s.start(args...).finish(exitUnavailable, "connection refused")
}

// recoveringSite has a server that has come back from a snapshot, and so may have forgotten locks.
func recoveringSite(t *testing.T) *site {
	server := redistest.Start(t)
	s := siteAt(t, server.Addr)
	s.startScript("true").finish(0)
	must(t, s.rdb.Save(t.Context()).Err())
	must(t, server.Restart())
	return s
}

func TestARecoveryIsSaidOnce(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]struct {
		code, lines int
		output      string
	}{
		"--wait=0 --busy-exit=0 --quiet": {exitUnavailable, 1, ""},
		"--wait=1s":                      {exitUnavailable, 1, ""},
		"--recovery=4s":                  {0, 1, "ran\n"},
		"--recovery=4s --wait=1m":        {0, 1, "ran\n"},
		"--recovery=0 --wait=0":          {0, 0, "ran\n"},
	} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			p := recoveringSite(t).startScript("echo ran", strings.Fields(flags)...)
			equal(t, "output", p.finish(want.code), want.output)
			equal(t, "lines in "+p.stderr(), strings.Count(p.stderr(), "\n"), want.lines)
			equal(t, "recoveries in "+p.stderr(), strings.Count(p.stderr(), "may have forgotten locks"), want.lines)
		})
	}
}

func TestAJobGoesOnThroughARestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := siteAt(t, server.Addr)
	p := s.startScript("echo ready; read _", "--wait=0").expect("ready")
	must(t, server.Restart())
	redistest.Eventually(t, "the lock is back", func() bool { return s.rdb.Exists(t.Context(), "lock:job").Val() == 1 })
	p.send("").finish(0, "may have forgotten locks")
	equal(t, "lines in "+p.stderr(), strings.Count(p.stderr(), "\n"), 1)
}

func TestAnExplicitWaitCoversARedisThatIsNotUp(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := siteAt(t, server.Addr)
	server.Kill()
	patient, signalled := s.startScript("echo ran", "--wait=1h"), s.startScript("echo ran", "--wait=1h")
	s.startScript("echo ran").finish(exitUnavailable, "connection refused")
	// By the time that this one gives up, the others have failed at least once.
	s.startScript("echo ran", "--wait=2s", "--busy-exit=0").finish(exitUnavailable, "connection refused")
	equal(t, "output", signalled.signal(syscall.SIGTERM).finish(exitSignalBase+int(syscall.SIGTERM)), "")
	must(t, server.Restart())
	equal(t, "all output", patient.finish(0)+patient.stderr(), "ran\n")
}

func TestAnExplicitWaitCoversAProxyThatHangsUp(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	proxy := faultproxy.Start(t, s.addr)
	proxy.Refuse()
	patient := s.startScript("echo ran", "--wait=1h", "--redis=redis://"+proxy.Addr)
	s.startScript("echo ran", "--wait=3s", "--redis=redis://"+proxy.Addr).finish(exitUnavailable)
	proxy.Heal()
	equal(t, "output", patient.finish(0), "ran\n")
}

func TestAnExplicitWaitCoversAClusterThatIsNotFormed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "cluster-enabled yes")
	s := newSite(t, "redis://"+server.Addr+"?addr="+server.Addr, server.Client(t))
	patient := s.startScript("echo ran", "--wait=1h")
	s.startScript("echo ran", "--wait=2s").finish(exitUnavailable)
	must(t, s.rdb.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	equal(t, "output", patient.finish(0), "ran\n")
	s.start("list", "--redis=redis://"+server.Addr).finish(0) // one node with all slots needs no addr=
}

func TestAnExplicitWaitDoesNotCoverARefusal(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	s.startScript("true", "--wait=1h", "--redis=redis://nobody:x@"+s.addr).finish(exitUnavailable, "WRONGPASS")
}

func TestHelpListsTheExitCodes(t *testing.T) {
	s := miniSite(t)
	for _, args := range [][]string{{"--help"}, {"run", "--help"}} {
		help := s.start(args...).finish(0)
		for _, code := range []int{exitFailure, exitUsage, exitUnavailable, exitDeadlock, exitLost, exitBusy, exitCannotRun, exitNotFound, exitSignalBase} {
			contains(t, help, fmt.Sprintf("\n  %d ", code))
		}
	}
}

func TestCompletion(t *testing.T) {
	s := miniSite(t)
	for line, want := range map[string]string{"reentrant st": "status\n", "reentrant run --busy": "--busy-exit\n"} {
		s.env = append(s.env, "COMP_LINE="+line)
		equal(t, line, s.start().finish(0), want)
	}
	s.env = append(s.env, "COMP_LINE=make te")
	equal(t, "inside another program's completion", s.startScript("echo ran").finish(0), "ran\n")
}
