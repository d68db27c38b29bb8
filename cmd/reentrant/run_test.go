//go:build linux || darwin

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestRunHoldsTheLockAndPassesEverythingThrough(t *testing.T) {
	s := miniSite(t)
	p := s.startScript(`echo $REENTRANT_FENCE; read line; echo "out $line"; echo err >&2; exit 42`, "--replicas=0")
	fence := p.line()
	state := s.state("job")
	equal(t, "mode", state.Mode, reentrant.ModeExclusive)
	equal(t, "fence", fence, decimal(state.Fence))
	equal(t, "output", p.send("in").finish(42), "out in\n")
	equal(t, "standard error", p.stderr(), "err\n")
	s.expectMode("job", reentrant.ModeFree)
}

func TestRunLeavesNamesAndArgumentsAsTheyAre(t *testing.T) {
	s := miniSite(t)
	args := []string{"", "a b", "a,b", "$HOME", "*", "--", "--help", "--wait", "-x", "\xff\xfe", "${x}"}
	out := s.start(append([]string{"run", "job", "--", "printf", "%s|"}, args...)...).finish(0)
	equal(t, "arguments", out, strings.Join(args, "|")+"|")

	for _, name := range []string{"\xff\n", "-x"} {
		s.hold(name, "other")
		s.start("run", "--wait=0", "--", name, "--", "true").finish(exitBusy)
	}
}

func TestRunWaitsItsTurn(t *testing.T) {
	s := miniSite(t)
	first := s.hold("job", "other")
	p := s.startScript("echo ran")
	s.awaitWaiters("job", 1)
	must(t, first.Unlock())
	equal(t, "output", p.finish(0), "ran\n")
}

func TestRunGivesUpWhenBusy(t *testing.T) {
	t.Parallel()
	s := miniSite(t)
	s.hold("job", "other")
	equal(t, "output", s.start("run", "job", "--wait", "0", "--", "echo").finish(exitBusy, `lock "job": lock is busy`), "")

	p := s.startScript("echo ran", "--wait=1900ms", "--replicas=0")
	equal(t, "output", p.finish(exitBusy), "")
	equal(t, "standard error, away from a terminal", regexp.MustCompile(`[\d.]+m?s\n$`).ReplaceAllString(p.stderr(), "AGE"),
		"reentrant: waiting for job, which is held by other\n"+`reentrant: lock "job": lock is busy; held by "other" for AGE`)
}

func TestRunTakesTheLockAsAsked(t *testing.T) {
	for flag, want := range map[string]func(reentrant.State) bool{
		"--shared":   func(s reentrant.State) bool { return s.Mode == reentrant.ModeShared },
		"--limit=3":  func(s reentrant.State) bool { return s.Mode == reentrant.ModeLimited && s.Limit == 3 },
		"--lease=2h": func(s reentrant.State) bool { return s.TTL > time.Hour },
	} {
		t.Run(flag, func(t *testing.T) {
			s := miniSite(t)
			s.startScript("echo ready; read _", flag).expect("ready")
			if state := s.state("job"); !want(state) {
				t.Fatalf("the lock is %+v", state)
			}
		})
	}
}

func TestRunWithMinHoldRunsOnce(t *testing.T) {
	s := miniSite(t)
	flags := []string{"--wait=0", "--min-hold=1h"}
	equal(t, "first", s.startScript("echo ran", flags...).finish(0), "ran\n")
	equal(t, "second", s.startScript("echo ran", flags...).finish(exitBusy), "")
}

func TestRunUsesThePrefix(t *testing.T) {
	for _, prefix := range []string{"", "app/"} {
		s := miniSite(t)
		s.startScript("echo ready; read _", "--prefix", prefix).expect("ready")
		equal(t, "type of the key", s.rdb.Type(t.Context(), prefix+"job").Val(), "hash")
	}
}

