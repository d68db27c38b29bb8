package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/reentrant/reentrant"
)

type handler struct {
	locks     *reentrant.Client
	inventory inventory
	stock     repository
	maxWait   time.Duration
}

func newHandler(locks *reentrant.Client, db *sql.DB, maxWait time.Duration) http.Handler {
	stock := repository{locks, db}
	h := handler{locks, inventory{locks, stock}, stock, maxWait}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /stock/{sku}/reservations", h.reserve)
	return mux
}

// reserve locks so that the figure in its answer is the one that this reservation left.
func (h handler) reserve(w http.ResponseWriter, r *http.Request) {
	sku := r.PathValue("sku")
	var left int64
	err := h.locks.Do(r.Context(), lockName(sku), func(ctx context.Context) (err error) {
		if err = h.inventory.reserve(ctx, sku); err != nil {
			return err
		}
		left, err = h.stock.units(ctx, sku)
		return err
	}, reentrant.MaxWait(h.maxWait))

	switch {
	case err == nil:
		_, _ = fmt.Fprintf(w, "reserved, %d left\n", left)
	case errors.Is(err, errUnknownSKU):
		http.Error(w, errUnknownSKU.Error(), http.StatusNotFound)
	case errors.Is(err, errSoldOut):
		http.Error(w, errSoldOut.Error(), http.StatusConflict)
	case errors.Is(err, reentrant.ErrBusy):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "busy", http.StatusServiceUnavailable)
	default:
		// After ErrLost the write may have happened, so this answer does not invite a retry.
		slog.Error("reservation failed", "error", err)
		http.Error(w, "the reservation may not have been made", http.StatusInternalServerError)
	}
}
