package reentrant_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestNewRefusesWhatCannotWork(t *testing.T) {
	r := newRig(t, redistest.Mini(t), nil)
	refusal := func(rdb redis.UniversalClient, opts ...reentrant.Option) error {
		_, err := reentrant.New(rdb, opts...)
		return err
	}
	r.says(refusal(nil), "nil")
	r.says(refusal((*redis.Client)(nil)), "nil")
	r.says(refusal(r.rdb, nil), "nil")
	r.says(refusal(r.rdb, reentrant.WithLease(30)), "100ms to 24h")
	r.says(refusal(r.rdb, reentrant.WithReplicas(-1)), "replicas must be at least 0")
	r.says(refusal(redistest.Closing(t, redis.NewRing(&redis.RingOptions{}))), "Ring")
	r.says(refusal(struct{ *redis.Ring }{redistest.Closing(t, redis.NewRing(&redis.RingOptions{}))}), "Ring")
	cluster := redistest.Closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{r.addr}}))
	r.says(refusal(cluster, reentrant.WithPrefix("app{")), "hash tag")
	r.says(refusal(cluster, reentrant.WithPrefix("{}")), "hash tag")
	clientOn(t, cluster, reentrant.WithPrefix("{app}:"))
}

func TestBadInputFailsBeforeAnyIO(t *testing.T) {
	r := newRig(t, redistest.Mini(t), nil)
	c, trips := r.counted()
	for _, lease := range []time.Duration{0, -time.Second, 30, 99 * time.Millisecond, 24*time.Hour + 1, 100_000 * time.Hour} {
		r.says(try(r.ctx, c, "a", reentrant.Lease(lease)), "100ms to 24h")
	}
	r.says(try(r.ctx, c, "a", reentrant.MaxHold(99*time.Millisecond)), "MaxHold must be at least 100ms")
	r.says(try(r.ctx, c, "a", reentrant.MinHold(-1)), "MinHold")
	r.says(try(r.ctx, c, "a", reentrant.MaxWait(-1)), "MaxWait")
	r.says(try(r.ctx, c, "a", reentrant.Limit(0)), "Limit must be at least 1")
	r.says(try(r.ctx, c, "a", nil), "nil")
	r.says(c.Do(r.ctx, "a", nil), "fn is nil")
	for _, name := range []string{"", strings.Repeat("n", 4097)} {
		_, err := c.Inspect(r.ctx, name)
		for _, err := range []error{
			err, try(r.ctx, c, name), c.Unlock(r.ctx, name), c.ForceUnlock(r.ctx, name), c.DoAll(r.ctx, []string{"a", name}, nothing),
		} {
			r.says(err, "name must be 1 to 4096 bytes")
		}
	}
	for _, owner := range []string{"", strings.Repeat("o", 513)} {
		ctx := reentrant.WithOwner(r.ctx, reentrant.Owner(owner))
		r.says(try(ctx, c, "a"), "owner must be 1 to 512 bytes")
		r.says(c.Unlock(ctx, "a"), "owner must be 1 to 512 bytes")
	}
	r.says(c.DoAll(r.ctx, nil, nothing), "1 to 1000 names")
	r.says(c.DoAll(r.ctx, manyNames(1001), nothing), "1 to 1000 names")
	r.says(c.DoAll(r.ctx, []string{"a"}, nil), "fn is nil")
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	r.is(try(ended, c, "a"), context.Canceled)
	equal(r, "round trips", trips.Load(), 0)
}

func TestDepthIsLimited(t *testing.T) {
	r := newRig(t, redistest.Mini(t), nil)
	c, ctx := r.client(reentrant.WithLocalReentry()), r.ctx
	for range 10_000 {
		ctx, _ = r.lock(ctx, c, "a")
	}
	r.says(try(ctx, c, "a"), "10000")
	r.ok(c.Unlock(ctx, "a"))
}

func TestAnyBytesMakeANameOrAnOwner(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		texts := []string{"\x00", "\x00e", "\x00\x00o", "a b\r\n", "\xff\xfe", "%s%", "{}", "'\"]]--", "*", "-", "1 x 2 3 4", "ロック"}
		for _, text := range append(texts, strings.Repeat("x", 512)) {
			name := strings.Repeat(text, 4096/len(text))
			ctx := reentrant.WithOwner(r.ctx, reentrant.Owner(text))
			_, first := r.lock(ctx, c, name)
			waiter := r.queue(reentrant.WithOwner(r.ctx, reentrant.Owner(text[1:]+"!")), c, c, name)
			r.lock(ctx, r.client(), name)
			state := r.inspect(c, name)
			equal(r, "holder", state.Holders[0].Owner, reentrant.Owner(text))
			equal(r, "count", state.Holders[0].Count, 2)
			equal(r, "waiter", state.Waiters[0].Owner, reentrant.Owner(text[1:]+"!"))
			r.ok(first.Unlock())
			r.ok(c.Unlock(ctx, name))
			r.ok(r.granted(waiter).Unlock())
			equal(r, "key exists", r.exists(name), false)
		}
	})
}

