package main

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/pressly/goose/v3"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
applied 1_create_orders.sql
applied 2_add_total.sql
all 3 replicas are ready`)
}

// withThirdMigration returns a provider whose last migration makes a table, and then calls midway.
func withThirdMigration(t *testing.T, dir string, midway func(), opts ...goose.ProviderOption) *goose.Provider {
	third := goose.NewGoMigration(3, &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `CREATE TABLE refunds (id INTEGER)`)
		midway()
		return err
	}}, nil)
	provider, err := newProvider(dir, append(opts, goose.WithGoMigrations(third))...)
	if err != nil {
		t.Fatal(err)
	}
	return redistest.Closing(t, provider)
}

func TestAMigrationThatLosesTheLockIsRolledBack(t *testing.T) {
	locks, dir := reentranttest.New(t), t.TempDir()
	loser := withThirdMigration(t, dir, func() { locks.Lose("migration") })
	if _, err := migrate(t.Context(), locks.Client, loser); !errors.Is(err, reentrant.ErrLost) {
		t.Errorf("migrate = %v, want ErrLost", err)
	}

	// It would fail if the table were there, and apply nothing if the version had been recorded.
	applied, err := migrate(t.Context(), locks.Client, withThirdMigration(t, dir, func() {}))
	if err != nil || len(applied) != 1 || applied[0].Source.Version != 3 {
		t.Errorf("the next replica applied %v with the error %v; want only the third migration", applied, err)
	}
}

// deafLocker is the obvious adapter, which the recipe warns against.
type deafLocker struct {
	locks *reentrant.Client
	hold  *reentrant.Hold
}

func (l *deafLocker) Lock(ctx context.Context, _ *sql.DB) (err error) {
	_, l.hold, err = l.locks.Lock(ctx, "migration")
	return err
}

func (l *deafLocker) Unlock(context.Context, *sql.DB) error { return l.hold.Unlock() }

func TestUnderALockerAMigrationCommitsAfterALoss(t *testing.T) {
	locks := reentranttest.New(t)
	provider := withThirdMigration(t, t.TempDir(), func() { locks.Lose("migration") }, goose.WithLocker(&deafLocker{locks: locks.Client}))
	if _, err := provider.Up(t.Context()); !errors.Is(err, reentrant.ErrLost) {
		t.Errorf("Up = %v, want the ErrLost of its Unlock", err)
	}
	if version, err := provider.GetDBVersion(t.Context()); err != nil || version != 3 {
		t.Errorf("version = %d, %v; if goose now stops at a loss, the recipe is out of date", version, err)
	}
}
