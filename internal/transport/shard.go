package transport

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/slot"
)

// findRecord sets the key of n's record. A node that takes a key over from another also takes over
// what the client remembers of that one, since it has probably replaced it.
func (c *cluster) findRecord(n *node) {
	var key string
	for rank := uint16(0); key == "" || c.primaryOf(key) != n.client; rank++ {
		if rank == slot.Count {
			return
		}
		key = c.Prefix.RecordKey(rank)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	if former := c.keepers[key]; former != nil && former != n {
		former.mu.Lock() // only here are two nodes locked, and c.mu keeps that to one goroutine
		n.tracker.Succeed(&former.tracker)
		former.mu.Unlock()
	}
	n.recordKey, c.keepers[key] = key, n
}

func (c *cluster) isPrimary(n *node) bool { return c.primaryOf(n.currentRecordKey()) == n.client }

// vote asks each primary who serves key. It returns how many primaries there are, and how many name n.
// It stops at a majority, so that one which is down costs nothing.
func (c *cluster) vote(ctx context.Context, n *node, key string) (primaries, agreeing int) {
	ranges := n.client.ClusterSlots(ctx).Val()
	ownerIn := func(ranges []redis.ClusterSlot) string {
		home := int(slot.Of(key))
		if i := slices.IndexFunc(ranges, func(r redis.ClusterSlot) bool { return r.Start <= home && home <= r.End }); i >= 0 {
			return ranges[i].Nodes[0].ID
		}
		return ""
	}
	self, voters := ownerIn(ranges), map[string]*redis.Client{}
	for _, r := range ranges {
		voters[r.Nodes[0].ID] = c.primaryOf(slot.Tagged("", uint16(r.Start))) //nolint:gosec // below 16384
	}
	votes := make(chan bool, len(voters))
	for _, voter := range voters {
		c.Group.Go(func() { votes <- voter != nil && self != "" && ownerIn(voter.ClusterSlots(ctx).Val()) == self })
	}
	for left := len(voters); left > 0 && 2*agreeing <= len(voters); left-- {
		select {
		case agrees := <-votes:
			if agrees {
				agreeing++
			}
		case <-ctx.Done():
			return len(voters), agreeing
		}
	}
	return len(voters), agreeing
}
