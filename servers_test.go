package reentrant_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// tour uses every operation through clients that connect returns.
func (r *rig) tour(connect func() redis.UniversalClient, opts ...reentrant.Option) {
	hook, renewed := renewals()
	c, other := clientOn(r.T, connect(), append(opts, hook)...), clientOn(r.T, connect(), opts...)
	ctx := reentrant.WithOwner(r.ctx, "request")
	lockCtx, h := r.lock(ctx, c, "a", reentrant.Lease(3*shortLease))
	r.ok(c.DoAll(lockCtx, append(manyNames(50), "a", "{tag}x", "{tag}y", "}{", "{}"), nothing))
	r.awaitRenewals(renewed, 1)
	readers := []<-chan locked{r.queue(r.ctx, other, c, "a", reentrant.Shared()), r.queue(r.ctx, other, c, "a", reentrant.Shared())}
	r.is(c.Do(r.ctx, "a", nothing, reentrant.MaxWait(time.Second)), reentrant.ErrBusy)
	r.ok(other.Unlock(ctx, "a"))
	r.ok(r.granted(readers[0]).Unlock())
	equal(r, "the fence rose", r.granted(readers[1]).Fence() > h.Fence(), true)
	r.is(h.Unlock(), reentrant.ErrLost)
	r.ok(c.ForceUnlock(r.ctx, "a"))
	r.ok(try(r.ctx, c, "a"))
	r.ok(errors.Join(c.Close(), other.Close()))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s, config, _ := redistest.StartTLS(t)
	newRig(t, s.Addr, s).tour(func() redis.UniversalClient {
		return redistest.Closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, TLSConfig: config}))
	})
}

func TestRESP2AndAnotherDatabase(t *testing.T) {
	r := realRig(t)
	r.tour(func() redis.UniversalClient {
		return redistest.Closing(t, redis.NewClient(&redis.Options{Addr: r.addr, Protocol: 2, DB: 3}))
	})
}

func (r *rig) fromOperationsPage(pattern string) string {
	page, err := os.ReadFile("docs/operations.md")
	r.ok(err)
	return string(regexp.MustCompile(pattern).FindSubmatch(page)[1])
}

// user makes the user that docs/operations.md describes, amended by more rules.
func (r *rig) user(more ...string) func() redis.UniversalClient {
	rule := r.fromOperationsPage(`ACL SETUSER locks on >PASSWORD (.*)`)
	r.ok(r.rdb.ACLSetUser(r.ctx, "locks", append(strings.Fields("on >secret "+rule), more...)...).Err())
	return func() redis.UniversalClient {
		return redistest.Closing(r, redis.NewClient(&redis.Options{Addr: r.addr, Username: "locks", Password: "secret"}))
	}
}

func TestTheDocumentedACLRuleIsEnough(t *testing.T) {
	r := realRig(t)
	r.server.StartReplica(t)
	connect := r.user()
	r.tour(connect)
	r.rdb.Set(r.ctx, "lock:foreign", "token", time.Hour)
	r.is(try(r.ctx, clientOn(t, connect()), "foreign"), reentrant.ErrBusy)
	for _, denial := range r.rdb.ACLLog(r.ctx, 100).Val() {
		if !strings.HasPrefix(denial.Object, "client") { // go-redis's optional greetings
			t.Errorf("denied: %s", denial.Object)
		}
	}
}

func TestWithoutChannelRightsOrInfo(t *testing.T) {
	r := realRig(t)
	var log logBook
	r.tour(r.user("resetchannels", "-info"), log.option())
	redistest.Eventually(r, "both clients have logged", func() bool {
		return log.count("may not subscribe") >= 2 && log.count("does not show the server's identity") >= 2
	})
	equal(r, "lines about channels", log.count("may not subscribe"), 2)
	equal(r, "lines about INFO", log.count("does not show the server's identity"), 2)
}

func TestAScriptThatFailsHalfWayLeavesNoKeyWithoutATTL(t *testing.T) {
	r := realRig(t)
	c := clientOn(t, r.user("-pexpire")())
	denied := []string{"can't run this command", "no permissions to run the 'pexpire' command"} // by server version
	r.says(try(r.ctx, c, "thin"), denied...)
	r.says(try(r.ctx, c, "full", reentrant.MaxHold(time.Hour)), denied...)
	equal(r, "key exists", r.exists("thin") || r.exists("full"), false)
}

func TestAnEvictingPolicyIsLoggedOnce(t *testing.T) {
	r := realRig(t, "maxmemory 1gb", "maxmemory-policy volatile-lru")
	var log logBook
	hook, renewed := renewals()
	r.lock(r.ctx, r.client(log.option(), hook), "a", reentrant.Lease(shortLease))
	r.awaitRenewals(renewed, 8)
	equal(r, "lines", log.count("volatile-lru"), 1)
}

func TestSentinelFailoverKeepsHoldersAndWaiters(t *testing.T) {
	t.Parallel()
	group := redistest.StartSentinelGroup(t, 2)
	r := newRig(t, group.Servers[0].Addr, group.Servers[0])
	r.tour(func() redis.UniversalClient { return group.Client(t) })

	hook, renewed := renewals()
	c := clientOn(t, group.Client(t), hook)
	lockCtx, h := r.lock(r.ctx, c, "a", reentrant.Lease(24*time.Second))
	waiting := clientOn(t, group.Client(t))
	waiter := r.queue(r.ctx, waiting, c, "a")
	r.awaitListening(waiting)
	group.Servers[0].Kill()
	r.awaitRenewals(renewed, 1)
	r.ok(context.Cause(lockCtx))
	r.ok(h.Unlock())
	equal(r, "the fence rose", r.granted(waiter).Fence() > h.Fence(), true)
}
