"""Runs a command as if the shell had, and restarts the daemon if it dies meanwhile."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NoReturn

from clawmini.cli.invocation import Invocation
from clawmini.errors import ClawminiError
from clawmini.server import pidfile

_CHECK_SECONDS = 0.1
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def supervise(command: list[str], environment: dict[str, str], invocation: Invocation) -> int:
    """Returns the command's exit status, or minus the signal that ended it."""
    events: SimpleQueue[int] = SimpleQueue()  # each signal that arrives, and each wait status of the child
    # Before the child starts, so that no signal can end this process and leave the child behind.
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: events.put(signal.Signals(number)))
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise ClawminiError(f"cannot run {command[0]}: {error.strerror}") from None
    threading.Thread(target=_report_statuses, args=(child.pid, events), daemon=True).start()
    while True:
        try:
            event = events.get(timeout=_CHECK_SECONDS)
        except Empty:
            _restart_if_crashed(invocation)
            continue
        if isinstance(event, signal.Signals):
            _pass_on(event, child.pid)
        elif not os.WIFSTOPPED(event):
            child.returncode = os.waitstatus_to_exitcode(event)
            return child.returncode
        elif _is_in_foreground():
            os.kill(os.getpid(), signal.SIGSTOP)  # the shell gets the terminal back only once we stop too
            _pass_on(signal.SIGCONT, child.pid)


def _report_statuses(pid: int, events: SimpleQueue[int]) -> None:
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        events.put(status)
    events.put(status)


def _pass_on(number: int, pid: int) -> None:
    if not (number in _FROM_KEYS and _is_in_foreground()):  # else the terminal has sent it to both
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _restart_if_crashed(invocation: Invocation) -> None:
    """Restarts a daemon that crashed, and leaves one alone that `clawmini down` stopped."""
    with suppress(ClawminiError, OSError):  # the log says why, and the screen is the command's
        if pidfile.has_crashed(invocation.workspace):
            invocation.running_daemon()


def exit_like(status: int) -> NoReturn:
    """Ends this process as the command ended, so that a shell loop stops at Ctrl-C."""
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)
