package reentrant

// Listening reports whether c has a waiter that knows it is in line, and a subscription that works.
func Listening(c *Client) bool {
	c.inbox.mu.Lock()
	defer c.inbox.mu.Unlock()
	return c.inbox.waiters > 0 && c.inbox.working.Load()
}

// Subscribed reports whether c has a subscription that works.
func Subscribed(c *Client) bool { return c.inbox.working.Load() }
