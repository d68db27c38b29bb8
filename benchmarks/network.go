package main

import (
	"context"
	"errors"
	"time"
)

// A network is what lies between the contenders and the server.
type network struct {
	name  string
	title string
	delay time.Duration // added to each round trip
}

func (n network) String() string { return n.name }

var (
	loopback = network{"loopback", "loopback", 0}
	// The two hops through the relay make up the rest of the millisecond.
	oneMillisecond = network{"1ms", "1 ms round trip", 900 * time.Microsecond}
)

// A route is a network that leads to a server.
type route struct {
	network
	addr      string
	roundTrip time.Duration // of a PING, the median
	close     func()
}

func (n network) open(ctx context.Context, server string) (r route, err error) {
	r = route{network: n, addr: server, close: func() {}}
	if n.delay > 0 {
		if r.addr, r.close, err = startRelay(ctx, server, n.delay); err != nil {
			return route{}, err
		}
	}
	if r.roundTrip, err = roundTrip(ctx, r.addr); err != nil {
		r.close()
		return route{}, err
	}
	return r, nil
}

func roundTrip(ctx context.Context, addr string) (_ time.Duration, err error) {
	rdb := newGoRedis([]string{addr})
	defer func() { err = errors.Join(err, rdb.Close()) }()
	trips := make([]float64, 200)
	for i := range trips {
		began := time.Now()
		if err := rdb.Ping(ctx).Err(); err != nil {
			return 0, err
		}
		trips[i] = float64(time.Since(began))
	}
	return time.Duration(median(trips)), nil
}
