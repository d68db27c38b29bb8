// Package redistest starts Redis servers on loopback for tests and benchmarks.
package redistest

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// Patience bounds every wait for something that should happen. It is no speed target.
const Patience = 30 * time.Second

const localhost = "127.0.0.1"

// Binary returns the server to test against: $REDIS_SERVER, or redis-server on PATH.
func Binary() (string, error) {
	return exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
}

// Require skips a test if there is no real server, and fails it instead under CI=true.
func Require(tb testing.TB) {
	tb.Helper()
	_, err := Binary()
	need(tb, "a real server", err)
}

func need(tb testing.TB, what string, missing error) {
	tb.Helper()
	if missing == nil {
		return
	}
	if os.Getenv("CI") == "true" {
		tb.Fatalf("CI needs %s: %v", what, missing)
	}
	tb.Skipf("needs %s: %v", what, missing)
}

// A Server is one redis-server process, without persistence unless its settings ask for it.
type Server struct {
	Addr string
	Dir  string

	process *os.Process
	exited  chan struct{}
}

// Launch starts a server that keeps its files in dir. Each setting is a line of redis.conf, in
// which $PORT stands for the server's port. The caller must Kill it.
func Launch(dir string, settings ...string) (*Server, error) {
	return launchOn(localhost, dir, settings)
}

func launchOn(host, dir string, settings []string) (*Server, error) {
	var err error
	for range 10 { // another process may take the port first
		// Below the ephemeral range, and so is the cluster bus at 10000 above it.
		port := strconv.Itoa(10000 + rand.IntN(10000)) //nolint:gosec // not a secret
		s := &Server{Addr: net.JoinHostPort(host, port), Dir: dir}
		lines := append([]string{"bind " + host, "port $PORT", `save ""`, "repl-diskless-sync-delay 0"}, settings...)
		text := strings.ReplaceAll(strings.Join(lines, "\n")+"\n", "$PORT", port)
		if err = os.WriteFile(filepath.Join(dir, "redis.conf"), []byte(text), 0o600); err != nil {
			return nil, err
		}
		if err = s.Restart(); err == nil {
			return s, nil
		}
		if !strings.Contains(err.Error(), "already in use") {
			break
		}
	}
	return nil, err
}

// Start is Launch for a test, which it skips or fails as Require does.
func Start(tb testing.TB, settings ...string) *Server {
	tb.Helper()
	return startOn(tb, localhost, settings)
}

func startOn(tb testing.TB, host string, settings []string) *Server {
	tb.Helper()
	Require(tb)
	s, err := launchOn(host, tb.TempDir(), settings)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(s.Kill)
	return s
}

// Restart kills the server if it runs, and starts it on the same port with its configuration file.
func (s *Server) Restart() error {
	s.Kill()
	binary, err := Binary()
	if err != nil {
		return err
	}
	config := filepath.Join(s.Dir, "redis.conf")
	text, err := os.ReadFile(config) //nolint:gosec // our own file
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(context.Background(), binary, config) //nolint:gosec // chosen by whoever runs the tests
	if strings.Contains(string(text), "sentinel monitor") {
		cmd.Args = append(cmd.Args, "--sentinel")
	}
	cmd.Dir = s.Dir
	DieWithParent(cmd)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}

	ready, exited := make(chan error, 1), make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		ready <- awaitReady(output)
		_, _ = io.Copy(io.Discard, output)
		_ = cmd.Wait()
	}()
	return <-ready
}

func awaitReady(output io.Reader) error {
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if line := lines.Text(); strings.Contains(line, "Ready to accept") || strings.Contains(line, "Sentinel ID is") {
			return nil
		}
		log.WriteString(lines.Text() + "\n")
	}
	return errors.New("the server did not start:\n" + log.String())
}

// Kill ends the server at once, as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
	}
}

// Host returns the server's IP address.
func (s *Server) Host() string {
	host, _, _ := net.SplitHostPort(s.Addr)
	return host
}

// Signal sends a signal to the server's process.
func (s *Server) Signal(sig os.Signal) error { return s.process.Signal(sig) }

// Client returns a client of the server that is closed with the test.
func (s *Server) Client(tb testing.TB) *redis.Client { return Client(tb, s.Addr) }

// Client returns a client of addr that is closed with the test.
func Client(tb testing.TB, addr string) *redis.Client {
	return Closing(tb, redis.NewClient(&redis.Options{Addr: addr}))
}

// Closing closes c when the test ends.
func Closing[C io.Closer](tb testing.TB, c C) C {
	tb.Cleanup(func() { _ = c.Close() })
	return c
}

// Mini starts a miniredis whose TTLs run, and returns its address.
func Mini(tb testing.TB) string {
	tb.Helper()
	m := miniredis.RunT(tb)
	m.ClockTTL(true)
	return m.Addr()
}

// Describe names the server behind rdb and its version.
func Describe(rdb redis.Cmdable) string {
	info, _ := rdb.Info(context.Background(), "server").Result()
	for _, product := range []string{"valkey", "redis"} {
		if _, rest, ok := strings.Cut(info, product+"_version:"); ok {
			return fmt.Sprintf("%s-server %s", product, strings.Fields(rest)[0])
		}
	}
	return "miniredis"
}

// Eventually polls for a state that announces itself in no other way, and fails the test if it does
// not come.
func Eventually(tb testing.TB, what string, reached func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(Patience); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting until %s", what)
		}
	}
}
