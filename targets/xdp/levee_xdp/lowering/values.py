"""BMv2's unbounded integers, as C expressions over 64-bit words."""

from collections.abc import Callable
from dataclasses import dataclass

from levee_xdp.errors import Unsupported

WORD = 64
ALL_ONES = (1 << WORD) - 1


@dataclass(frozen=True)
class Value:
    """Words are made on demand, so a wide sum is refused only if its upper words are used."""

    width: int | None  # None where the value may be negative
    make_word: Callable[[int], str]
    constant: int | None = None

    def word(self, index: int) -> str:
        if index < 0 or (self.width is not None and index * WORD >= self.width):
            return "0ULL"
        return self.make_word(index)

    def words(self, width: int) -> list[str]:
        """The value cut to `width` bits, least significant word first."""
        cut = self if self.width is not None and self.width <= width else masked(self, width)
        return [cut.word(index) for index in range(word_count(width))]

    @property
    def scalar(self) -> str:
        if self.width is None or self.width > WORD:
            raise Unsupported("comparisons, shifts and indexes that need more than 64 bits")
        return self.word(0)


def word_count(width: int) -> int:
    return -(-width // WORD)


def constant(number: int) -> Value:
    width = number.bit_length() if number >= 0 else None
    return Value(width, lambda index: f"{number >> (index * WORD) & ALL_ONES:#x}ULL", number)


def narrow(text: str, width: int) -> Value:
    return Value(width, lambda _: text)


def truth(condition: str) -> Value:
    return narrow(f"(u64)({condition})", 1)


def masked(value: Value, width: int) -> Value:
    return bitwise("&", value, constant((1 << width) - 1))


def inverted(value: Value) -> Value:
    if value.constant is not None:
        return constant(~value.constant)
    return Value(None, lambda index: f"(~{value.word(index)})")


def _widest(left: Value, right: Value) -> int | None:
    return None if left.width is None or right.width is None else max(left.width, right.width)


def bitwise(op: str, left: Value, right: Value) -> Value:
    width = _widest(left, right)
    if op == "&":
        width = min((side.width for side in (left, right) if side.width is not None), default=None)
    return Value(width, lambda index: f"({left.word(index)} {op} {right.word(index)})")


def _low_word_only(text: Callable[[], str], width: int | None, what: str) -> Value:
    def word(index: int) -> str:
        if index:
            raise Unsupported(f"{what} wider than 64 bits")
        return text()

    return Value(width, word)


def arithmetic(op: str, left: Value, right: Value) -> Value:
    width = None
    if op != "-" and left.width is not None and right.width is not None:
        width = left.width + right.width if op == "*" else max(left.width, right.width) + 1
    return _low_word_only(lambda: f"({left.word(0)} {op} {right.word(0)})", width, "arithmetic")


def shifted(value: Value, up: int) -> Value:
    """Shifts by a constant; a negative one shifts down."""

    def word(index: int) -> str:
        first, spill = divmod(index * WORD - up, WORD)
        if not spill:
            return value.word(first)
        return f"({value.word(first)} >> {spill} | {value.word(first + 1)} << {WORD - spill})"

    return Value(None if value.width is None else max(0, value.width + up), word)


def shift(op: str, value: Value, amount: Value) -> Value:
    if amount.constant is not None:
        return shifted(value, amount.constant if op == "<<" else -amount.constant)
    by = amount.scalar
    if op == ">>":
        return Value(value.width, lambda _: f"shift_down({value.scalar}, {by})")
    return _low_word_only(lambda: f"shift_up({value.word(0)}, {by})", None, "variable shifts")


def compared(op: str, left: Value, right: Value) -> Value:
    width = _widest(left, right)
    if op in ("==", "!=") and width is not None and width > WORD:
        differences = " | ".join(bitwise("^", left, right).words(width))
        return truth(f"({differences}) {op} 0")
    return truth(f"{left.scalar} {op} {right.scalar}")


def chosen(condition: Value, yes: Value, no: Value) -> Value:
    return Value(
        _widest(yes, no),
        lambda index: f"({condition.scalar} ? {yes.word(index)} : {no.word(index)})",
    )


def saturated(op: str, left: Value, right: Value, width: int) -> Value:
    if width > WORD:
        raise Unsupported("saturating arithmetic wider than 64 bits")
    if op == "-":
        return narrow(f"subtract_to_zero({left.scalar}, {right.scalar})", width)
    return narrow(f"add_up_to({left.scalar}, {right.scalar}, {(1 << width) - 1:#x}ULL)", width)


def joined(parts: list[tuple[Value, int]]) -> Value:
    """Concatenates values of the given widths, most significant first."""
    result = constant(0)
    for part, width in parts:
        result = bitwise("|", shifted(result, width), part) if result.width else part
    return result
