package reentrant

import (
	"sync"
	"time"
)

// A verb is an operation of the script. A call runs its verbs in this order, so that a release
// frees a lock for an acquisition beside it.
type verb uint8

const (
	verbRelease verb = iota
	verbCancel
	verbDrop
	verbForce
	verbKeep
	verbAcquire
	verbNewest
	verbInspect
)

var verbNames = [...]string{"release", "cancel", "drop", "force", "keep", "acquire", "newest", "inspect"}

// An op is one operation on one lock, on its way through the store.
type op struct {
	// What to do. The caller sets these before the store sees the op.
	verb       verb
	renewal    bool // travels in a lane of its own
	general    bool // it is known not to find a thin lock
	key        string
	parameters string
	subject    string
	owner      string
	retryUntil time.Time
	then       func(*op) // receives the finished op, which nobody awaits; must not block
	straggler  *grant    // hears of an attempt that came back after its caller had stopped waiting

	// The store's notes. They belong to whichever goroutine is moving the op along.
	slot       uint16
	withSource bool // Redis did not know the script
	alone      bool // its slot is migrating, so a call may name only one key
	askAt      string
	failures   int

	outcome // to be read once the op has finished

	wake  chan struct{} // has room for a signal from finish and one from timer
	timer *time.Timer   // await's; kept with the op so that both are reused

	mu       sync.Mutex // guards the fields below
	boarded  *node      // where the op was last sent; nil until then
	finished bool
	interest interest
	setback  error // why the last attempt did not finish the op
}

// An outcome is what became of an op.
type outcome struct {
	reply
	err        error
	sent       time.Time // when the attempt that was answered began
	unsure     bool      // an attempt may have run without our hearing of it
	replicated bool      // the server has replicas, so its grants need their confirmation
	node       *node     // nil if the op was never sent
}

// interest is how much the caller still cares for an op's outcome.
type interest uint8

const (
	awaited   interest = iota
	unwatched          // nobody listens, but the op should still happen
	withdrawn          // the op must not be sent again
)

// frees reports whether others wait for as long as the op has not happened.
func (o *op) frees() bool { return o.verb <= verbCancel }

// needsReplicas reports whether a failover that forgot the op would do harm.
func (o *op) needsReplicas() bool { return o.verb == verbAcquire || o.renewal || o.frees() }

// weight is roughly what the op costs Redis, with a thin renewal of a short key as 1.
func (o *op) weight() int {
	weight := 8
	switch {
	case o.general && o.verb == verbInspect:
		weight = batchWeight // a page fills a call
	case o.general:
	case o.renewal:
		weight = 1
	case o.verb == verbAcquire || o.verb == verbRelease:
		weight = 2
	}
	return weight + len(o.key)/512
}

// board notes that the op is being sent to n, and returns false if it must not be.
func (o *op) board(n *node) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.interest == withdrawn {
		return false
	}
	o.boarded = n
	return true
}

// progress returns where the op was sent, if anywhere, and whether it has finished.
func (o *op) progress() (n *node, finished bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.boarded, o.finished
}

// setBack notes why the op must be sent again, and returns who still cares.
func (o *op) setBack(cause error) interest {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setback = cause
	return o.interest
}

// leave ends the caller's wait for the reason why, unless the op has just finished.
func (o *op) leave(why error) outcome {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.finished {
		return o.outcome
	}
	o.interest = withdrawn
	if o.frees() || o.verb == verbKeep {
		o.interest = unwatched
	}
	return outcome{err: withLastFailure(why, o.setback), unsure: o.boarded != nil, node: o.boarded}
}

// finish delivers the outcome. The store must not touch the op afterwards.
func (o *op) finish(err error) {
	o.mu.Lock()
	o.err, o.node, o.finished = err, o.boarded, true
	interest, then, straggler, sent := o.interest, o.then, o.straggler, o.node != nil
	o.mu.Unlock()
	switch {
	case then != nil:
		then(o)
	case interest == awaited:
		o.wake <- struct{}{}
	case straggler != nil && sent:
		straggler.straggled()
	}
}
