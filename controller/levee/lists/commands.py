"""What `block`, `allow`, `unblock` and `disallow` do and say."""

from collections.abc import Sequence

from levee.addresses import packing, prefix_text, prefixes
from levee.cli_options import seconds_in
from levee.control_client import ask
from levee.errors import LeveeError
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee.store.ledger import FEED, LOGIN, LONGEST_REASON, Ruling
from levee.text import is_one_line

# Looking up what else covers a prefix is for people; a script that lists thousands wants speed.
_MOST_EXPLAINED = 100


def add(
    state: StateDir,
    verdict: str,
    typed: Sequence[str],
    lasts: str | None,
    reason: str,
    force: bool = False,
) -> str:
    targets = read_targets(typed)
    seconds = read_time(lasts)
    check_text("--reason", reason)
    terms = {"verdict": verdict, "seconds": seconds, "reason": reason, "force": force}
    spared = ask(state, "add", prefixes=list(map(bytes.hex, targets)), **terms) or ()
    lines = [f"{verdict} {_name(targets)}" + (f" for {lasts}" if lasts else "")]
    for target, ruling in _deciding(state, targets):
        if ruling.verdict != verdict:
            lines.append(
                f"{packing.show(target)} still passes, because allow wins; "
                f"`levee disallow {prefixes.show(ruling.prefix)}` ends that"
            )
    lines += (
        f"{address} still passes, since it has logged in over SSH; "
        f"`levee block --force {address}` ends that"
        for address in spared
    )
    return "\n".join(lines)


def remove(state: StateDir, verdict: str, typed: Sequence[str]) -> str:
    """Fails if another entry keeps the verdict as it was, since the command then did not work."""
    targets = read_targets(typed)
    in_hex = list(map(bytes.hex, targets))
    lifted = ask(state, "pardon", prefixes=in_hex) if verdict == "blocked" else 0
    removed = ask(state, "remove", verdict=verdict, prefixes=in_hex)
    lines = [f"automatic bans and limits lifted: {lifted:,}"] if lifted else []
    if remaining := [
        _still(target, ruling)
        for target, ruling in _deciding(state, targets)
        if ruling.verdict == verdict
    ]:
        raise LeveeError("\n".join(remaining + lines))
    if removed == len(targets):
        lines.append(f"no longer {verdict}: {_name(targets)}")
    elif removed:
        lines.append(
            f"no longer {verdict}: {removed:,} of {_name(targets)}; the others were not listed"
        )
    return "\n".join(lines) or f"no {verdict} entry is exactly {_name(targets)}; nothing changed"


def _still(target: bytes, ruling: Ruling) -> str:
    shown, source = packing.show(target), ruling.grounds.source
    fact = f"{shown} is still {ruling.verdict} by {prefixes.show(ruling.prefix)}"
    if source.startswith(FEED):
        return f"{fact}, which {source} lists; `levee allow {shown}` overrules a feed"
    if source == LOGIN:
        return f"{fact}, since it is logged in over SSH; `levee block --force {shown}` cuts it off"
    other_way = f", or run `levee allow {shown}`" if ruling.verdict == "blocked" else ""
    return f"{fact}; remove that{other_way}"


def _deciding(state: StateDir, targets: Sequence[bytes]) -> list[tuple[bytes, Ruling]]:
    some = targets[:_MOST_EXPLAINED]
    rulings = verdicts.rulings(state, list(map(prefixes.unpack, some)))
    return [(target, found[0]) for target, found in zip(some, rulings, strict=True) if found]


def read_time(lasts: str | None) -> float | None:
    return None if lasts is None else seconds_in("--for", lasts)


def check_text(option: str, text: str) -> None:
    if len(text) > LONGEST_REASON or not is_one_line(text):
        raise LeveeError(f"{option}: use one line of at most {LONGEST_REASON} printable characters")


def read_targets(typed: Sequence[str]) -> list[bytes]:
    """A range or a netmask may be spread over several arguments."""
    text = prefix_text.joined(prefix_text.plain(" ".join(typed)))
    try:
        words = text.replace(",", " ").split() or [""]
        return list(dict.fromkeys(packed for word in words for packed in prefix_text.read(word)))
    except ValueError as error:
        raise LeveeError(str(error)) from None


def _name(targets: Sequence[bytes]) -> str:
    return (
        ", ".join(map(packing.show, targets)) if len(targets) <= 3 else f"{len(targets):,} prefixes"
    )
