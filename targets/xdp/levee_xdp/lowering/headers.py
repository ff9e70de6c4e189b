"""Decides where each header of a pipeline lives while a packet is processed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from levee_xdp.errors import Unsupported

Json = dict[str, Any]


class Home(Enum):
    METADATA = auto()
    PACKET = auto()  # parsed and never added: its fields are edited where they lie
    VARIABLES = auto()  # the program can add it, so the deparser writes it
    RUN = auto()  # a varbit header or a stack of them: only a length is kept


@dataclass(frozen=True)
class Field:
    header: "Header"
    name: str
    offset: int
    width: int


@dataclass(eq=False)
class Header:
    name: str
    home: Home
    layout: list[list[Any]]
    capacity: int = 1
    longest: int = 0  # bytes in one piece of a run
    parsed: bool = False

    @cached_property
    def fields(self) -> dict[str, Field]:
        fields, offset = {}, 0
        for name, width, *_ in self.layout:
            if self.home is not Home.RUN:
                fields[name] = Field(self, name, offset, width)
                offset += width
        return fields

    @property
    def size(self) -> int:
        return sum(field.width for field in self.fields.values()) // 8

    @property
    def symbol(self) -> str:
        return symbol(self.name)


def symbol(name: str) -> str:
    """A C identifier; different names never give the same one."""
    return re.sub(r"[^A-Za-z0-9_]|(?<=_)_", lambda found: f"__{ord(found[0]):x}_", name)


def primitives(pipeline: Json) -> Iterator[Json]:
    for action in pipeline["actions"]:
        yield from action["primitives"]
    for state in pipeline["parsers"][0]["parse_states"]:
        yield from (op["parameters"][0] for op in state["parser_ops"] if op["op"] == "primitive")


class Headers:
    def __init__(self, pipeline: Json) -> None:
        if pipeline["header_unions"]:
            raise Unsupported("header unions")
        types = {kind["name"]: kind for kind in pipeline["header_types"]}
        added = {
            call["parameters"][0]["value"]
            for call in primitives(pipeline)
            if call["op"] in ("add_header", "assign_header")
        }
        self.by_name = {
            header["name"]: _placed(header, types[header["header_type"]], header["name"] in added)
            for header in pipeline["headers"]
        }
        names = {header["id"]: header["name"] for header in pipeline["headers"]}
        for stack in pipeline["header_stacks"]:
            members = [names[number] for number in stack["header_ids"]]
            if members and self.by_name[members[0]].home is Home.RUN:
                first = self.by_name[members[0]]
                run = Header(stack["name"], Home.RUN, first.layout, len(members), first.longest)
                self.by_name |= dict.fromkeys([stack["name"], *members], run)

        self.states: dict[str, Json] = {
            state["name"]: state for state in pipeline["parsers"][0]["parse_states"]
        }
        for state in self.states:
            for header in self.extracted_in(state):
                header.parsed = True
        order = pipeline["deparsers"][0]["order"]
        self.emitted = self._emitted(order)
        self.keeps_order = self._keeps_order()

    def __getitem__(self, name: str) -> Header:
        if name not in self.by_name:
            raise Unsupported("operations on header stacks with fixed-width fields")
        return self.by_name[name]

    def whole(self, name: str) -> Header:
        header = self[name]
        if header.name != name:
            raise Unsupported("single members of a varbit header stack")
        return header

    def all(self) -> list[Header]:
        return list(dict.fromkeys(self.by_name.values()))

    def extracted_in(self, state: str) -> list[Header]:
        return [
            self.whole(op["parameters"][0]["value"])
            for op in self.states[state]["parser_ops"]
            if op["op"] in ("extract", "extract_VL")
        ]

    def successors(self, state: str) -> list[str]:
        return [way["next_state"] for way in self.states[state]["transitions"] if way["next_state"]]

    def reachable_from(self, state: str) -> set[str]:
        reached: set[str] = set()
        pending = self.successors(state)
        while pending:
            if (following := pending.pop()) not in reached:
                reached.add(following)
                pending += self.successors(following)
        return reached

    @cached_property
    def tail(self) -> list[Header]:
        """The last headers emitted, which the parser never fills: writing them moves no other."""
        last = max((at for at, header in enumerate(self.emitted) if header.parsed), default=-1)
        return self.emitted[last + 1 :]

    def _emitted(self, order: list[str]) -> list[Header]:
        emitted: list[Header] = []
        for name in order:
            header = self[name]
            if header.capacity > 1 and not name.endswith("[0]"):
                continue
            if (
                header.capacity > 1
                and sum(self[each] is header for each in order) != header.capacity
            ):
                raise Unsupported("single members of a varbit header stack")
            emitted.append(header)
        return [header for header in emitted if header.parsed or header.home is Home.VARIABLES]

    def _keeps_order(self) -> bool:
        """Whether a packet whose headers all stay valid needs no deparsing."""
        before: dict[Header, set[Header]] = {header: set() for header in self.all()}
        for state in self.states:
            here = self.extracted_in(state)
            later = [h for other in self.reachable_from(state) for h in self.extracted_in(other)]
            for at, header in enumerate(here):
                for following in here[at + 1 :] + later:
                    before[following].add(header)
        for header, earlier in before.items():
            if header in earlier and header.capacity == 1:
                raise Unsupported("extracting one header twice")
            if any(header in before[other] for other in earlier - {header}):
                if header.home is Home.RUN:
                    raise Unsupported("varbit headers that alternate with other headers")
                return False

        parsed = [header for header in self.all() if header.parsed]
        ops = (op["op"] for state in self.states.values() for op in state["parser_ops"])
        return (
            not {"advance", "shift"} & set(ops)
            and all(self.emitted.count(h) == 1 and h.home is not Home.VARIABLES for h in parsed)
            and all(
                self.emitted.index(other) <= self.emitted.index(header)
                for header in parsed
                for other in before[header]
            )
        )


def _placed(header: Json, kind: Json, added: bool) -> Header:
    layout = kind["fields"]
    if any(len(field) > 2 and field[2] for field in layout):
        raise Unsupported("signed fields")
    if any(field[1] == "*" for field in layout):
        if len(layout) > 1 or added or header["metadata"]:
            raise Unsupported("varbit fields that are copied, or that share their header")
        return Header(header["name"], Home.RUN, layout, longest=kind["max_length"])
    home = Home.METADATA if header["metadata"] else Home.VARIABLES if added else Home.PACKET
    return Header(header["name"], home, layout)


def in_order(successors: dict[str, list[str]]) -> list[str]:
    """The nodes of an acyclic graph, each before its successors."""
    return list(TopologicalSorter(successors).static_order())[::-1]
