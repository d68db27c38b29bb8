//go:build linux || darwin

package main

import (
	"strings"
	"testing"

	"github.com/reentrant/reentrant"
)

func TestTheLabelIsTheProgramsBaseNameUnlessGiven(t *testing.T) {
	s := miniSite(t)
	for flag, want := range map[string]string{"--quiet": "sh", "--label=a b\xff": "a b\xff", "--label=": ""} {
		p := s.start("run", flag, "job", "--", "/bin/sh", "-c", "echo ready; read _", "secret").expect("ready")
		equal(t, "the label with "+flag, s.state("job").Holders[0].Label, want)
		p.send("").finish(0)
	}
	s.startScript("true", "--label="+strings.Repeat("x", longestLabel+1)).finish(exitUsage, "256")
}

func TestAWaiterSaysOnceWhoHasTheLock(t *testing.T) {
	t.Parallel()
	s := realSite(t)
	hold := s.hold("job", "web1", reentrant.Label("deploy\x1b[2J"))
	quiet := s.startScript("true", "--quiet")
	s.awaitWaiters("job", 1)
	const message = `reentrant: waiting for job, which is held by web1 ("deploy\x1b[2J")` + "\n"
	loud := s.startScript("true")
	loud.awaitStderr(message)
	s.startScript("true", "--wait=1500ms").finish(exitBusy) // time enough for the others to say more
	must(t, hold.Unlock())
	equal(t, "all output", loud.finish(0)+loud.stderr(), message)
	equal(t, "all output with --quiet", quiet.finish(0)+quiet.stderr(), "")
}

func TestAJobThatOutlastsItsLeaseCausesNoWarning(t *testing.T) {
	t.Parallel()
	p := realSite(t).startScript("sleep 3", "--lease=1s", "--verbose")
	p.finish(0)
	equal(t, "a forgotten lock in "+p.stderr(), strings.Contains(p.stderr(), "still held"), false)
}
