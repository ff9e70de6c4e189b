"""BMv2's unbounded integers, as C expressions over 64-bit words."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from levee_xdp.errors import Unsupported

WORD = 64
ZERO = "0ULL"
ALL_ONES = (1 << WORD) - 1

Facts = tuple[tuple[str, int], ...]
_FOLD: dict[str, Callable[[int, int], int]] = {
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"+": operator.add, "-": operator.sub, "*": operator.mul},
    **{"==": operator.eq, "<": operator.lt, ">": operator.gt},
}


@dataclass(frozen=True)
class Value:
    """Words are made on demand, so a wide sum is refused only if its upper words are used."""

    width: int | None  # None where the value may be negative
    make_word: Callable[[int], str]
    constant: int | None = None
    # What is known of other C expressions once this one is found false, or true.
    implies: tuple[Facts, Facts] = ((), ())

    def word(self, index: int) -> str:
        if index < 0 or (self.width is not None and index * WORD >= self.width):
            return ZERO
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


def _folded(op: str, left: Value, right: Value) -> Value | None:
    if left.constant is not None and right.constant is not None:
        return constant(int(_FOLD[op](left.constant, right.constant)))
    for known, other in ((right, left), (left, right)):
        if known.constant == 0 and op in ("&", "*"):
            return known
        if known.constant == 0 and (op in ("|", "^", "+") or (op == "-" and known is right)):
            return other
        if op == "&" and known.constant is not None and other.width is not None:
            ones = (1 << other.width) - 1
            if known.constant & ones == ones:
                return other
    return None


def masked(value: Value, width: int) -> Value:
    return bitwise("&", value, constant((1 << width) - 1))


def inverted(value: Value) -> Value:
    if value.constant is not None:
        return constant(~value.constant)
    return Value(None, lambda index: f"(~{value.word(index)})")


def _widest(left: Value, right: Value) -> int | None:
    return None if left.width is None or right.width is None else max(left.width, right.width)


def bitwise(op: str, left: Value, right: Value) -> Value:
    if folded := _folded(op, left, right):
        return folded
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


def arithmetic(op: str, left: Value, right: Value, width: int | None = None) -> Value:
    """The caller may know that the result fits a `width`."""
    if folded := _folded(op, left, right):
        return folded
    if width is None and op != "-" and left.width is not None and right.width is not None:
        width = left.width + right.width if op == "*" else max(left.width, right.width) + 1
    return _low_word_only(lambda: f"({left.word(0)} {op} {right.word(0)})", width, "arithmetic")


def shifted(value: Value, up: int) -> Value:
    """Shifts by a constant; a negative one shifts down."""
    if value.constant is not None:
        return constant(value.constant << up if up >= 0 else value.constant >> -up)
    if not up:
        return value

    def word(index: int) -> str:
        first, spill = divmod(index * WORD - up, WORD)
        if not spill:
            return value.word(first)
        parts = (value.word(first), f">> {spill}"), (value.word(first + 1), f"<< {WORD - spill}")
        return f"({' | '.join(f'{part} {how}' for part, how in parts if part != ZERO) or ZERO})"

    return Value(None if value.width is None else max(0, value.width + up), word)


def shift(op: str, value: Value, amount: Value) -> Value:
    if amount.constant is not None:
        return shifted(value, amount.constant if op == "<<" else -amount.constant)
    by = amount.scalar
    if op == ">>":
        return Value(value.width, lambda _: f"shift_down({value.scalar}, {by})")
    return _low_word_only(lambda: f"shift_up({value.word(0)}, {by})", None, "variable shifts")


def negated(truth: Value) -> Value:
    if truth.constant is not None:
        return constant(not truth.constant)
    return Value(1, lambda _: f"(u64)!{truth.scalar}", implies=truth.implies[::-1])


def unlikely(truth: Value) -> Value:
    if truth.constant is not None:
        return truth
    return Value(1, lambda _: f"(u64)UNLIKELY({truth.scalar})", implies=truth.implies)


def both(left: Value, right: Value) -> Value:
    for known, other in ((left, right), (right, left)):
        if known.constant is not None:
            return other if known.constant else known
    text = f"(u64)({left.scalar} && {right.scalar})"
    return Value(1, lambda _: text, implies=((), left.implies[1] + right.implies[1]))


def either(left: Value, right: Value) -> Value:
    return negated(both(negated(left), negated(right)))


def compared(op: str, left: Value, right: Value, facts: Mapping[str, int] = {}) -> Value:
    """`facts` may already know the answer."""
    if op in _OPPOSITES:
        return negated(compared(_OPPOSITES[op], left, right, facts))
    if folded := _folded(op, left, right):
        return folded
    width = _widest(left, right)
    if op == "==" and width is not None and width > WORD:
        differences = " | ".join(bitwise("^", left, right).words(width))
        return narrow(f"(u64)(({differences}) == 0)", 1)

    text = f"(u64)({left.scalar} {op} {right.scalar})"
    if text in facts:
        return constant(facts[text])
    if_false: Facts = ((text, 0),)
    if_true: Facts = ((text, 1),)
    if op == "==" and right.constant is not None:
        if_true += ((left.scalar, right.constant),)
        if left.width == 1 and right.constant <= 1:
            if_true += left.implies[right.constant]
            if_false += ((left.scalar, 1 - right.constant), *left.implies[1 - right.constant])
    return Value(1, lambda _: text, implies=(if_false, if_true))


_OPPOSITES = {"!=": "==", "<=": ">", ">=": "<"}


def is_set(value: Value, facts: Mapping[str, int] = {}) -> Value:
    return compared("!=", value, constant(0), facts)


def chosen(condition: Value, yes: Value, no: Value) -> Value:
    if condition.constant is not None:
        return yes if condition.constant else no
    test = condition.scalar
    return Value(_widest(yes, no), lambda index: f"({test} ? {yes.word(index)} : {no.word(index)})")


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
        result = bitwise("|", shifted(result, width), part)
    return result
