"""Runs the lab in network, mount and PID namespaces of its own.

The lab is process 1 there. When it ends, however it ends, the kernel ends every process that it
started, and their interfaces, eBPF programs and temporary files go with them.
"""

import os
import select
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from levee_lab import linux
from levee_lab.errors import LabError

# Inside the lab this is an empty file system in memory.
SCRATCH = Path("/run")
INTERRUPTED = 128 + signal.SIGINT


def run_sealed(lab: Callable[[], int], *, interactive: bool = False) -> int:
    """Calls `lab` in a sealed child process, and returns its exit status.

    Ctrl-C ends the lab, unless it is `interactive` and so handles the key itself. The caller can
    start no process or thread afterwards.
    """
    try:
        linux.call("unshare", linux.CLONE_NEWPID)
    except OSError as error:
        raise LabError(
            f"cannot make namespaces ({error.strerror}); a container needs --privileged"
        ) from error
    parent = os.pidfd_open(os.getpid())
    child = os.fork()
    if child == 0:
        os._exit(_be_process_one(lab, parent))
    if interactive:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except KeyboardInterrupt:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        return INTERRUPTED


def _be_process_one(lab: Callable[[], int], parent: int) -> int:
    try:
        linux.call("prctl", linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        parent_already_died = select.select([parent], [], [], 0)[0]
        if parent_already_died:
            return INTERRUPTED
        linux.call("unshare", linux.CLONE_NEWNET | linux.CLONE_NEWNS)
        for mount in (
            ["--make-rprivate", "/"],
            ["-t", "proc", "proc", "/proc"],
            ["-t", "tmpfs", "-o", "mode=0755", "lab", str(SCRATCH)],
        ):
            subprocess.run(["mount", "--no-mtab", *mount], check=True)
        return lab()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BaseException:
        # Nothing may unwind into the frames that the fork copied from the parent.
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
