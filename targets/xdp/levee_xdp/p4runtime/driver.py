"""Serves P4Runtime for a card, for as long as the process lives."""

import asyncio
import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from finsy.proto import p4r
from google.protobuf.message import DecodeError
from grpc import StatusCode

from levee_xdp.errors import SwitchError
from levee_xdp.files import write_whole
from levee_xdp.p4runtime.card import Card, CardLost
from levee_xdp.p4runtime.device import Refusal
from levee_xdp.p4runtime.mirror import Mirror
from levee_xdp.p4runtime.server import address_in, serve

_POLL_SECONDS = 0.01
# 32 bits last 72 s at the 60 million packets a second of four 10G ports.
_REFRESH_SECONDS = 30
_RETRY_SECONDS = 0.5


class _Device:
    def __init__(self, card: Card, saved: Path) -> None:
        self._card, self._saved = card, saved
        self._failure: Exception | None = None
        self.pipeline: Mirror | None = None
        try:
            config = p4r.ForwardingPipelineConfig.FromString(saved.read_bytes())
            if program := card.resume(config):
                self.pipeline = Mirror(config, program)
        except (FileNotFoundError, DecodeError):
            pass
        except CardLost:
            raise
        except Refusal as refusal:
            print(f"{refusal}; the card must be loaded anew", file=sys.stderr, flush=True)

    async def verify(self, config: p4r.ForwardingPipelineConfig) -> None:
        self._card.verify(config)

    async def commit(self, config: p4r.ForwardingPipelineConfig, keep_state: bool) -> Mirror:
        if keep_state and self.pipeline:
            raise Refusal(StatusCode.UNIMPLEMENTED, "a card loses its entries with its pipeline")
        self._card.verify(config)
        self._saved.unlink(missing_ok=True)
        had_pipeline, self.pipeline = self.pipeline is not None, None
        try:
            pipeline = Mirror(config, await asyncio.to_thread(self._card.load, config))
            write_whole(self._saved, config.SerializeToString())
        except SwitchError as error:  # No retry will mend it.
            self._failure = error
            raise CardLost(str(error)) from None
        except Refusal as refusal:
            # The server must not go on with a pipeline that the card has lost.
            if had_pipeline or isinstance(refusal, CardLost):
                self._failure = CardLost(str(refusal))
            raise
        self.pipeline = pipeline
        return pipeline

    async def watch(self) -> None:
        refreshed = time.monotonic()
        while self._failure is None:
            await asyncio.sleep(_POLL_SECONDS)
            if self.pipeline:
                self.pipeline.poll_digests()
                if time.monotonic() - refreshed > _REFRESH_SECONDS:
                    self.pipeline.refresh_counters()
                    refreshed = time.monotonic()
        raise self._failure


def drive(open_card: Callable[[], Card], state_dir: Path) -> None:
    """Ends on SIGINT or SIGTERM. The card goes on as it was last told."""
    os.umask(0o077)  # The socket and the files give access to the cookie keys.
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        with (state_dir / "driver.lock").open("a") as lock, suppress(asyncio.CancelledError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            asyncio.run(_serve(open_card, state_dir.absolute()))
    except BlockingIOError:
        sys.exit(f"another driver is already using {state_dir}")
    except (SwitchError, Refusal, OSError) as error:
        sys.exit(str(error))


async def _serve(open_card: Callable[[], Card], state_dir: Path) -> None:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    address, told = address_in(state_dir), None
    while True:
        try:
            with closing(open_card()) as card:
                device = _Device(card, state_dir / "pipeline.config")
                async with serve(device, address):
                    print(address, flush=True)
                    told = None
                    await device.watch()
        except CardLost as error:
            if told != (told := str(error)):
                print(f"{error}; trying again", file=sys.stderr, flush=True)
            await asyncio.sleep(_RETRY_SECONDS)
