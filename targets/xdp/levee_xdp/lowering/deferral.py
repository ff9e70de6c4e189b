"""Puts off the end of the parser until ingress first needs it, so an early drop never pays."""

from collections.abc import Iterator

from levee_xdp.lowering.headers import Headers, Json


def mentioned(node: object) -> Iterator[tuple[str, ...]]:
    """The fields, as (header, field), and the whole headers, as (header,), in a piece of JSON."""
    if isinstance(node, dict):
        if node.get("type") == "field" or "target" in node:
            yield tuple(node.get("target") or node["value"])
        elif node.get("type") in ("regular", "stack", "header", "header_stack"):
            yield (node["value"],)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from mentioned(child)


class Deferred:
    """What the parser states from one state on read or write."""

    def __init__(self, headers: Headers, state: str) -> None:
        self.state = state
        states = [headers.states[name] for name in {state, *headers.reachable_from(state)}]
        self._names = {*mentioned(states)}
        self._headers = {name[0] for name in self._names}
        # Not its whole header, which a drop names.
        self._names.add(("standard_metadata", "parser_error"))

    def needed_by(self, nodes: list[Json]) -> bool:
        for name in mentioned(nodes):
            whole = len(name) == 1 and name[0] in self._headers
            if whole or name in self._names or name[:1] in self._names:
                return True
        return False