func TestRunReportsACommandThatCannotStart(t *testing.T) {
	s := miniSite(t)
	file := func(text string, mode os.FileMode) string {
		path := filepath.Join(t.TempDir(), "job")
		must(t, os.WriteFile(path, []byte(text), mode))
		return path
	}
	s.hold("taken", "other") // these must fail without waiting
	s.start("run", "taken", "--", "no-such-command").finish(exitNotFound, "no-such-command")
	s.start("run", "taken", "--", "./no-such-file").finish(exitNotFound, "no-such-file")
	s.start("run", "taken", "--", file("#!/bin/sh\n", 0o600)).finish(exitCannotRun, "permission denied")
	s.start("run", "taken", "--", t.TempDir()).finish(exitCannotRun, "directory")

	s.start("run", "job", "--", file("\x00\x01", 0o700)).finish(exitCannotRun, "exec format error")
	s.expectMode("job", reentrant.ModeFree)
}

func TestRunKeepsTheExitCodeWhenTheReleaseFails(t *testing.T) {
	t.Parallel()
	s := miniSite(t)
	proxy := faultproxy.Start(t, s.addr)
	p := s.startScript("echo ready; read _; exit 3", "--lease=1h", "--redis=redis://"+proxy.Addr).expect("ready")
	proxy.Refuse()
	p.send("").finish(3, "will be free when its lease ends")
}

func TestRunLeavesWhatAJobPutInTheBackground(t *testing.T) {
	s := miniSite(t)
	p := s.startScript(`exec 3<&0; (read line <&3; echo "still $line") & echo ready`).expect("ready")
	must(t, p.cmd.Wait())
	s.expectMode("job", reentrant.ModeFree)
	p.send("here").expect("still here")
}

func TestUsageErrors(t *testing.T) {
	s := miniSite(t)
	for line, want := range map[string]string{ //nolint:gosec // made-up passwords
		"":                                    "expected one of",
		"run job":                             "NAME -- COMMAND",
		"run job --":                          "NAME -- COMMAND",
		"run job true":                        "NAME -- COMMAND",
		"run -- env true":                     "NAME -- COMMAND",
		"run --wiat 0 job -- true":            "--wait",
		"run --wait 5 job -- true":            "missing unit",
		"run --wait=-1s job -- true":          "MaxWait must be at least 0s",
		"run --lease 0 job -- true":           "100ms to 24h",
		"run --max-hold 0 job -- true":        "MaxHold must be at least 100ms",
		"run --min-hold=-1s job -- true":      "MinHold must be at least 0s",
		"run --grace=-1s job -- true":         "--grace must not be negative",
		"run --limit 0 job -- true":           "at least 1",
		"run --shared --limit 2 job -- true":  "can't be used together",
		"run --busy-exit 256 job -- true":     "--busy-exit",
		"run --wait 1h --lease 0 job -- true": "100ms to 24h",
		"list --recovery=-1s":                 "the recovery must be at least 0s",
		"unlock job":                          "--force is required",
		"unlock --force=false job":            "--force is required",
		"list --replicas=-1":                  "must be at least 0",
		"list --redis=":                       "no server",
		"list --redis=localhost:6379":         "redis://",
		"redis://me:secret@host list":         "redis://***@host",
		"status " + strings.Repeat("n", 4097): "1 to 4096 bytes",
	} {
		s.start(strings.Fields(line)...).finish(exitUsage, want)
	}
	s.start("run", "", "--", "true").finish(exitUsage, "1 to 4096 bytes")
	equal(t, "keys in Redis", s.rdb.DBSize(t.Context()).Val(), 0)
}

func TestHelpNeedsNoServerAndShowsNoPassword(t *testing.T) {
	s := miniSite(t)
	s.env = append(s.env, "REDIS_URL=redis://me:secret@"+s.addr+"/x")
	help := s.start("run", "--help").finish(0)
	contains(t, help, "--min-hold")
	equal(t, "the password is shown", strings.Contains(help, "secret"), false)
}

func TestEveryCommandReportsAnOutage(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, redistest.Mini(t))
	s := siteAt(t, proxy.Addr)
	proxy.Refuse()
	var all []*launched
	for _, line := range []string{"run job -- echo ran", "run --wait=0 job -- echo ran", "status job", "list", "unlock --force job"} {
		all = append(all, s.start(append([]string{"--replicas=0"}, strings.Fields(line)...)...))
	}
	for _, p := range all {
		equal(t, "output", p.finish(exitUnavailable), "")
		equal(t, "lines in "+p.stderr(), strings.Count(p.stderr(), "\n"), 1)
	}
}
