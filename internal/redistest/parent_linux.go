package redistest

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps cmd from outliving a test that is killed or times out.
func DieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
