package worker

import "github.com/reentrant/reentrant"

// A Verb says what a worker is to do.
type Verb string

// The verbs.
const (
	Lock          Verb = "lock"            // wait for Name, and keep the hold
	TryLock       Verb = "try lock"        // the same without the wait
	Unlock        Verb = "unlock"          // release the newest hold that was kept
	UnlockAsOwner Verb = "unlock as owner" // release Owner's newest level of Name, whoever took it
	Inspect       Verb = "inspect"
	Gather        Verb = "gather" // start Jobs, and answer once all are running; whoever gets in stays in
	Run           Verb = "run"    // let the gathered jobs go on, and answer once all have ended
)

// An Order is one request to a worker, which answers it before it reads the next.
type Order struct {
	Verb  Verb
	Name  string
	Owner reentrant.Owner // generated if empty
	Room  Room
	Jobs  []Job
}

// An Answer is the result of an Order.
type Answer struct {
	Err   string
	Busy  bool // Err matches ErrBusy
	Owner reentrant.Owner
	Count int
	Fence int64
	State reentrant.State
}

// Room is how much company a holder accepts: none, any reader, or up to a Limit.
type Room int

// The modes with no number of their own. Any other Room is a Limit.
const (
	Exclusive Room = 0
	Shared    Room = -1
)

// Mode returns what Inspect calls r.
func (r Room) Mode() (mode reentrant.Mode, limit int) {
	switch r {
	case Exclusive:
		return reentrant.ModeExclusive, 0
	case Shared:
		return reentrant.ModeShared, 0
	}
	return reentrant.ModeLimited, int(r)
}

func (r Room) options() []reentrant.LockOption {
	switch r {
	case Exclusive:
		return nil
	case Shared:
		return []reentrant.LockOption{reentrant.Shared()}
	}
	return []reentrant.LockOption{reentrant.Limit(int(r))}
}
