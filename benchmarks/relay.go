package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

// The relay is this program run again with these variables. In the contenders' process it would wait
// for their scheduler and collector, and count towards their allocations.
const (
	relayServerVariable = "BENCHMARKS_RELAY_SERVER"
	relayDelayVariable  = "BENCHMARKS_RELAY_DELAY"
)

// startRelay starts a process that adds delay to every round trip to server.
func startRelay(ctx context.Context, server string, delay time.Duration) (addr string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.CommandContext(ctx, self) //nolint:gosec // this very program
	// On one thread the relay is a plain event loop, with no idle threads spinning for work.
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", relayServerVariable+"="+server, relayDelayVariable+"="+delay.String())
	cmd.Stderr = os.Stderr
	redistest.DieWithParent(cmd)
	output, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	if _, err := fmt.Fscanln(output, &addr); err != nil {
		stop()
		return "", nil, fmt.Errorf("the relay did not start: %w", err)
	}
	return addr, stop, nil
}

// serveRelayIfChild never returns in a process that startRelay started.
func serveRelayIfChild() {
	if server := os.Getenv(relayServerVariable); server != "" {
		log.Fatal("relay: ", serveRelay(server, os.Getenv(relayDelayVariable)))
	}
}

// A parcel is bytes on their way to the server. One without data says that the client has hung up.
type parcel struct {
	due  time.Time
	to   net.Conn
	data []byte
}

// serveRelay puts the whole delay on requests. Clients hear of each other only through the server, so
// they cannot tell that from half each way, and it takes half the timers.
func serveRelay(server, delayText string) error {
	delay, err := time.ParseDuration(delayText)
	if err != nil {
		return err
	}
	sleep, err := newPreciseSleep()
	if err != nil {
		return err
	}
	ctx := context.Background()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())

	line := make(chan parcel, 1<<14)
	go func() { log.Fatal("relay: ", deliver(line, sleep)) }()
	for {
		near, err := listener.Accept()
		if err != nil {
			return err
		}
		far, err := new(net.Dialer).DialContext(ctx, "tcp", server)
		if err != nil {
			return err
		}
		go func() {
			forEachRead(near, func(data []byte) { line <- parcel{time.Now().Add(delay), far, bytes.Clone(data)} })
			line <- parcel{time.Now().Add(delay), far, nil}
		}()
		go func() {
			// io.Copy would splice, which is slower for small replies.
			forEachRead(far, func(data []byte) { _, _ = near.Write(data) })
			_ = near.Close()
		}()
	}
}

func forEachRead(from io.Reader, handle func([]byte)) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			handle(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// deliver needs no heap of timers: every parcel has the same delay, so the first in line is due first.
func deliver(line <-chan parcel, sleep func(time.Duration) error) error {
	for {
		p := <-line
		if left := time.Until(p.due); left > 0 {
			if err := sleep(left); err != nil {
				return err
			}
		}
		if p.data == nil {
			_ = p.to.Close()
		} else {
			_, _ = p.to.Write(p.data) // a broken connection is for its reader to report
		}
	}
}
