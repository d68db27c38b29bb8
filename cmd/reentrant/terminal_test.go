//go:build linux || darwin

package main

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/creack/pty"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

const (
	ctrlC  = "\x03"
	ctrlZ  = "\x1a"
	prompt = "prompt>"
)

// A terminal has an interactive shell on it. It does not echo, so all that it shows is output.
type terminal struct {
	testing.TB
	keyboard *os.File

	mu     sync.Mutex // guards unread
	unread string
}

func (s *site) openTerminal() *terminal {
	if _, err := exec.LookPath("bash"); err != nil {
		s.Skip(err)
	}
	shell := s.command("bash", "--norc", "--noediting", "-i")
	shell.Env = append(shell.Env, "PS1="+prompt, "HISTFILE=", "LC_ALL=C")
	keyboard, err := pty.Start(shell)
	must(s, err)
	term := &terminal{TB: s, keyboard: keyboard}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = io.Copy(term, keyboard)
	}()
	s.Cleanup(func() {
		_ = shell.Process.Kill() // the kernel then hangs up on its jobs
		_ = shell.Wait()
		_ = keyboard.Close()
		<-done
		if s.Failed() {
			s.Logf("left on the screen: %q", term.unread)
		}
	})
	return term.await(prompt).enter("stty -echo").await(prompt)
}

func (t *terminal) Write(output []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unread += string(output)
	return len(output), nil
}

func (t *terminal) press(keys string) *terminal {
	t.Helper()
	_, err := t.keyboard.WriteString(keys)
	must(t, err)
	return t
}

func (t *terminal) enter(line string) *terminal { return t.press(line + "\n") }

// readUntil returns the output before text.
func (t *terminal) readUntil(text string) (before string) {
	t.Helper()
	redistest.Eventually(t, "the terminal shows "+text, func() (found bool) {
		t.mu.Lock()
		defer t.mu.Unlock()
		var after string
		if before, after, found = strings.Cut(t.unread, text); found {
			t.unread = after
		}
		return found
	})
	return before
}

func (t *terminal) await(text string) *terminal {
	t.Helper()
	t.readUntil(text)
	return t
}

func (t *terminal) expectExit(code int64) {
	t.Helper()
	t.await(prompt).enter(`echo "code=$?."`).await("code=")
	equal(t, "exit code", t.readUntil("."), decimal(code))
}

// reader is a job that waits for a line. What it prints differs from its text, which the shell
// shows when it stops and resumes it.
const reader = `sh -c 'echo ready$((1)); read line; echo "got $line"'`

func TestTheJobAndItsPipelineReadTheTerminal(t *testing.T) {
	term := miniSite(t).openTerminal()
	term.enter("reentrant run job -- " + reader).await("ready1").enter("this").await("got this").expectExit(0)
	term.enter(`reentrant run job -- yes | { read _; echo paging; read key </dev/tty; echo "got $key"; }`)
	term.await("paging").enter("q").await("got q")
}

func TestAWaiterOnATerminalSaysWhoHasTheLock(t *testing.T) {
	s := miniSite(t)
	s.hold("job", "deploy\x1b[2J")
	term := s.openTerminal().enter("reentrant run job -- true")
	term.await(`reentrant: waiting for job, which is held by "deploy\x1b[2J"`)
	s.awaitWaiters("job", 1)
	term.press(ctrlC).expectExit(130)
	equal(t, "waiters", len(s.state("job").Waiters), 0)
}

func TestCtrlCIsNotSentTwice(t *testing.T) {
	requireLinux(t)
	// The terminal cannot reach a job in another session, so any SIGINT that it gets is a second one.
	// The subshell stays behind to hear the key, and then uses a signal that is relayed as a marker.
	term := miniSite(t).openTerminal().enter(`reentrant run job -- sh -c '
		exec 3<&0; mkfifo hear
		env --default-signal=INT sh -c "trap \"kill -TERM $PPID; exit\" INT; : >hear; read _ <&3" &
		exec setsid sh -c "trap \"echo second\" INT; trap \"echo marker; exit\" TERM; : <hear; echo ready; while sleep 0.05; do :; done"'`)
	term.await("ready").press(ctrlC)
	equal(t, "a second SIGINT", strings.Contains(term.readUntil("marker"), "second"), false)
}

func TestCtrlCEndsTheCallingScript(t *testing.T) {
	s := miniSite(t)
	term := s.openTerminal().enter(`bash -c 'reentrant run job -- sh -c "echo ready; exec sleep 60"; exit 7'`)
	term.await("ready").press(ctrlC).expectExit(130)
	s.expectMode("job", reentrant.ModeFree)
}

func TestCtrlZSuspendsAndFgResumes(t *testing.T) {
	s := miniSite(t)
	term := s.openTerminal().enter("reentrant run --lease=1h job -- reentrant run job -- " + reader).await("ready1")
	term.press(ctrlZ).await("Stopped").await(prompt)
	s.expectMode("job", reentrant.ModeExclusive)
	term.enter("fg").enter("this").await("got this").expectExit(0)
	s.expectMode("job", reentrant.ModeFree)
}

func TestAJobSuspendedPastItsLeaseIsStoppedOnResuming(t *testing.T) {
	t.Parallel()
	s := realSite(t) // on miniredis, a key can expire in the middle of a script
	term := s.openTerminal().enter("reentrant run " + shortLease + " --grace=0 job -- " + reader).await("ready1")
	term.press(ctrlZ).await("Stopped").await(prompt)
	redistest.Eventually(t, "the lease ends", func() bool { return s.state("job").Mode == reentrant.ModeFree })
	term.enter("fg").expectExit(exitLost)
}

func TestAJobThatIgnoresCtrlZStaysRenewed(t *testing.T) {
	t.Parallel()
	s := miniSite(t)
	term := s.openTerminal().enter("reentrant run " + shortLease + ` job -- sh -c 'trap "" TSTP; echo ready; read _'`)
	term.await("ready").press(ctrlZ)
	for range 2 {
		left := s.state("job").TTL
		redistest.Eventually(t, "the lease is renewed", func() bool {
			before := left
			left = s.state("job").TTL
			return left > before+time.Second/2
		})
	}
	term.enter("").expectExit(0)
}
