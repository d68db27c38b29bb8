//go:build linux || darwin

package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A site is a server, a client of it, and an environment in which the command uses it.
type site struct {
	testing.TB
	addr    string // if there is only one
	rdb     redis.UniversalClient
	locks   *reentrant.Client
	program string
	env     []string
}

func newSite(tb testing.TB, url string, rdb redis.UniversalClient) *site {
	s := &site{TB: tb, rdb: rdb}
	s.locks, s.program = s.client(), s.link("reentrant")
	s.env = []string{
		"REDIS_URL=" + url,
		"PATH=" + filepath.Dir(s.program) + ":" + os.Getenv("PATH"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
		"GOCOVERDIR=" + tb.TempDir(),
	}
	return s
}

// link returns a path at which the test binary acts as the program of that name.
func (s *site) link(name string) string {
	self, err := os.Executable()
	must(s, err)
	path := filepath.Join(s.TempDir(), name)
	must(s, os.Symlink(self, path))
	return path
}

func miniSite(tb testing.TB) *site { return siteAt(tb, redistest.Mini(tb)) }

func siteAt(tb testing.TB, addr string) *site {
	s := newSite(tb, "redis://"+addr, redistest.Client(tb, addr))
	s.addr = addr
	return s
}

func (s *site) client(opts ...reentrant.Option) *reentrant.Client {
	locks, err := reentrant.New(s.rdb, append(opts, reentrant.WithLease(time.Hour))...)
	must(s, err)
	return redistest.Closing(s, locks)
}

func (s *site) hold(name string, owner reentrant.Owner, opts ...reentrant.LockOption) *reentrant.Hold {
	s.Helper()
	_, h, err := s.locks.TryLock(reentrant.WithOwner(s.Context(), owner), name, opts...)
	must(s, err)
	return h
}

// queue puts owner in name's line until the test ends.
func (s *site) queue(name string, owner reentrant.Owner, opts ...reentrant.LockOption) {
	before := len(s.state(name).Waiters)
	done := make(chan struct{})
	s.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		_, _, _ = s.locks.Lock(reentrant.WithOwner(s.Context(), owner), name, opts...)
	}()
	s.awaitWaiters(name, before+1)
}

func (s *site) state(name string) reentrant.State {
	s.Helper()
	state, err := s.locks.Inspect(s.Context(), name)
	must(s, err)
	return state
}

func (s *site) awaitWaiters(name string, n int) {
	s.Helper()
	redistest.Eventually(s, "the line has its length", func() bool { return len(s.state(name).Waiters) == n })
}

func (s *site) expectMode(name string, want reentrant.Mode) {
	s.Helper()
	equal(s, "the mode of "+name, s.state(name).Mode, want)
}

// command returns a process that leads a session of its own, away from the developer's terminal.
func (s *site) command(program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.Context()), 2*redistest.Patience)
	s.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...) //nolint:gosec // the test's own commands
	cmd.Env, cmd.Dir = s.env, s.TempDir()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// A launched is a running process and its standard streams.
type launched struct {
	testing.TB
	cmd        *exec.Cmd
	stdin      *os.File
	stdout     *bufio.Reader
	stderrFile string
}

func (s *site) start(args ...string) *launched { return s.launch(s.command(s.program, args...)) }

// startScript runs a shell script under the lock "job".
func (s *site) startScript(script string, flags ...string) *launched {
	return s.start(append(append([]string{"run"}, flags...), "job", "--", "sh", "-c", script)...)
}

func (s *site) launch(cmd *exec.Cmd) *launched {
	s.Helper()
	itsStdin, stdin, err := os.Pipe()
	must(s, err)
	stdout, itsStdout, err := os.Pipe()
	must(s, err)
	stderr, err := os.CreateTemp(s.TempDir(), "stderr")
	must(s, err)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = itsStdin, itsStdout, stderr
	must(s, cmd.Start())
	for _, f := range []*os.File{itsStdin, itsStdout, stderr} {
		must(s, f.Close())
	}
	must(s, redistest.Closing(s, stdout).SetReadDeadline(time.Now().Add(redistest.Patience)))
	s.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait()
		}
	})
	return &launched{s, cmd, redistest.Closing(s, stdin), bufio.NewReader(stdout), stderr.Name()}
}

func (p *launched) line() string {
	p.Helper()
	line, err := p.stdout.ReadString('\n')
	if err != nil {
		p.Fatalf("reading a line: %v; standard error: %s", err, p.stderr())
	}
	return strings.TrimSuffix(line, "\n")
}

func (p *launched) expect(line string) *launched {
	p.Helper()
	equal(p, "the next line", p.line(), line)
	return p
}

func (p *launched) send(line string) *launched {
	p.Helper()
	_, err := p.stdin.WriteString(line + "\n")
	must(p, err)
	return p
}

func (p *launched) signal(sig os.Signal) *launched {
	p.Helper()
	must(p, p.cmd.Process.Signal(sig))
	return p
}

func (p *launched) stderr() string {
	text, err := os.ReadFile(p.stderrFile) //nolint:gosec // the test's own file
	must(p, err)
	return string(text)
}

func (p *launched) awaitStderr(text string) {
	p.Helper()
	redistest.Eventually(p, "standard error has "+text, func() bool { return strings.Contains(p.stderr(), text) })
}

// killed is the exit code of a process that died of a signal.
const killed = -1

// finish returns the rest of the output. That ends only when every process that inherited it has
// ended, so it also proves that none of them was left behind.
func (p *launched) finish(code int, inStderr ...string) string {
	p.Helper()
	rest, err := io.ReadAll(p.stdout)
	if err != nil {
		p.Fatalf("a process is still running: %v; output: %q; standard error: %s", err, rest, p.stderr())
	}
	_ = p.cmd.Wait()
	if got := p.cmd.ProcessState.ExitCode(); got != code {
		p.Fatalf("%q exited with %d, want %d; standard error: %s", p.cmd.Args[1:], got, code, p.stderr())
	}
	for _, want := range inStderr {
		contains(p, p.stderr(), want)
	}
	return string(rest)
}

func (p *launched) diedOf() syscall.Signal {
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus).Signal()
}

func contains(tb testing.TB, text, want string) {
	tb.Helper()
	if !strings.Contains(text, want) {
		tb.Fatalf("%q does not contain %q", text, want)
	}
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
