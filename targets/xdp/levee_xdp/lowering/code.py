"""Writes the statements of one function, and folds in what is known on the way to each.

A variable that holds a known constant is not stored. The store is made only on a jump to a label
where other paths bring other values. All jumps lead forwards, so one pass knows enough.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from levee_xdp.lowering import values
from levee_xdp.lowering.values import Value

# Pointers to headers are variables too. Their only constant is zero, for an invalid header.
POINTER, ABSENT = "at_", "absent_header"
# Code that works on copies of the headers has these in its frame, and no such pointers.
COPY = "copy_of_"
RESTART = "restart"
ALWAYS = values.constant(1)

Lane = tuple[str, ...]


@dataclass
class Known:
    # A variable that is not listed is still zero. None stands for a value that is in storage.
    variables: dict[str, int | None] = field(default_factory=dict)
    facts: dict[str, int] = field(default_factory=dict)
    # The headers that may have been edited, and "" for any other lasting effect.
    effects: frozenset[str] = frozenset()
    # For a variable that only repeats another, that other.
    originals: dict[str, str] = field(default_factory=dict)

    def copy(self) -> "Known":
        return Known(self.variables.copy(), self.facts.copy(), self.effects, self.originals.copy())


@dataclass
class Statement:
    text: str
    defines: str | None = None  # Then it does nothing else, and can go if nothing reads that.
    ends: bool = False


@dataclass
class Jump:
    condition: str | None
    target: str
    known: Known
    stores: dict[str, int] = field(default_factory=dict)


@dataclass
class Label:
    name: str
    ways_in: int


Item = Statement | Jump | Label
Route = Callable[[Lane, str], Lane | None]


class Code:
    """`route` gives the lane in which a jump goes on, or None to start again in other code."""

    def __init__(
        self, prefix: str, route: Route = lambda lane, _: lane, copies_headers: bool = False
    ) -> None:
        self.copies_headers = copies_headers
        self.items: list[Item] = []
        self.widths: dict[str, int] = {}
        self.named: set[str] = set()  # by this function itself
        self.known: Known | None = Known()
        self.lane: Lane = ()
        self.lanes: list[Lane] = [()]
        self._prefix, self._route = prefix, route
        self._waiting: defaultdict[str, list[Jump]] = defaultdict(list)
        self._labels = 0
        self._copy = ""

    @property
    def here(self) -> Known:
        assert self.known is not None, "unreachable code"
        return self.known

    @property
    def facts(self) -> dict[str, int]:
        return self.here.facts

    def get(self, name: str, width: int) -> Value:
        if original := self.here.originals.get(name):
            return self.get(original, self.widths[original])
        self.widths[name] = width
        self.named.add(name)
        number = self.here.variables.get(name, 0)
        number = self.facts.get(f"(u64){name}") if number is None else number
        return values.narrow(f"(u64){name}", width) if number is None else values.constant(number)

    def set(self, name: str, width: int, value: Value) -> None:
        self.widths[name] = width
        self.named.add(name)
        if value.constant is None:
            cast = "(u8 *)" if name.startswith(POINTER) else ""
            self.items.append(Statement(f"{name} = {cast}{value.scalar};", name))
        self._forget(name)
        self.here.variables[name] = value.constant
        source = value.scalar.removeprefix("(u64)")
        if source != name and self.widths.get(source, width + 1) <= width:
            self.here.originals[name] = source

    def give_away(self, widths: dict[str, int]) -> None:
        """Puts variables in storage, for code that reads or changes them unseen."""
        self.widths |= widths
        for name in widths:
            if (number := self.here.variables.get(name, 0)) is not None:
                self.items.append(Statement(store(name, number), name))
            self._forget(name)
            self.here.variables[name] = None

    def _forget(self, word: str) -> None:
        for fact in [text for text in self.facts if word in text]:
            del self.facts[fact]
        self.here.originals = dict(pair for pair in self.here.originals.items() if word not in pair)

    def say(self, text: str) -> None:
        """A statement that leaves nothing behind, or nothing that a second run would add to."""
        self.items.append(Statement(text))

    def move_cursor(self, text: str) -> None:
        self.say(text)
        self._forget("cursor")

    def effect(self, text: str) -> None:
        self.say(text)
        self.here.effects |= {""}

    def edit_packet(self, header: str, text: str) -> None:
        self.say(text)
        self._forget("load_")
        self.here.effects |= {header}

    def finish(self, verdict: str) -> None:
        self.items.append(Statement(f"return {verdict};", ends=True))
        self.known = None

    def jump(self, label: str, condition: Value = ALWAYS, rare: bool = False) -> None:
        """A rare jump starts again in other code, if there is any and nothing was done yet."""
        if self.known is None or condition.constant == 0:
            return
        lane = self._route(self.lane, RESTART if rare else label)
        if lane is not None and self._copy:
            lane = self.lane
        if lane is None and not self.here.effects:
            target = RESTART
        else:
            lane = self.lane if lane is None or rare else lane
            self.lanes += [lane] if lane not in self.lanes else []
            target = self._name(lane, label)

        test = None if condition.constant else condition.scalar
        jump = Jump(test and (f"UNLIKELY({test})" if rare else test), target, self.here.copy())
        self.items.append(jump)
        self._waiting[target].append(jump)
        if test:
            jump.known.facts.update(condition.implies[1])
            self.facts.update(condition.implies[0])
        else:
            self.known = None

    def place(self, label: str) -> bool:
        """Tells whether anything reaches the label."""
        self.jump(label)
        name = self._name(self.lane, label)
        jumps = self._waiting.pop(name, [])
        if jumps:
            self.items.append(Label(name, len(jumps)))
            self.known = _meet(jumps)
        return bool(jumps)

    @property
    def is_in_copy(self) -> bool:
        return bool(self._copy)

    def _name(self, lane: Lane, label: str) -> str:
        return f"{self._prefix}{self.lanes.index(lane)}_{self._copy}{label}"

    def new_label(self) -> str:
        self._labels += 1
        return f"step_{self._labels}"

    def when(self, condition: Value) -> Iterator[None]:
        """For use in a `for`, whose body is written only if the condition can hold."""
        if condition.constant is not None:
            yield from [None] * bool(condition.constant)
            return
        after = self.new_label()
        self.jump(after, values.negated(condition))
        yield
        self.place(after)

    @contextmanager
    def staying_in_lane(self) -> Iterator[None]:
        """For one more copy of some code, whose jumps all end within it."""
        self._copy = f"{self.new_label()}_"
        yield
        self._copy = ""

    def each_lane(self, order: Callable[[Lane], int]) -> Iterator[Lane]:
        """A lane is found while an earlier one is written."""
        written: set[Lane] = set()
        while len(written) < len(self.lanes):
            self.lane = min((lane for lane in self.lanes if lane not in written), key=order)
            written.add(self.lane)
            yield self.lane


class LoopCode(Code):
    """For a function whose jumps may lead back: nothing is known, and every value is stored."""

    def __init__(self) -> None:
        super().__init__("")
        self.read: set[str] = set()
        self.written: set[str] = set()

    def get(self, name: str, width: int) -> Value:
        self.widths[name] = width
        self.read.add(name)
        return values.narrow(f"(u64){name}", width)

    def set(self, name: str, width: int, value: Value) -> None:
        self.widths[name] = width
        self.written.add(name)
        self.say(f"{name} = {value.scalar};")

    def jump(self, label: str, condition: Value = ALWAYS, rare: bool = False) -> None:
        self.say(f"if ({'UNLIKELY' if rare else ''}({condition.scalar})) goto {label};")

    def place(self, label: str) -> bool:
        self.say(f"{label}:;")
        return True


def store(name: str, number: int) -> str:
    return f"{name} = {ABSENT if name.startswith(POINTER) else hex(number)};"


def _meet(jumps: list[Jump]) -> Known:
    first, *others = (jump.known for jump in jumps)
    differing = {
        name
        for other in others
        for name, _ in first.variables.items() ^ other.variables.items()
        if first.variables.get(name, 0) != other.variables.get(name, 0)
    }
    for jump in jumps:
        held = ((name, jump.known.variables.get(name, 0)) for name in differing)
        jump.stores = {name: number for name, number in held if number is not None}
    for other in others:
        first.facts = dict(first.facts.items() & other.facts.items())
        first.originals = dict(first.originals.items() & other.originals.items())
        first.effects |= other.effects
    first.variables.update(dict.fromkeys(differing))
    return first
