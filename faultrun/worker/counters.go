//go:build linux

package worker

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// A read raises the fence too. Otherwise a former holder could still write between the next
// holder's read and its write.
var fencedAccess = redis.NewScript(`
local key, fence, value = KEYS[1], ARGV[1], ARGV[2]
if tonumber(fence) < tonumber(redis.call('HGET', key, 'fence') or 0) then
  redis.call('HINCRBY', key, 'refused', 1)
  return false
end
redis.call('HSET', key, 'fence', fence)
if value then
  redis.call('HSET', key, 'value', value)
  redis.call('HINCRBY', key, 'writes', 1)
end
return redis.call('HGET', key, 'value') or 0`)

// Counters are the data that the locks protect, one for each name, on a server that has no faults.
type Counters struct{ rdb *redis.Client }

// A Counter has lost an update if its Value is below its Writes.
type Counter struct {
	Value   int `redis:"value"`
	Writes  int `redis:"writes"`
	Refused int `redis:"refused"` // reads and writes with a stale fence
}

// OpenCounters returns a client that neither times out nor sends a write twice.
func OpenCounters(addr string) *Counters {
	return &Counters{redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, ReadTimeout: -1, WriteTimeout: -1})}
}

// Close closes the client.
func (c *Counters) Close() error { return c.rdb.Close() }

// Get returns a name's counter.
func (c *Counters) Get(ctx context.Context, name string) (counter Counter, err error) {
	err = c.rdb.HGetAll(ctx, name).Scan(&counter)
	return counter, err
}

// increment reads, works and writes. Like a holder that was paused, it writes whatever has become of
// the lock meanwhile, so only the fence protects the counter.
func (c *Counters) increment(name string, fence int64, work func()) {
	value, allowed := c.access(name, fence)
	work()
	if allowed {
		c.access(name, fence, value+1)
	}
}

func (c *Counters) access(name string, args ...any) (value int, allowed bool) {
	value, err := fencedAccess.Run(context.Background(), c.rdb, []string{name}, args...).Int()
	if errors.Is(err, redis.Nil) {
		return 0, false
	}
	must(err)
	return value, true
}
