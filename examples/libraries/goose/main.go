// Goose has three replicas migrate one database at once. A replica that loses the lock rolls back the
// migration in hand.
package main

import (
	"context"
	"database/sql"
	"embed"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

//go:embed migrations/*.sql
var files embed.FS

// migrate applies the pending migrations. A goose Locker could not stop them after a loss, because it
// has no way to give goose the hold's ctx.
func migrate(ctx context.Context, locks *reentrant.Client, provider *goose.Provider) (applied []*goose.MigrationResult, err error) {
	err = locks.Do(ctx, "migration", func(ctx context.Context) error {
		applied, err = provider.Up(ctx) // if the lock is lost, ctx ends and the transaction rolls back
		return err
	})
	return applied, err
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	dir, err := os.MkdirTemp("", "goose")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	var replicas errgroup.Group
	for range 3 {
		replicas.Go(func() error {
			provider, err := newProvider(dir)
			if err != nil {
				return err
			}
			defer func() { _ = provider.Close() }()
			applied, err := migrate(ctx, env.Locks, provider)
			for _, result := range applied {
				env.Out.Printf("applied %s", result.Source.Path)
			}
			return err
		})
	}
	if err := replicas.Wait(); err != nil {
		return err
	}
	env.Out.Print("all 3 replicas are ready")
	return nil
}

// newProvider connects to the database in dir, as each replica does.
func newProvider(dir string, opts ...goose.ProviderOption) (*goose.Provider, error) {
	migrations, err := fs.Sub(files, "migrations")
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=busy_timeout(10000)")
	if err != nil {
		return nil, err
	}
	return goose.NewProvider(goose.DialectSQLite3, db, migrations, opts...)
}
