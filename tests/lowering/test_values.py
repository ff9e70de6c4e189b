"""Random expressions give in C what they give in Python's integers, or are refused."""

import operator
from contextlib import suppress
from random import Random

import pytest

from levee_xdp.errors import Unsupported
from levee_xdp.lowering import values
from lowering.host import print_words, printed

WIDTHS = (1, 3, 8, 16, 31, 32, 33, 48, 63, 64, 65, 100, 128, 200)
BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
SHIFTS = {"<<": operator.lshift, ">>": operator.rshift}
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
COMPARISONS |= {">": operator.gt, "<=": operator.le}


class Expressions:
    """Each is a Value and the integer that it stands for."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.inputs = []

    def number(self, width):
        edges = [0, 1, 2**width - 1, 2 ** (width - 1)]
        return self.random.choice(edges + [self.random.getrandbits(width)] * 4)

    def variable(self, width, number=None):
        number = self.number(width) if number is None else number
        first = len(self.inputs)
        self.inputs += [number >> at & 2**64 - 1 for at in range(0, width, 64)]
        return values.Value(width, lambda index: f"in[{first + index}]"), number

    def any(self, depth):
        random = self.random
        if depth == 0:
            width = random.choice(WIDTHS)
            if random.random() < 0.75:
                return self.variable(width)
            number = self.number(width) * random.choice([1, 1, -1])
            return values.constant(number), number
        (left, a), (right, b) = (self.any(random.randrange(depth)) for _ in range(2))
        width = random.choice(WIDTHS)
        match random.randrange(9):
            case 0:
                op = random.choice([*BITWISE])
                return values.bitwise(op, left, right), BITWISE[op](a, b)
            case 1:
                op = random.choice([*ARITHMETIC])
                return values.arithmetic(op, left, right), ARITHMETIC[op](a, b)
            case 2:
                op, by = random.choice([*SHIFTS]), random.choice([0, 1, 7, 32, 63, 64, 65, 130])
                amount = random.choice([values.constant(by), self.variable(8, by)[0]])
                return values.shift(op, left, amount), SHIFTS[op](a, by)
            case 3:
                op = random.choice([*COMPARISONS])
                if random.random() < 0.5:  # Random numbers would hardly ever be equal or close.
                    (left, a), flipped = self.variable(width), 1 << random.randrange(2 * width)
                    right, b = self.variable(width, (a ^ flipped) % 2**width)
                return values.compared(op, left, right), int(COMPARISONS[op](a, b))
            case 4:
                condition, holds = self.variable(1)
                return values.chosen(condition, left, right), a if holds else b
            case 5:
                (left, a), (right, b) = self.variable(width), self.variable(width)
                op = random.choice("+-")
                result = max(0, min(ARITHMETIC[op](a, b), 2**width - 1))
                return values.saturated(op, left, right, width), result
            case 6:
                parts = [(values.masked(left, 20), 20), (values.masked(right, width), width)]
                return values.joined(parts), a % 2**20 << width | b % 2**width
            case 7:
                return values.inverted(left), ~a
        return values.masked(left, width), a % 2**width

    def truth(self, depth):
        random = self.random
        if depth == 0:
            (left, a), b = self.variable(random.choice([1, 2])), random.randrange(3)
            right = random.choice([values.constant(b), self.variable(2, b)[0]])
            op = random.choice(["==", "!=", *COMPARISONS])
            return values.compared(op, left, right), int(COMPARISONS[op](a, b))
        (left, a), (right, b) = (self.truth(random.randrange(depth)) for _ in range(2))
        fixed = random.randrange(2)
        return random.choice(
            [
                (values.both(left, right), a & b),
                (values.either(left, right), a | b),
                (values.both(left, values.constant(fixed)), a & fixed),
                (values.either(values.constant(fixed), right), fixed | b),
                (values.negated(left), 1 - a),
                (values.is_set(left), a),
                (values.compared("==", left, values.constant(fixed)), int(a == fixed)),
            ]
        )

    def check(self, cases, directory):
        """Each case is the words of a value, and the integer that they must make."""
        inputs = f"static volatile u64 in[] = {{{', '.join(map(hex, self.inputs))}}};"
        lines = printed([inputs, *(print_words(words) for words, _ in cases)], directory)
        for line, (words, expected) in zip(lines, cases, strict=True):
            assert int(line, 16) == expected, words


@pytest.mark.parametrize("seed", range(2))
def test_random_expressions(seed, tmp_path):
    expressions, cases = Expressions(seed), []
    for _ in range(1200):
        width = expressions.random.choice(WIDTHS)
        with suppress(Unsupported):
            value, number = expressions.any(depth=4)
            assert value.width is None or 0 <= number < 2**value.width
            cases.append((value.words(width), number % 2**width))
    assert len(cases) > 700
    expressions.check(cases, tmp_path)


def test_what_a_condition_is_said_to_imply_is_true(tmp_path):
    expressions, cases = Expressions(0), []
    for _ in range(600):
        value, holds = expressions.truth(depth=3)
        cases += [(value.words(1), holds), *(([text], n) for text, n in value.implies[holds])]
    assert len(cases) > 1000
    expressions.check(cases, tmp_path)