func TestNoNameCollidesWithTheFenceKey(t *testing.T) {
	contract(t, func(r *rig) {
		c, bare := r.client(), r.client(reentrant.WithPrefix(""))
		r.lock(r.ctx, c, "reentrant.fence")
		r.lock(r.ctx, c, "reentrant.fence=")
		r.is(try(r.ctx, bare, "lock:reentrant.fence"), reentrant.ErrBusy)
		equal(r, "the fence key", r.rdb.Type(r.ctx, "lock:reentrant.fence").Val(), "string")
	})
}

func TestOthersKeysAreNeverChanged(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client()
		r.rdb.Set(r.ctx, "lock:string", "token", time.Hour)
		r.rdb.HSet(r.ctx, "lock:hash", "uuid:1", 1)
		r.rdb.HSet(r.ctx, "lock:newer", "", "2 a format to come")
		r.rdb.RPush(r.ctx, "lock:list", "job")
		for _, name := range []string{"hash", "newer", "list"} {
			r.rdb.Expire(r.ctx, "lock:"+name, time.Hour)
		}
		r.rdb.Set(r.ctx, "lock:data", "precious", 0)
		r.rdb.HSet(r.ctx, "lock:record", "field", 1)

		for _, name := range []string{"string", "hash", "newer"} {
			r.is(try(r.ctx, c, name), reentrant.ErrBusy)
			r.is(try(reentrant.WithOwner(r.ctx, "uuid:1"), c, name), reentrant.ErrBusy)
			r.is(c.Unlock(reentrant.WithOwner(r.ctx, "uuid:1"), name), reentrant.ErrNotHeld)
			r.is(c.ForceUnlock(r.ctx, name), reentrant.ErrBusy)
			equal(r, "mode", r.inspect(c, name).Mode, reentrant.ModeForeign)
		}
		for name, cause := range map[string]string{"data": "no TTL", "record": "no TTL", "list": "holds a list"} {
			r.says(c.Do(r.ctx, name, nothing), cause)
			r.says(c.ForceUnlock(r.ctx, name), cause)
			r.says(c.DoAll(r.ctx, []string{"a", name}, nothing), cause)
		}
		r.awaitGone("a")
		equal(r, "values", r.rdb.Get(r.ctx, "lock:string").Val()+r.rdb.Get(r.ctx, "lock:data").Val(), "tokenprecious")
		equal(r, "fields", r.rdb.HLen(r.ctx, "lock:hash").Val()+r.rdb.HLen(r.ctx, "lock:record").Val(), 2)

		r.rdb.PExpire(r.ctx, "lock:string", shortLease)
		r.ok(c.Do(r.ctx, "string", nothing))
	})
}

func TestOneBadKeyFailsOnlyItsOwnOperation(t *testing.T) {
	contract(t, func(r *rig) {
		c := r.client(reentrant.WithLease(shortLease))
		err := c.DoAll(r.ctx, []string{"a", "b", "c"}, func(ctx context.Context) error {
			return r.rdb.Set(ctx, "lock:b", "overwritten", 0).Err()
		})
		r.is(err, reentrant.ErrLost)
		equal(r, "key exists", r.exists("a") || r.exists("c"), false)
		equal(r, "value", r.rdb.Get(r.ctx, "lock:b").Val(), "overwritten")
	})
}

func TestWrongAddressOrPasswordNamesTheCause(t *testing.T) {
	r := realRig(t, "requirepass right")
	wrong := clientOn(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: r.addr, Password: "hunter2"})))
	err := wrong.Do(r.ctx, "a", nothing)
	r.says(err, "WRONGPASS")
	equal(r, "the password is shown", strings.Contains(err.Error(), "hunter2"), false)
	r.says(r.client().Do(r.ctx, "a", nothing), "NOAUTH")

	r.server.Kill()
	r.says(r.client().Do(r.ctx, "a", nothing), "refused")
	cluster := redistest.Closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{r.addr}}))
	r.says(clientOn(t, cluster).Do(r.ctx, "a", nothing), "refused")
	r.ok(r.rdb.Close())
	r.is(clientOn(t, r.rdb).Do(r.ctx, "a", nothing), redis.ErrClosed)
}
