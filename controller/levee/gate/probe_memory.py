"""What the probes have learnt, kept for a restart during an attack.

By then the server is slow, which must not become its baseline. And with its accept queue full it
answers no SYN, so the switch would not report it, and no probe would find out what it speaks.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from levee.gate.detour import Server, Way
from levee.gate.site import Protocol
from levee.state_dir import StateDir

SAVE_SECONDS = 15
SUSPICION_SECONDS = 4 * SAVE_SECONDS
WAY_SECONDS = 3600

_BASELINES, _SERVERS = "baselines", "gated-servers"
_MOST_BASELINES = 4096
_MICROSECONDS = 1e6


class Known(NamedTuple):
    server: Server
    way: Way
    protocol: Protocol
    is_suspected: bool


class Memory:
    def __init__(self, state: StateDir) -> None:
        self._state = state
        self._baselines = state.recall(_BASELINES)

    def baseline(self, page: str) -> float | None:
        saved = self._baselines.get(page, 0)
        return saved / _MICROSECONDS if saved > 0 else None

    def servers(self) -> Iterator[Known]:
        for key, saved_at in self._state.recall(_SERVERS).items():
            age = time.time() - saved_at
            with suppress(ValueError, TypeError):
                service, address, port, protocol, is_suspected, number, *hop = json.loads(key)
                server = Server(service, ip_address(address), port)
                if age < WAY_SECONDS:
                    way = Way(number, tuple(hop))
                    yield Known(server, way, protocol, is_suspected and age < SUSPICION_SECONDS)

    def save(self, baselines: Mapping[str, float], servers: Iterable[Known]) -> None:
        if baselines:
            fresh = {page: round(seconds * _MICROSECONDS) for page, seconds in baselines.items()}
            self._baselines = dict(list((self._baselines | fresh).items())[-_MOST_BASELINES:])
            self._state.remember(_BASELINES, self._baselines)
        keys = (
            json.dumps([service, str(address), port, protocol, is_suspected, way.key, *way.hop])
            for (service, address, port), way, protocol, is_suspected in servers
        )
        self._state.remember(_SERVERS, dict.fromkeys(keys, int(time.time())))
