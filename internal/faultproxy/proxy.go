// Package faultproxy is a TCP relay on loopback that loses, holds and delays what passes through it.
package faultproxy

import (
	"bytes"
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/redistest"
)

// A Proxy relays to one server at a time. Its methods may be called at any time from any goroutine.
type Proxy struct {
	Addr string

	ctx    context.Context
	relays redistest.Group

	mu        sync.Mutex // guards the fields below, and those of each link
	target    string
	links     map[*link]bool
	traps     []*Trap
	blackHole bool
	refusing  bool
	delay     time.Duration
}

// A link is one client's connection.
type link struct {
	client, server net.Conn
	deaf           bool  // it has lost bytes, so it can never be used again
	replyTrap      *Trap // for the next reply
}

// Start returns a proxy to target that ends with the test.
func Start(tb testing.TB, target string) *Proxy {
	tb.Helper()
	return StartOn(tb, "127.0.0.1", target)
}

// StartOn is Start with a choice of loopback address, so that a partition can cut the proxy off.
func StartOn(tb testing.TB, host, target string) *Proxy {
	tb.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		cancel()
		tb.Fatal(err)
	}
	p := &Proxy{Addr: listener.Addr().String(), target: target, ctx: ctx, links: map[*link]bool{}}
	p.relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.relays.Go(func() { p.serve(client) })
		}
	})
	tb.Cleanup(func() {
		cancel()
		_ = listener.Close()
		p.Refuse()
		p.relays.Wait()
	})
	return p
}

func (p *Proxy) locked(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// Retarget sends new connections to another server, as a changed DNS record would. Open ones stay.
func (p *Proxy) Retarget(target string) { p.locked(func() { p.target = target }) }

// BlackHole makes all bytes vanish, on new connections too, with no reset.
func (p *Proxy) BlackHole() { p.locked(func() { p.blackHole = true }) }

// Deafen makes the present connections a black hole, as a NAT that has forgotten them would.
func (p *Proxy) Deafen() {
	p.locked(func() {
		for l := range p.links {
			l.deaf = true
		}
	})
}

// Delay holds each reply back for d.
func (p *Proxy) Delay(d time.Duration) { p.locked(func() { p.delay = d }) }

// KillConnections closes the present connections.
func (p *Proxy) KillConnections() { p.closeLinks(func(*link) bool { return true }) }

// Refuse closes the present connections, and each new one as soon as it is made.
func (p *Proxy) Refuse() {
	p.locked(func() { p.refusing = true })
	p.KillConnections()
}

// Heal ends BlackHole, Deafen, Delay and Refuse, and closes the connections that have lost bytes.
func (p *Proxy) Heal() {
	p.locked(func() { p.blackHole, p.refusing, p.delay = false, false, 0 })
	p.closeLinks(func(l *link) bool { return l.deaf })
}

func (p *Proxy) closeLinks(chosen func(*link) bool) {
	p.locked(func() {
		for l := range p.links {
			if chosen(l) {
				_, _ = l.client.Close(), l.server.Close()
			}
		}
	})
}

// A Trap catches the next request that contains its text, or the reply to that request.
type Trap struct {
	Sprung <-chan struct{} // closed when it has caught something

	text    []byte
	onReply bool
	lose    bool
	sprung  chan struct{}
	release chan struct{}
}

// Release lets a held request or reply go on.
func (t *Trap) Release() { close(t.release) }

// LoseReply lets the request run, and closes the connection in place of the reply.
func (p *Proxy) LoseReply(text string) *Trap { return p.set(&Trap{onReply: true, lose: true}, text) }

// HoldReply lets the request run, and holds the reply until Release.
func (p *Proxy) HoldReply(text string) *Trap { return p.set(&Trap{onReply: true}, text) }

// HoldRequest holds the request until Release. It then runs even if the client has hung up.
func (p *Proxy) HoldRequest(text string) *Trap { return p.set(&Trap{}, text) }

func (p *Proxy) set(t *Trap, text string) *Trap {
	t.text, t.sprung, t.release = []byte(text), make(chan struct{}), make(chan struct{})
	t.Sprung = t.sprung
	p.locked(func() { p.traps = append(p.traps, t) })
	return t
}

func (p *Proxy) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	var target string
	p.locked(func() { target = p.target })
	server, err := new(net.Dialer).DialContext(p.ctx, "tcp", target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	l := &link{client: client, server: server}
	var refusing bool
	p.locked(func() { p.links[l], refusing = true, p.refusing })
	defer p.locked(func() { delete(p.links, l) })
	if refusing {
		return
	}
	p.relays.Go(func() {
		p.relay(l, server, client)
		_, _ = client.Close(), server.Close()
	})
	p.relay(l, client, server)
}

func (p *Proxy) relay(l *link, from, to net.Conn) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		trap, delay, vanish := p.fate(l, buffer[:n], from == l.server)
		if vanish {
			continue
		}
		if !p.detain(trap, delay) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *Proxy) fate(l *link, data []byte, isReply bool) (trap *Trap, delay time.Duration, vanish bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.deaf = l.deaf || p.blackHole; l.deaf {
		return nil, 0, true
	}
	if isReply {
		trap, l.replyTrap = l.replyTrap, nil
		return trap, p.delay, false
	}
	if i := slices.IndexFunc(p.traps, func(t *Trap) bool { return bytes.Contains(data, t.text) }); i >= 0 {
		trap = p.traps[i]
		p.traps = slices.Delete(p.traps, i, i+1)
		if trap.onReply {
			l.replyTrap, trap = trap, nil
		}
	}
	return trap, 0, false
}

// detain reports whether the bytes go on.
func (p *Proxy) detain(trap *Trap, delay time.Duration) bool {
	if trap != nil {
		close(trap.sprung)
		if trap.lose {
			return false
		}
		select {
		case <-trap.release:
		case <-p.ctx.Done():
		}
	}
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-p.ctx.Done():
		}
	}
	return p.ctx.Err() == nil
}
