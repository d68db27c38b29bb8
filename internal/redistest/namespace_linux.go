package redistest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// sinkTable is a routing table in which packets vanish.
const sinkTable = "7"

// isolatedMark is in the environment of the process that Isolate starts.
const isolatedMark = "REDISTEST_ISOLATED"

// errNoPartitions is nil only in a namespace of this process's own, whose rules it may change.
var errNoPartitions = errors.New("TestMain has not called Isolate")

// Isolate runs the tests in a new network namespace, which leads nowhere and ends with them.
// It starts the test binary again and exits with its status, so call it first in TestMain.
// Where it cannot, it returns, and the tests run in place without partitions.
func Isolate() {
	if os.Getenv(isolatedMark) == "" {
		errNoPartitions = runIsolated()
		return
	}
	if err := errors.Join(os.Unsetenv(isolatedMark), raiseLoopback()); err != nil {
		log.Fatal(err)
	}
	errNoPartitions = addSink()
}

// CanPartition reports whether [Network.Partition] works here.
func CanPartition() bool { return errNoPartitions == nil }

// RequirePartitions skips a test unless CanPartition, and fails it instead under CI=true.
func RequirePartitions(tb testing.TB) {
	tb.Helper()
	need(tb, "root and iproute2, for partitions in a network namespace", errNoPartitions)
}

// runIsolated returns only if the tests could not be started.
func runIsolated() error {
	if _, err := exec.LookPath("ip"); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(context.Background(), self, os.Args[1:]...) //nolint:gosec // this very program
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), isolatedMark+"=1")
	DieWithParent(cmd)
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	runtime.LockOSThread() // the child dies with the thread that starts it
	if err := cmd.Start(); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	_ = cmd.Wait() // the status says it all
	os.Exit(cmd.ProcessState.ExitCode())
	return nil
}

// raiseLoopback refuses a namespace that is in use, so a stray mark cannot change the machine's rules.
func raiseLoopback() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 }) {
		return errors.New(isolatedMark + " is set, but the network namespace is not new")
	}
	return ip("link set lo up")
}

// addSink routes sinkTable to a link whose other end ignores it. A blackhole rule would not do: it makes
// connect fail at once, and Redis then dials again from 127.0.0.1, which no partition stops.
func addSink() error {
	err := ip(
		"link add sink type veth peer name sink-end",
		"link set sink arp off up",
		"link set sink-end up",
		"route add default dev sink table "+sinkTable,
		// The rule for local addresses comes first by default, and would hide those of a partition.
		"rule add pref 100 lookup local",
		"rule del pref 0",
	)
	if err != nil {
		return err
	}
	// Otherwise the link refuses loopback addresses. The setting is the namespace's own.
	return os.WriteFile("/proc/sys/net/ipv4/conf/sink/route_localnet", []byte("1"), 0o600)
}

func ip(commands ...string) error {
	cmd := exec.CommandContext(context.Background(), "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}
