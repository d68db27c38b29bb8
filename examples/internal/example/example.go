// Package example gives each example a lock client: on the server that REDIS_URL names, or else on
// an embedded one.
package example

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
)

// Prefix keeps the examples' keys apart from the real locks on a server.
const Prefix = "example:lock:"

// Env is what an example runs with.
type Env struct {
	Locks *reentrant.Client
	Redis *redis.Client
	Out   *log.Logger

	lockOptions []reentrant.Option
}

// NewLocks returns one more client, which stands for another process. The caller must close it.
func (e Env) NewLocks() (*reentrant.Client, error) { return reentrant.New(e.Redis, e.lockOptions...) }

// A Program is the body of an example.
type Program func(context.Context, Env) error

// Main runs program with a ctx that SIGINT and SIGTERM cancel, and exits with 1 if it fails.
func Main(program Program) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := Run(ctx, os.Stdout, program)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Run connects, writes a line that says to what, and runs program.
func Run(ctx context.Context, out io.Writer, program Program) error {
	env := Env{Out: log.New(out, "", 0), lockOptions: []reentrant.Option{reentrant.WithPrefix(Prefix)}}

	if url := os.Getenv("REDIS_URL"); url != "" {
		options, err := redis.ParseURL(url)
		if err != nil {
			// The parser's error may quote the password.
			return errors.New("REDIS_URL must look like redis://[user:password@]host:port[/db]")
		}
		env.Redis = redis.NewClient(options)
		env.Out.Printf("Using Redis at %s.", options.Addr)
	} else {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		server.ClockTTL(true)
		env.Redis = redis.NewClient(&redis.Options{Addr: server.Addr()})
		// miniredis cannot say that it has no replicas, and the client would warn of that.
		env.lockOptions = append(env.lockOptions, reentrant.WithReplicas(0))
		env.Out.Print("Using an embedded miniredis. Set REDIS_URL to use a real server.")
	}
	defer func() { _ = env.Redis.Close() }()

	var err error
	if env.Locks, err = env.NewLocks(); err != nil {
		return err
	}
	return errors.Join(program(ctx, env), env.Locks.Close())
}
