//go:build go1.25

package batch

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestALoneItemGoesAtOnceAndTheRestTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		var batches []string
		batcher := Batcher[int]{Group: NewGroup(), Workers: 1, Size: 5, Weigh: func(n int) int { return n }}
		batcher.Handle = func(_ *Worker, items []int) {
			batches = append(batches, fmt.Sprint(time.Since(began), items))
			time.Sleep(time.Second)
		}
		batcher.Add(1)
		synctest.Wait()
		for _, n := range []int{2, 3, 9, 1} {
			batcher.Add(n)
		}
		batcher.Group.Wait(time.Hour)
		if want := []string{"0s [1]", "1s [2 3]", "2s [9]", "3s [1]"}; !slices.Equal(batches, want) {
			t.Errorf("got %q, want %q", batches, want)
		}
		if took := time.Since(began); took != 4*time.Second+linger {
			t.Errorf("the worker ended after %v", took)
		}
	})
}

func TestALoadedBatcherLetsSmallBatchesGrow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, batches := time.Now(), make(chan string, 10)
		batcher := Batcher[int]{Group: NewGroup(), Workers: 8, Size: 8, Busy: 2}
		batcher.Handle = func(_ *Worker, items []int) {
			batches <- fmt.Sprint(time.Since(began), items)
			time.Sleep(time.Second)
		}
		for _, items := range [][]int{{1, 2, 3, 4}, {5}, {6}, {7}} {
			batcher.Add(items...)
			synctest.Wait()
		}
		for _, want := range []string{"0s [1 2 3 4]", "0s [5 6]", "1s [7]"} {
			if got := <-batches; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		batcher.Group.Wait(time.Hour)
	})
}

func TestAStalledWorkerIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, events := time.Now(), make(chan string, 10)
		batcher := Batcher[time.Duration]{Group: NewGroup(), Workers: 1, Size: 1}
		batcher.Handle = func(w *Worker, items []time.Duration) {
			inTime := w.Block(2*time.Second, func(context.Context) { time.Sleep(items[0]) },
				func() { events <- fmt.Sprint(time.Since(began), " stalled") })
			events <- fmt.Sprint(time.Since(began), " ", inTime)
		}
		batcher.Add(time.Minute, time.Second)
		for _, want := range []string{"2s stalled", "3s true", "1m0s false"} {
			if got := <-events; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	})
}

func TestABatcherStillServesAfterStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, served := time.Now(), 0
		batcher := Batcher[int]{Group: NewGroup(), Workers: 1, Size: 1, Handle: func(*Worker, []int) { served++ }}
		batcher.Group.Stop()
		batcher.Add(1, 2)
		batcher.Group.Wait(time.Hour)
		if served != 2 || time.Since(began) != 0 {
			t.Errorf("served %d in %v, want 2 and no lingering", served, time.Since(began))
		}
	})
}
