package main

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

// relayedEcho returns a connection through the relay to a server that sends everything back.
func relayedEcho(t *testing.T, delay time.Duration) net.Conn {
	requireRelay(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	redistest.Closing(t, listener)
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()

	addr, stop, err := startRelay(t.Context(), listener.Addr().String(), delay)
	check(t, err)
	t.Cleanup(stop)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
	check(t, err)
	check(t, conn.SetDeadline(time.Now().Add(redistest.Patience)))
	return redistest.Closing(t, conn)
}

func TestRelayDelaysEveryRoundTrip(t *testing.T) {
	const delay = 20 * time.Millisecond
	conn := relayedEcho(t, delay)
	for range 5 {
		began := time.Now()
		_, err := conn.Write([]byte{1})
		check(t, err)
		_, err = conn.Read(make([]byte, 1))
		check(t, err)
		if took := time.Since(began); took < delay {
			t.Fatalf("a round trip took %v, want at least %v", took, delay)
		}
	}
}

// If each write waited for the one before, these would take longer than the connection's deadline.
func TestRelayKeepsOrderAndOverlapsDelays(t *testing.T) {
	const delay, writes = 500 * time.Millisecond, 200
	conn := relayedEcho(t, delay)
	var sent []byte
	for range writes {
		text := []byte(rand.Text())
		_, err := conn.Write(text)
		check(t, err)
		sent = append(sent, text...)
		time.Sleep(time.Millisecond) // so that the relay reads them apart
	}
	got := make([]byte, len(sent))
	_, err := io.ReadFull(conn, got)
	check(t, err)
	if !bytes.Equal(got, sent) {
		t.Fatal("the bytes came back changed or out of order")
	}
}
