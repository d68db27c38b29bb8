// Command benchmarks compares reentrant with other locks on a redis-server that it starts on
// loopback. It prints Markdown on standard output and its progress on standard error.
//
//	go run . -chart chart.svg
//	go run . -workloads hot -contenders all    # also the settings that the default run leaves out
//	go run . -workloads distinct -networks loopback -contenders reentrant -cpuprofile cpu.prof
//	go run . -workloads distinct-10000 -warmup 3s -length 5s    # one lock can take a second
//	go test -run '^$' -bench .    # Cluster, and DoAll against Locks in a row
//
// $REDIS_SERVER chooses another server. rueidislock's settings need Redis 7.0.5 or later, and the
// 1ms network needs Linux. Redisson runs where java and mvn are installed.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"time"
)

func main() {
	log.SetFlags(0)
	serveRelayIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out, progress io.Writer) (err error) {
	var p plan
	flags := flag.NewFlagSet("benchmarks", flag.ExitOnError)
	listFlag(flags, "workloads", &p.workloads, standardWorkloads, extraWorkloads)
	listFlag(flags, "networks", &p.networks, []network{loopback, oneMillisecond}, nil)
	listFlag(flags, "contenders", &p.contenders, standardContenders, extraContenders)
	flags.IntVar(&p.rounds, "rounds", 5, "rounds to take the median of")
	flags.DurationVar(&p.timing.length, "length", defaultTiming.length, "measured time of one contender in one round")
	flags.DurationVar(&p.timing.warmUp, "warmup", defaultTiming.warmUp, "unmeasured time before that")
	flags.DurationVar(&p.jitWarmUp, "jit", 30*time.Second, "unmeasured time that Redisson runs for before the first round")
	chart := flags.String("chart", "", "draw a chart in this .svg or .png `file`")
	profile := flags.String("cpuprofile", "", "write a CPU profile of the whole run to this `file`")
	if err := flags.Parse(args); err != nil {
		return err
	}
	flags.Visit(func(f *flag.Flag) {
		p.namedNetworks = p.namedNetworks || f.Name == "networks"
		p.namedContenders = p.namedContenders || f.Name == "contenders"
	})
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case p.rounds < 1 || p.timing.length <= 0 || p.timing.warmUp < 0 || p.jitWarmUp < 0:
		return errors.New("-rounds and -length must be positive, and -warmup and -jit must not be negative")
	case *chart != "" && !slices.Contains(chartFormats, chartFormat(*chart)):
		return errors.New("-chart must end in .svg or .png")
	}

	if *profile != "" {
		file, createErr := os.Create(*profile)
		if createErr != nil {
			return createErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	results, err := compare(ctx, p, log.New(progress, "", 0))
	if err != nil {
		return err
	}
	if _, err := io.WriteString(out, report(results)); err != nil || *chart == "" {
		return err
	}
	return drawChart(*chart, results)
}

// listFlag defines a flag that picks items by name. Without it, chosen is the standard ones.
func listFlag[T fmt.Stringer](flags *flag.FlagSet, name string, chosen *[]T, standard, extra []T) {
	all := slices.Concat(standard, extra)
	*chosen = standard
	usage := fmt.Sprintf("comma-separated `names` from %v, or all (default %v)", all, standard)
	flags.Func(name, usage, func(list string) (err error) {
		*chosen, err = pick(all, list)
		return err
	})
}

func pick[T fmt.Stringer](all []T, list string) ([]T, error) {
	if list == "all" {
		return all, nil
	}
	var chosen []T
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(all, func(item T) bool { return item.String() == name })
		if i < 0 {
			return nil, fmt.Errorf("%q is not one of %v", name, all)
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}
