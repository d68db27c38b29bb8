package reentrant_test

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// These hashes are format 1 as it was first released. Processes of different versions share locks in
// a rolling upgrade, so never change them to suit the script. T stands for a time to come.
var (
	thinLock = map[string]string{"": "1 old.a 77 15000 0", "ann": "1"}

	// ann holds from two places, at depths 2 and 1. bob and cy wait.
	fullLock = map[string]string{
		"": "1+ 1 0 T T T old.a old.c old.d ", "ann": "3", "\x00oann": "old.b",
		"\x00eold.a": "T 0 77 2 3 0 15000,0,0,0 ann", "\x00nold.a": "old.b",
		"\x00eold.b": "T 0 77 1 0 0 15000,0,0,0 ann", "\x00pold.b": "old.a", "\x00nold.b": "old.c",
		"\x00eold.c": "T 0 0 0 4 0 9000,0,60000,500 bob", "\x00pold.c": "old.b", "\x00nold.c": "old.d",
		"\x00eold.d": "T 0 0 0 1 0 15000,2147483647,0,0 cy", "\x00pold.d": "old.c",
	}

	// The same once ann has gone. F stands for a new fence. The first entry keeps a link that means nothing.
	handedOverLock = map[string]string{
		"": "1+ 1 0 T T T old.c old.d old.d ", "bob": "1", "\x00obob": "old.c",
		"\x00eold.c": "T T F 1 4 0 9000,0,60000,500 bob", "\x00pold.c": "old.a", "\x00nold.c": "old.d",
		"\x00eold.d": "T 0 0 0 1 0 15000,2147483647,0,0 cy", "\x00pold.d": "old.c",
	}

	storedFence, storedTime = regexp.MustCompile(`\b\d{16}\b`), regexp.MustCompile(`\b\d{13}\b`)
)

func (r *rig) store(name string, hash map[string]string) {
	later := strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10)
	for field, value := range hash {
		r.ok(r.rdb.HSet(r.ctx, "lock:"+name, field, strings.ReplaceAll(value, "T", later)).Err())
	}
	r.ok(r.rdb.Expire(r.ctx, "lock:"+name, time.Hour).Err())
}

func (r *rig) stored(name string) map[string]string {
	hash := r.rdb.HGetAll(r.ctx, "lock:"+name).Val()
	for field, value := range hash {
		hash[field] = storedTime.ReplaceAllString(storedFence.ReplaceAllString(value, "F"), "T")
	}
	return hash
}

func TestAThinLockInFormat1IsReadAndWritten(t *testing.T) {
	contract(t, func(r *rig) {
		c, ann := r.client(), reentrant.WithOwner(r.ctx, "ann")
		r.store("a", thinLock)
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		equal(r, "fence", r.inspect(c, "a").Fence, 77)
		r.ok(c.Unlock(ann, "a"))
		equal(r, "the key exists", r.exists("a"), false)

		r.lock(ann, c, "a")
		if got := fmt.Sprintf("%q", r.stored("a")); !regexp.MustCompile(`^map\["":"1 \S+\.\S+ F 15000 0" "ann":"1"]$`).MatchString(got) {
			r.Fatalf("Redis has %s", got)
		}
	})
}

func TestAFullLockInFormat1IsReadAndWritten(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.store("a", fullLock)
		r.is(try(r.ctx, c, "a"), reentrant.ErrBusy)
		state := r.inspect(c, "a")
		ann := state.Holders[0]
		equal(r, "holders", fmt.Sprintln(len(state.Holders), ann.Owner, ann.Count, ann.Fence), "1 ann 3 77\n")
		equal(r, "waiters", [2]reentrant.Waiter(state.Waiters), [2]reentrant.Waiter{{Owner: "bob", Mode: "exclusive"}, {Owner: "cy", Mode: "shared"}})
		equal(r, "the length of the line", len(state.Waiters), 2)

		notices := redistest.Closing(r.T, r.rdb.Subscribe(r.ctx, "reentrant:old"))
		_, err := notices.Receive(r.ctx)
		r.ok(err)
		for range 3 {
			r.ok(c.Unlock(reentrant.WithOwner(r.ctx, "ann"), "a"))
		}
		if got := r.stored("a"); !maps.Equal(got, handedOverLock) {
			r.Fatalf("Redis has %q", got)
		}
		notice := receive(r, notices.Channel()).Payload
		equal(r, "notice", storedFence.ReplaceAllString(notice, "F"), "old.c 4 1 old.c F 9000 0")
	})
}
