package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/reentrant/reentrant"
)

const schema = `CREATE TABLE stock (
	sku   TEXT PRIMARY KEY,
	units BIGINT NOT NULL,
	fence BIGINT NOT NULL DEFAULT 0
)`

var (
	errUnknownSKU = errors.New("no such product")
	errFenced     = errors.New("a newer holder of the lock has used the row")
)

func lockName(sku string) string { return "stock:" + sku }

// A repository locks for itself, so it is safe whether or not its caller has.
type repository struct {
	locks *reentrant.Client
	db    *sql.DB
}

// units raises the row's fence as it reads. Otherwise a former holder could still write between
// this read and the write that is based on it. SQLite's max is GREATEST in other databases.
func (r repository) units(ctx context.Context, sku string) (units int64, err error) {
	err = r.fenced(ctx, sku, func(ctx context.Context, fence int64) error {
		return r.db.QueryRowContext(ctx,
			`UPDATE stock SET fence = max(fence, $1) WHERE sku = $2 RETURNING units`, fence, sku).Scan(&units)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return 0, errUnknownSKU
	}
	return units, err
}

// setUnits writes a row that units has found, unless the lock has passed to somebody else.
func (r repository) setUnits(ctx context.Context, sku string, units int64) error {
	return r.fenced(ctx, sku, func(ctx context.Context, fence int64) error {
		// <= and not <, because one hold may write many times.
		result, err := r.db.ExecContext(ctx,
			`UPDATE stock SET fence = $1, units = $2 WHERE sku = $3 AND fence <= $1`, fence, units, sku)
		if err != nil {
			return err
		}
		rows, err := result.RowsAffected()
		if err == nil && rows == 0 {
			return errFenced
		}
		return err
	})
}

// fenced runs statement under the product's lock, with that lock's fencing token.
func (r repository) fenced(ctx context.Context, sku string, statement func(ctx context.Context, fence int64) error) error {
	return r.locks.Do(ctx, lockName(sku), func(ctx context.Context) error {
		fence, err := r.locks.Fence(ctx, lockName(sku))
		if err != nil {
			return err
		}
		return statement(ctx, fence)
	})
}
