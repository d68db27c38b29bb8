// Command reentrant runs a job under a lock on Redis, and shows and frees locks.
//
//	reentrant run nightly-report -- ./report.sh
//
// docs/command.md is its manual.
package main

import (
	"fmt"
	"os"
	"reflect"
	"runtime/debug"

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
)

type commandLine struct {
	Server  serverFlags      `embed:""`
	Version kong.VersionFlag `help:"Show the version."`

	Run    runCommand    `cmd:"" help:"Hold a lock while a command runs: run NAME -- COMMAND..."`
	Status statusCommand `cmd:"" help:"Show a lock's holders and waiters."`
	List   listCommand   `cmd:"" help:"Show the locks that are in use."`
	Watch  watchCommand  `cmd:"" help:"Show each change of a lock's holders."`
	Unlock unlockCommand `cmd:"" help:"Take a lock away from its holders."`
}

func main() {
	if actAsGuard() {
		return
	}
	logging.Disable() // go-redis would repeat, once per attempt, the errors that it returns
	exit(execute(os.Args[1:]))
}

func execute(args []string) error {
	var line commandLine
	parser := kong.Must(&line,
		kong.Name("reentrant"),
		kong.Description("A reentrant lock on Redis, for cron jobs, scripts and operators."),
		kong.Vars{"version": version()},
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeVerbatim)),
		kong.Help(printHelp),
	)
	completeIfAsked(parser)
	command, err := parser.Parse(args)
	if err != nil {
		return usageError(fmt.Errorf("%s (see reentrant --help)", hidePasswords(err.Error())))
	}

	s, err := line.Server.open()
	if err != nil {
		return usageError(err)
	}
	defer s.close()
	return command.Run(s)
}

// decodeVerbatim replaces kong's decoder, which goes through JSON and so alters names and arguments
// that are not UTF-8.
func decodeVerbatim(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err != nil {
		return err
	}
	target.SetString(token.String())
	return nil
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "unknown"
}
