package main

import (
	"database/sql"
	"errors"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/exampletest"
	"github.com/reentrant/reentrant/internal/redistest"
	"github.com/reentrant/reentrant/reentranttest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestOutput(t *testing.T) {
	exampletest.Prints(t, run, `
5 requests at once for 3 lamps
200 reserved, 0 left
200 reserved, 1 left
200 reserved, 2 left
409 sold out
409 sold out`)
}

func newDatabase(t *testing.T) *sql.DB {
	db, err := createDatabase(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return redistest.Closing(t, db)
}

func TestRefusalsHaveTheirOwnStatus(t *testing.T) {
	locks := reentranttest.New(t)
	locks.Busy(lockName("lamp"))
	server := httptest.NewServer(newHandler(locks.Client, newDatabase(t), 0))
	defer server.Close()

	for sku, want := range map[string]string{"lamp": "503 busy", "sofa": "404 no such product"} {
		if got, err := postReservation(t.Context(), server, sku); err != nil || strings.TrimSpace(got) != want {
			t.Errorf("%s: got %q, %v; want %q", sku, got, err, want)
		}
	}
}

func TestTheDatabaseRefusesAFormerHolder(t *testing.T) {
	// With these options a holder does not learn of its loss, like one that is paused.
	rdb := redistest.Client(t, redistest.Mini(t))
	locks, err := reentrant.New(rdb, reentrant.WithLocalReentry(), reentrant.WithLease(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	stock := repository{redistest.Closing(t, locks), newDatabase(t)}
	lockCtx, _, err := locks.Lock(t.Context(), lockName("lamp"))
	if err = errors.Join(err, rdb.Del(t.Context(), "lock:"+lockName("lamp")).Err()); err != nil {
		t.Fatal(err)
	}
	if _, err := stock.units(t.Context(), "lamp"); err != nil { // a newer holder only reads
		t.Fatal(err)
	}

	if err := stock.setUnits(lockCtx, "lamp", 99); !errors.Is(err, errFenced) {
		t.Errorf("the former holder's write = %v, want errFenced", err)
	}
	if units, err := stock.units(t.Context(), "lamp"); err != nil || units != 3 {
		t.Errorf("units = %d, %v; want 3", units, err)
	}
}
