package reentrant_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestBadInputMatchesErrInvalid(t *testing.T) {
	r := newRig(t, redistest.Mini(t), nil)
	c := r.client()
	refusal := func(rdb redis.UniversalClient, opts ...reentrant.Option) error {
		_, err := reentrant.New(rdb, opts...)
		return err
	}
	_, inspection := c.Inspect(r.ctx, "")
	cluster := redistest.Closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{r.addr}}))
	for _, err := range []error{
		refusal(nil), refusal(r.rdb, nil), refusal(r.rdb, reentrant.WithLease(30)), refusal(r.rdb, reentrant.WithReplicas(-1)),
		refusal(r.rdb, reentrant.WithRecovery(-1)), refusal(cluster, reentrant.WithPrefix("{")),
		inspection, c.Unlock(r.ctx, ""), c.ForceUnlock(r.ctx, ""), try(r.ctx, c, strings.Repeat("n", 4097)),
		c.Do(r.ctx, "a", nil), c.DoAll(r.ctx, nil, nothing), try(reentrant.WithOwner(r.ctx, ""), c, "a"),
	} {
		r.is(err, reentrant.ErrInvalid)
	}
	for _, option := range []reentrant.LockOption{
		nil, reentrant.Lease(0), reentrant.MaxWait(-1), reentrant.MaxHold(0), reentrant.MinHold(-1), reentrant.Limit(0), reentrant.Grace(-1),
	} {
		r.is(try(r.ctx, c, "a", option), reentrant.ErrInvalid)
	}
}
