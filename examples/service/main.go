// Service is an HTTP service whose handler, service layer and repository each take the same lock,
// and whose database refuses the writes of a former holder. It sends itself a burst of requests.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/reentrant/reentrant/examples/internal/example"
)

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	dir, err := os.MkdirTemp("", "stock")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	db, err := createDatabase(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()
	server := httptest.NewServer(newHandler(env.Locks, db, 10*time.Second))
	defer server.Close()

	env.Out.Print("5 requests at once for 3 lamps")
	answers := make([]string, 5)
	var requests errgroup.Group
	for i := range answers {
		requests.Go(func() (err error) {
			answers[i], err = postReservation(ctx, server, "lamp")
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	slices.Sort(answers)
	env.Out.Print(strings.Join(answers, ""))
	return nil
}

// createDatabase makes a database in dir with three lamps in stock.
func createDatabase(ctx context.Context, dir string) (*sql.DB, error) {
	db, err := sql.Open("sqlite", filepath.Join(dir, "stock.db"))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // SQLite has one writer
	if _, err := db.ExecContext(ctx, schema+`; INSERT INTO stock (sku, units) VALUES ('lamp', 3)`); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// postReservation returns the answer's status and body.
func postReservation(ctx context.Context, server *httptest.Server, sku string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/stock/"+sku+"/reservations", nil)
	if err != nil {
		return "", err
	}
	response, err := server.Client().Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body), err
}
