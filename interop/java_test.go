package interop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

// classpath has Maven fetch the libraries in java/pom.xml.
var classpath = sync.OnceValues(func() (string, error) {
	mvn := exec.CommandContext(context.Background(), "mvn", "--batch-mode", "--quiet",
		"dependency:build-classpath", "-Dmdep.outputFile=target/classpath")
	mvn.Dir = "java"
	if output, err := mvn.CombinedOutput(); err != nil {
		return "", fmt.Errorf("mvn: %w\n%s", err, output)
	}
	path, err := os.ReadFile("java/target/classpath")
	return string(path), err
})

func requireTool(t *testing.T, name string) {
	if _, err := exec.LookPath(name); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatalf("CI needs %s: %v", name, err)
		}
		t.Skipf("needs %s: %v", name, err)
	}
}

// A javaPeer is a running java/Peer.java.
type javaPeer struct {
	input  io.Writer
	output *os.File
	lines  *bufio.Reader
}

func startJava(t *testing.T, library, addr string) peer {
	requireTool(t, "java")
	requireTool(t, "mvn")
	path, err := classpath()
	must(t, err)
	// go test keeps a cached result unless a file that this process looked at has changed.
	for _, file := range []string{"java/Peer.java", "java/pom.xml"} {
		_, err := os.Stat(file)
		must(t, err)
	}

	output, written, err := os.Pipe()
	must(t, err)
	//nolint:gosec // the arguments are the test's own
	java := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-cp", path, "java/Peer.java", library, "redis://"+addr)
	java.Stdout, java.Stderr = written, t.Output()
	redistest.DieWithParent(java)
	input, err := java.StdinPipe()
	must(t, err)
	must(t, errors.Join(java.Start(), written.Close()))
	t.Cleanup(func() { _ = java.Wait() }) // the test's ctx has killed it

	p := &javaPeer{input: input, output: redistest.Closing(t, output), lines: bufio.NewReader(output)}
	must(t, p.expect("ready"))
	return p
}

func (p *javaPeer) answer() (string, error) {
	if err := p.output.SetReadDeadline(time.Now().Add(redistest.Patience)); err != nil {
		return "", err
	}
	line, _, err := p.lines.ReadLine()
	return string(line), err
}

func (p *javaPeer) expect(want string) error {
	got, err := p.answer()
	switch {
	case err != nil:
		return fmt.Errorf("the peer did not say %q: %w", want, err)
	case got == want:
		return nil
	case got == "false":
		return errRefused
	}
	return fmt.Errorf("the peer said %q", got)
}

func (p *javaPeer) ask(verb, key, want string) error {
	if _, err := fmt.Fprintln(p.input, verb, key); err != nil {
		return err
	}
	return p.expect(want)
}

func (p *javaPeer) tryLock(key string) error { return p.ask("try", key, "true") }
func (p *javaPeer) unlock(key string) error  { return p.ask("unlock", key, "true") }

func (p *javaPeer) lock(key string, whileWaiting func()) error {
	if err := p.ask("lock", key, "waiting"); err != nil {
		return err
	}
	whileWaiting()
	return p.expect("true")
}
