"""Lowers the deparser. Fields were edited in place, so it has work only if headers came or went."""

from functools import reduce

from levee_xdp.lowering import memory, values
from levee_xdp.lowering.actions import ONE, ZERO
from levee_xdp.lowering.headers import Header, Home
from levee_xdp.lowering.scope import Scope
from levee_xdp.lowering.values import Value


def _total(terms: list[Value]) -> Value:
    return reduce(lambda a, b: values.arithmetic("+", a, b, 16), terms, ZERO)


class Deparser:
    def __init__(self, scope: Scope) -> None:
        self.scope, self.code = scope, scope.code
        self.tail = scope.headers.tail
        self.front = scope.headers.emitted[: len(scope.headers.emitted) - len(self.tail)]

    def lower(self) -> None:
        code = self.code
        if code.copies_headers:
            self._write_back()
        reshaped = code.get("reshaped", 1) if self.scope.headers.keeps_order else ONE
        for _ in code.when(reshaped):
            self._make_room()
            for _ in code.when(values.is_set(code.get("tail_bytes", 16))):
                self._write_tail()
        for _ in code.when(code.get("is_cut", 1)):
            code.effect(f"if (cut_to(ctx, {code.get('cut', 32).scalar})) return XDP_DROP;")

    def _write_back(self) -> None:
        code = self.code
        for header in self.scope.headers.emitted:
            edited = code.get(f"edited_{header.symbol}", 1)
            for _ in code.when(values.both(edited, values.is_set(self._parsed(header)))):
                offset = code.get(f"offset_{header.symbol}", 16).scalar
                code.move_cursor(f"cursor = packet_start(ctx) + (opaque({offset}) & LAST_OFFSET);")
                code.say(f"if (!within(cursor, {header.size}, packet_end(ctx))) return XDP_DROP;")
                code.effect(f"COPY_BYTES(cursor, {self.scope.pointer(header)}, {header.size});")

    def _parsed(self, header: Header) -> Value:
        return self.code.get(f"bytes_{header.symbol}", 16)

    def _gone(self, header: Header) -> Value:
        return self.code.get(f"gone_{header.symbol}", 1)

    def _moved(self) -> Value:
        """Whether a header comes in front of others, or goes from there."""
        moved, hole = values.constant(not self.scope.headers.keeps_order), ZERO
        for header in self.front:
            if header.home is Home.VARIABLES:
                moved = values.either(moved, self.scope.is_valid(header))
                continue
            parsed, gone = values.is_set(self._parsed(header)), self._gone(header)
            stays = values.both(parsed, values.negated(gone))
            moved = values.either(moved, values.both(hole, stays))
            hole = values.either(hole, values.both(parsed, gone))
        return moved

    def _make_room(self) -> None:
        """Leaves `tail_bytes` free after the `front_bytes` of the other headers."""
        code = self.code
        sizes = [
            values.arithmetic("*", self.scope.is_valid(header), values.constant(header.size))
            for header in self.tail
        ]
        code.set("tail_bytes", 16, _total(sizes))
        room, parsed = code.get("tail_bytes", 16), code.get("parsed_bytes", 16)
        made = code.new_label()

        for _ in code.when(values.unlikely(self._moved())):
            self._gather()
            code.effect(f"long_result = put_gathered(ctx, {parsed.scalar}, {room.scalar});")
            code.say("if (long_result < 0) return XDP_DROP;")
            code.set("front_bytes", 16, values.narrow("long_result", 16))
            code.jump(made)
        if code.known:
            staying = [values.chosen(self._gone(h), ZERO, self._parsed(h)) for h in self.front]
            code.set("front_bytes", 16, _total(staying))
            removed = values.arithmetic("-", parsed, code.get("front_bytes", 16), 16)
            cut = values.chosen(
                code.get("is_cut", 1), code.get("cut", 32), values.constant(2**32 - 1)
            )
            sizes = [code.get("front_bytes", 16), removed, room, cut]
            resize = f"resize_tail(ctx, {', '.join(size.scalar for size in sizes)})"
            code.effect(f"if ({removed.scalar} != {room.scalar} && {resize}) return XDP_DROP;")
        code.place(made)

    def _contents(self, header: Header) -> Value:
        fields = header.fields.values()
        return values.joined([(self.scope.load(field), field.width) for field in fields])

    def _gather(self) -> None:
        """Lines the front headers up in the scratch buffer."""
        code = self.code
        code.effect("gather_begin();")
        for at, header in enumerate(self.front):
            if header.home is Home.VARIABLES:
                for _ in code.when(self.scope.is_valid(header)):
                    for done in range(0, header.size, 8):
                        size = min(8, header.size - done)
                        word = values.shifted(
                            self._contents(header), (done + size - header.size) * 8
                        )
                        code.effect(f"gather_word({word.word(0)}, {size});")
                continue
            start = code.get(f"start_{header.symbol}", 16)
            if self.scope.headers.keeps_order:
                start = _total([self._parsed(earlier) for earlier in self.front[:at]])
            size_left = values.chosen(self._gone(header), ZERO, self._parsed(header))
            if size_left.constant != 0:
                code.effect(f"gather_bytes(ctx, {start.scalar}, {size_left.scalar});")

    def _write_tail(self) -> None:
        code = self.code
        front = code.get("front_bytes", 16).scalar
        code.move_cursor(f"cursor = packet_start(ctx) + (opaque({front}) & LAST_OFFSET);")
        code.say("end = packet_end(ctx);")
        for header in self.tail:
            for _ in code.when(self.scope.is_valid(header)):
                code.say(f"if (!within(cursor, {header.size}, end)) return XDP_DROP;")
                stores = memory.store("cursor", 0, header.size * 8, self._contents(header))
                code.effect(" ".join(stores))
                code.move_cursor(f"cursor += {header.size};")
