"""`levee top`: asks the controller, draws, and waits for a key."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from levee.control_client import converse
from levee.errors import LeveeError
from levee.state_dir import StateDir
from levee.text import printable
from levee.watch import screen
from levee.watch.screen import View

_PATIENCE_SECONDS = 6
_PRINTED_LINES = 1000


def fetch(state: StateDir) -> View:
    request = {"command": "watch", "want": "overview"}
    view: View = converse(state, request, patience=_PATIENCE_SECONDS)
    return view


def fetch_with_rates(state: StateDir) -> View:
    """Rates take two looks."""
    time.sleep(fetch(state)["next_seconds"])
    return fetch(state)


def print_once(state: StateDir) -> None:
    console = Console()
    console.print(screen.draw(fetch_with_rates(state), _clock(), console.width, _PRINTED_LINES))


def run(state: StateDir, interval: float) -> None:
    console = Console()
    view: View | LeveeError = fetch(state)
    clock, due = _clock(), time.monotonic() + _pause(view, 0)
    with (
        suppress(KeyboardInterrupt),
        _wakers() as (keys, signals),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            live.update(_draw(view, clock, *console.size), refresh=True)
            ready = select.select([keys, signals], [], [], max(0, due - time.monotonic()))[0]
            if signals in ready:
                os.read(signals, 64)
            if keys in ready and (not (typed := os.read(keys, 64)) or b"q" in typed.lower()):
                return
            if time.monotonic() >= due:
                try:
                    view = fetch(state)
                except LeveeError as error:  # It may be back soon, as after a restart.
                    view = error
                clock, due = _clock(), time.monotonic() + _pause(view, interval)


def _pause(view: View | LeveeError, interval: float) -> float:
    return max(interval, 1 if isinstance(view, LeveeError) else view["next_seconds"])


def _draw(view: View | LeveeError, clock: str, width: int, height: int) -> Text:
    if isinstance(view, LeveeError):
        return Text(f"{clock}  {printable(str(view))}\nTrying again; q quits.", "bold red")
    return screen.draw(view, f"{clock}  q quits", width, height)


def _clock() -> str:
    return time.strftime("%H:%M:%S UTC", time.gmtime())


@contextmanager
def _wakers() -> Iterator[tuple[int, int]]:
    """Descriptors that become readable at a key, and at a change of the window's size."""
    keys, (signals, alarm) = sys.stdin.fileno(), os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(alarm)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the terminal is put right.
    modes = termios.tcgetattr(keys)
    tty.setcbreak(keys)
    try:
        yield keys, signals
    finally:
        with suppress(termios.error):  # It has hung up.
            termios.tcsetattr(keys, termios.TCSAFLUSH, modes)
