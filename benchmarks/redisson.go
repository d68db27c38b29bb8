package main

import (
	"bufio"
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

// redisson is the peer for nested locks, since no Go peer nests. A jvm runs its rounds.
var redisson = contender{name: "Redisson", class: inJava}

//go:embed java/Nested.java java/pom.xml
var javaFiles embed.FS

// A jvm is a running java/Nested.java. One serves every round, so that compiled code stays compiled.
type jvm struct {
	version string
	process *exec.Cmd
	input   io.Writer
	output  *bufio.Reader
	stderr  bytes.Buffer // not to be read until the process has ended
}

func hasJava() bool {
	_, noJava := exec.LookPath("java")
	_, noMaven := exec.LookPath("mvn")
	return noJava == nil && noMaven == nil
}

// startJVM has Maven fetch Redisson, and keeps its own files in dir. The caller must stop it.
func startJVM(ctx context.Context, dir string) (*jvm, error) {
	if err := os.CopyFS(dir, javaFiles); err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, "java")
	mvn := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "dependency:build-classpath", "-Dmdep.outputFile=classpath")
	mvn.Dir = dir
	if output, err := mvn.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("mvn: %w\n%s", err, output)
	}
	classpath, err := os.ReadFile(filepath.Join(dir, "classpath")) //nolint:gosec // our own file
	if err != nil {
		return nil, err
	}

	j := &jvm{process: exec.CommandContext(ctx, "java", "-cp", string(classpath), "Nested.java")} //nolint:gosec // from Maven
	j.process.Dir, j.process.Stderr = dir, &j.stderr
	redistest.DieWithParent(j.process)
	if j.input, err = j.process.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := j.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	j.output = bufio.NewReader(output)
	if err := j.process.Start(); err != nil {
		return nil, err
	}
	if j.version, err = j.answer(0); err != nil {
		return nil, err
	}
	return j, nil
}

func (j *jvm) stop() {
	_ = j.process.Process.Kill()
	_ = j.process.Wait()
}

// answer reads a line that is due after d. If none comes it stops the process.
func (j *jvm) answer(d time.Duration) (string, error) {
	defer time.AfterFunc(d+2*redistest.Patience, func() { _ = j.process.Process.Kill() }).Stop()
	line, err := j.output.ReadString('\n')
	if err != nil {
		j.stop()
		return "", fmt.Errorf("no answer from Java: %w\n%s", err, &j.stderr)
	}
	return strings.TrimSpace(line), nil
}

// warmUp runs a workload for d, so that the JIT has compiled it. It logs the rate as it goes: if that
// is still rising at the end, d is too short.
func (j *jvm) warmUp(w workload, addr string, d time.Duration, progress *log.Logger) error {
	const step = 5 * time.Second
	for ; d > 0; d -= step {
		s, err := j.measure(w, addr, timing{length: min(d, step)})
		if err != nil {
			return err
		}
		progress.Printf("warming up %s: %s locks/s", redisson, whole(s.rate))
	}
	return nil
}

// measure runs one round. Java only records the waits, so its figures are worked out as the others are.
func (j *jvm) measure(w workload, addr string, t timing) (sample, error) {
	_, unsent := fmt.Fprintln(j.input, addr, w.depth, t.warmUp.Nanoseconds(), t.length.Nanoseconds(), strings.Join(w.names(), " "))
	line, err := j.answer(t.warmUp + t.length)
	if err := errors.Join(unsent, err); err != nil {
		return sample{}, err
	}
	var record struct {
		First, Last time.Duration
		Waits       [][][2]time.Duration
	}
	if err := json.Unmarshal([]byte(line), &record); err != nil {
		return sample{}, fmt.Errorf("the answer from Java, %.80q: %w", line, err)
	}
	waits := make([][]span, len(record.Waits))
	for thread, pairs := range record.Waits {
		for _, pair := range pairs {
			waits[thread] = append(waits[thread], span{pair[0], pair[1]})
		}
	}
	return summarize(waits, reading{at: record.First}, reading{at: record.Last}), nil
}
