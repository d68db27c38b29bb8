package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
)

const exitCodeHelp = `
Exit codes:
  run exits with the command's own code, or with one of these.
  1        The output could not be written.
  64       A bad flag, name or URL.
  69       Redis could not be reached, refused the request, or is recovering.
  70       The wait could never end, because it was part of a deadlock.
  74       The lock was lost. The command may have done some of its work.
  75       The lock was busy. For run, --busy-exit changes this code.
  126      The command could not be executed.
  127      The command was not found.
  128 + N  Signal N ended the command, or the wait for the lock.
`

func printHelp(options kong.HelpOptions, ctx *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, ctx); err != nil {
		return err
	}
	_, err := fmt.Fprint(ctx.Stdout, exitCodeHelp)
	return err
}

// completeIfAsked answers a shell's Tab key, and exits. A COMP_LINE for another program was only
// inherited, and must not turn a run into a success that did nothing.
func completeIfAsked(parser *kong.Kong) {
	if line := strings.Fields(os.Getenv("COMP_LINE")); len(line) > 0 && strings.HasSuffix(line[0], parser.Model.Name) {
		kongplete.Complete(parser)
	}
}
