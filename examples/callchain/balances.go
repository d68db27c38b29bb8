package main

import (
	"errors"
	"sync"
)

var errFenced = errors.New("a newer holder of the lock has used the row")

// balances stands for a table with a fence column. The service example has the same in SQL.
type balances struct {
	mu   sync.Mutex
	rows map[string]row
}

type row struct{ balance, fence int64 }

// read raises the row's fence, so that no former holder can write between it and the write based on it.
func (b *balances) read(account string, fence int64) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.rows[account]
	b.rows[account] = row{r.balance, max(r.fence, fence)}
	return r.balance
}

func (b *balances) write(account string, balance, fence int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if fence < b.rows[account].fence {
		return errFenced
	}
	b.rows[account] = row{balance, fence}
	return nil
}
