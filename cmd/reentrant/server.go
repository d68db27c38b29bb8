package main

import (
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/protocol"
)

type serverFlags struct {
	Redis    string         `env:"REDIS_URL" placeholder:"URL" help:"The server, such as redis://localhost:6379. A URL with master_name= is for Sentinel, and otherwise one with addr= is for Cluster."`
	Prefix   string         `default:"lock:" help:"What goes before a lock's name to make its key. May be empty."`
	Replicas *int           `placeholder:"N" help:"How many replicas must confirm a lock (default: all that are in step)."`
	Recovery *time.Duration `placeholder:"D" help:"How long a restarted server grants no lock; 0 turns that off (default: the longest lease and grace in use, up to 1m)."`
	Verbose  bool           `help:"Show all warnings, such as those about the server's settings, even away from a terminal."`
}

// A server is where the locks are.
type server struct {
	rdb      redis.UniversalClient
	locks    *reentrant.Client
	prefix   protocol.Prefix
	identity string // as in endpoint

	warnings *warnings
	renewed  <-chan struct{} // has a value if Redis has confirmed a renewal since it was last read
	waiting  <-chan struct{} // has a value once a call has begun to wait
}

// open does no I/O, so whatever fails in it is the caller's mistake.
func (f serverFlags) open() (*server, error) {
	if strings.TrimSpace(f.Redis) == "" {
		return nil, errors.New("no server: give --redis URL or set REDIS_URL")
	}
	target, err := parseURL(f.Redis)
	if err != nil {
		return nil, err
	}
	renewed, waiting := make(chan struct{}, 1), make(chan struct{}, 1)
	log := &warnings{all: f.Verbose || onTerminal()}
	opts := []reentrant.Option{
		reentrant.WithPrefix(f.Prefix), reentrant.WithLogger(slog.New(log)),
		reentrant.WithHooks(announceRenewals(renewed)), reentrant.WithHooks(announceWaits(waiting)),
	}
	if f.Recovery != nil {
		opts = append(opts, reentrant.WithRecovery(*f.Recovery))
	}
	if f.Replicas != nil {
		opts = append(opts, reentrant.WithReplicas(*f.Replicas))
	}
	rdb := target.newClient(protocol.Prefix(f.Prefix))
	locks, err := reentrant.New(rdb, opts...)
	if err != nil {
		return nil, errors.Join(err, rdb.Close())
	}
	return &server{
		rdb: rdb, locks: locks, prefix: protocol.Prefix(f.Prefix), identity: target.identity,
		warnings: log, renewed: renewed, waiting: waiting,
	}, nil
}

func (s *server) close() {
	_ = s.locks.Close() // the outcome is known by now, and neither can change it
	_ = s.rdb.Close()
}
