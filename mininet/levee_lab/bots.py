"""A botnet that completes its handshakes and asks the lab's server for its page.

It runs on the attacker host, and ends at its time or when its input closes.
"""

import json
import os
import re
import select
import socket
import struct
import sys
import time
from collections import deque
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from itertools import islice
from multiprocessing import get_context

from levee.gate.methods.work import WAIT_SECONDS
from levee_lab import browser, plan, website
from levee_lab.linux import raise_file_limit

# Shorter than the wait for a second SYN, so that a bot's rate is all that it sends.
_CONNECT_SECONDS = 0.9
_ANSWER_SECONDS = 4.0
_TICK_SECONDS = 0.005
_MOST_A_TICK = 200
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_COOKIE = re.compile(rb"(?i)set-cookie: ([^;]+)")


class Tactic(StrEnum):
    IGNORE = "ignore"
    KEEP_ALIVE = "keep-alive"
    SOLVE = "solve"
    SHARE = "shared-pass"
    WAIT = "no-javascript"


@dataclass
class Record:
    """When things happened, in seconds from the start."""

    attempts: int = 0
    passes: int = 0
    connected: list[float] = field(default_factory=list)
    served: list[float] = field(default_factory=list)
    refused: list[float] = field(default_factory=list)


@dataclass
class _Bot:
    address: str
    cookie: bytes = b""
    answer: Future[str] | None = None
    answer_at: float = 0
    line: "_Line | None" = None


@dataclass
class _Line:
    bot: _Bot
    end: socket.socket
    path: str
    is_connected: bool = False
    asked_at: float | None = None
    heard: bytes = b""


def _take_only_spare_cpu() -> None:
    """Real bots solve on their own machines, and not on the cores of the site and its visitors."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


class _Botnet:
    def __init__(self, tactic: Tactic, size: int) -> None:
        self.record = Record()
        self._tactic = tactic
        self._bots = [_Bot(str(address)) for address in islice(plan.FORGED_IPV4.hosts(), size)]
        self._lines: dict[int, _Line] = {}
        self._connecting: deque[tuple[float, _Line]] = deque()
        self._asking: deque[tuple[float, _Line]] = deque()
        self._poll = select.epoll()
        self._solver = ProcessPoolExecutor(1, get_context("spawn"), _take_only_spare_cpu)
        self._now = 0.0

    def attack(self, rate: int, seconds: float) -> None:
        self._poll.register(sys.stdin, select.EPOLLIN)
        start, turn = time.monotonic(), 0
        while self._now < seconds:
            time.sleep(_TICK_SECONDS)
            self._now = time.monotonic() - start
            due = int(self._now * rate)
            for number in range(turn, min(due, turn + _MOST_A_TICK)):
                self._act(self._bots[number % len(self._bots)])
                turn += 1
            for descriptor, _ in self._poll.poll(0):
                if descriptor == sys.stdin.fileno():
                    seconds = 0
                elif line := self._lines.get(descriptor):
                    self._attend(line)
            self._give_up()
        for line in list(self._lines.values()):
            self._close(line)
        self._solver.shutdown(cancel_futures=True)

    def _act(self, bot: _Bot) -> None:
        path = "/"
        if bot.answer:
            if not bot.answer.done() or self._now < bot.answer_at:
                return
            path, bot.answer = bot.answer.result(), None
        if bot.line:
            if bot.line.is_connected and bot.line.asked_at is None:
                self.record.attempts += 1
                self._ask(bot.line)
            return
        self.record.attempts += 1
        end = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        end.bind((bot.address, 0))
        end.connect_ex((plan.SERVER.ipv4, website.PORT))
        line = self._lines[end.fileno()] = _Line(bot, end, path)
        bot.line = line if self._tactic is Tactic.KEEP_ALIVE else None
        self._poll.register(end, select.EPOLLOUT)
        self._connecting.append((self._now, line))

    def _ask(self, line: _Line) -> None:
        cookie = b"Cookie: %b\r\n" % line.bot.cookie if line.bot.cookie else b""
        line.asked_at, line.heard = self._now, b""
        self._asking.append((self._now, line))
        with suppress(OSError):  # The next read says the same.
            line.end.send(b"GET %b HTTP/1.1\r\nHost: lab\r\n%b\r\n" % (line.path.encode(), cookie))

    def _attend(self, line: _Line) -> None:
        if not line.is_connected:
            if line.end.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                return self._close(line)
            line.is_connected = True
            self.record.connected.append(self._now)
            self._poll.modify(line.end, select.EPOLLIN)
            return self._ask(line)
        try:
            data = line.end.recv(65536)
        except OSError:
            data = b""
        if not data:
            return self._close(line)
        line.heard += data
        if line.asked_at is not None and self._understand(line.bot, line.heard):
            line.asked_at = None
            if not line.bot.line:
                self._close(line)

    def _understand(self, bot: _Bot, reply: bytes) -> bool:
        """Whether the bot has heard all that it wants of the reply."""
        status = reply[9:12]
        if status == b"303" and (cookie := _COOKIE.search(reply)):
            self.record.passes += 1
            for holder in self._bots if self._tactic is Tactic.SHARE else [bot]:
                holder.cookie = cookie[1]
            return True
        if status == b"503" and self._answers(bot):
            if puzzle := browser.puzzle(reply):
                self._take_up(bot, *puzzle)
            elif b"</html>" not in reply:
                return False
        (self.record.served if status == b"200" else self.record.refused).append(self._now)
        return True

    def _answers(self, bot: _Bot) -> bool:
        if self._tactic is Tactic.SHARE:
            return bot is self._bots[0] and not (bot.answer or self.record.passes)
        return self._tactic in (Tactic.SOLVE, Tactic.WAIT) and not bot.answer

    def _take_up(self, bot: _Bot, challenge: str, bits: int) -> None:
        if self._tactic is Tactic.WAIT:
            bot.answer, bot.answer_at = Future(), self._now + WAIT_SECONDS
            bot.answer.set_result(browser.waited(challenge))
        else:
            bot.answer = self._solver.submit(browser.solved, challenge, bits)

    def _give_up(self) -> None:
        while self._connecting and self._connecting[0][0] < self._now - _CONNECT_SECONDS:
            _, line = self._connecting.popleft()
            if not line.is_connected:
                self._close(line)
        while self._asking and self._asking[0][0] < self._now - _ANSWER_SECONDS:
            asked_at, line = self._asking.popleft()
            if line.asked_at == asked_at:
                self._close(line)

    def _close(self, line: _Line) -> None:
        if self._lines.pop(line.end.fileno(), None):
            line.end.close()
            line.bot.line = None


def main(tactic: str, size: str, rate: str) -> None:
    """Waits for a line with the seconds to run."""
    raise_file_limit()
    botnet = _Botnet(Tactic(tactic), int(size))
    print("ready", flush=True)
    botnet.attack(int(rate), float(sys.stdin.readline()))
    print(json.dumps(asdict(botnet.record)))


if __name__ == "__main__":
    main(*sys.argv[1:])
