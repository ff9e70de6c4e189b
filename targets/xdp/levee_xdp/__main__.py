"""`python -m levee_xdp`: the switch by itself, for a controller in another process."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from levee_xdp.errors import SwitchError
from levee_xdp.switch import XdpSwitch, detach


def main(
    state_dir: Path,
    interfaces: Annotated[list[str] | None, typer.Argument(help="Ports 1, 2 and so on.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Take the switch off the wire.")] = False,
) -> None:
    """Serve P4Runtime in STATE_DIR, and attach each pipeline as soon as it is committed."""
    if stop == bool(interfaces):
        raise typer.BadParameter("give either the interfaces or --stop")
    try:
        if interfaces:
            asyncio.run(_serve(dict(enumerate(interfaces, 1)), state_dir))
        else:
            detach(state_dir)
    except SwitchError as error:
        raise SystemExit(f"levee_xdp: {error}") from None


async def _serve(ports: dict[int, str], state_dir: Path) -> None:
    async with XdpSwitch(ports, state_dir, attaches_at_commit=True) as switch:
        print(switch.address, flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    typer.run(main)
