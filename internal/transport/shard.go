package transport

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/slot"
)

// findRecord returns the key of n's record, which is not leaving. A node that takes a key over from
// another also takes over what the client remembers of that one, since it has probably replaced it.
func (n *node) findRecord(leaving string) (key string) {
	c := n.cluster
	for rank := uint16(0); key == "" || key == leaving || c.primaryOf(key) != n.client; rank++ {
		if c == nil || rank == slot.Count {
			return n.currentRecordKey()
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
	c.keepers[key] = n
	return key
}

func (c *cluster) isPrimary(n *node) bool { return c.primaryOf(n.currentRecordKey()) == n.client }

// vote returns how many primaries there are, and how many of them name n as key's and can hear it. One
// that cannot hear it goes on naming it until the very moment of a failover. The count stops at a
// majority, so that a primary which is down costs nothing.
func (c *cluster) vote(ctx context.Context, n *node, key, channel string) (primaries, agreeing int) {
	ranges := slotsOf(ctx, n.client)
	self, voters := ownerOf(key, ranges), map[string]*redis.Client{}
	for _, r := range ranges {
		voters[r.Nodes[0].ID] = c.primaryOf(slot.Tagged("", uint16(r.Start))) //nolint:gosec // below 16384
	}
	votes := make(chan bool, len(voters))
	for _, voter := range voters {
		c.Group.Go(func() {
			votes <- voter != nil && self != "" && hears(ctx, voter, n.client, channel) && ownerOf(key, slotsOf(ctx, voter)) == self
		})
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

// hears reports whether a message that is published on one node reaches another over the cluster's bus.
func hears(ctx context.Context, listener, speaker *redis.Client, channel string) bool {
	sub, err := subscribe(ctx, listener, channel)
	defer func() { _ = sub.Close() }()
	if err == nil {
		err = speaker.Publish(ctx, channel, "").Err()
	}
	if err == nil {
		_, err = sub.ReceiveTimeout(ctx, evidenceTimeout)
	}
	return err == nil
}

func slotsOf(ctx context.Context, server *redis.Client) []redis.ClusterSlot {
	ranges := server.ClusterSlots(ctx).Val() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	return slices.DeleteFunc(ranges, func(r redis.ClusterSlot) bool { return len(r.Nodes) == 0 })
}

// ownerOf returns the id of key's primary, or "".
func ownerOf(key string, ranges []redis.ClusterSlot) string {
	home := int(slot.Of(key))
	if i := slices.IndexFunc(ranges, func(r redis.ClusterSlot) bool { return r.Start <= home && home <= r.End }); i >= 0 {
		return ranges[i].Nodes[0].ID
	}
	return ""
}
