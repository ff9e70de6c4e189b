"""Reads the manual's Markdown."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

CHECKOUT = Path(__file__).resolve().parents[2]
NAMES = ["README.md", *sorted(str(p.relative_to(CHECKOUT)) for p in CHECKOUT.glob("docs/**/*.md"))]


@dataclass(frozen=True)
class Command:
    line: str
    output: str | None
    """What the page shows it printing. A `sh` block shows nothing."""

    @property
    def words(self) -> list[str]:
        """Up to the first pipe or redirection, and without sudo."""
        line = re.split(r" (?:[|&]|\d?>)", self.line)[0]
        return shlex.split(line.removeprefix("sudo "), comments=True)

    def __str__(self) -> str:
        return " ".join(self.words)


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self) -> str | None:
        """The file that the reader is to save it as, which a first comment names."""
        named = re.match(r"# (\S+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def commands(self) -> list[Command]:
        text = self.text.replace("\\\n", "")
        if self.language == "sh":
            return [Command(line, None) for line in re.findall(r"^[^#\n].*", text, re.M)]
        if self.language == "console":
            before, *steps = re.split(r"^\$ ", text, flags=re.M)
            assert not before, f"output without a command: {before}"
            return [Command(*step.split("\n", 1)) for step in steps]
        return []


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tree = SyntaxTreeNode(MarkdownIt().enable("table").parse(path.read_text()))

    @property
    def blocks(self) -> list[Block]:
        return [Block(n.info, n.content) for n in find(self.tree, "fence", "code_block")]

    @property
    def commands(self) -> list[Command]:
        return [command for block in self.blocks for command in block.commands]

    @property
    def anchors(self) -> set[str]:
        """As GitHub makes them from the headings."""
        titles = (words_of(node).lower() for node in find(self.tree, "heading"))
        return {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}

    def rows(self) -> Iterator[tuple[str, dict[str, SyntaxTreeNode]]]:
        """Each row of each table, by column, with the heading that it stands under."""
        heading = ""
        for node in find(self.tree, "heading", "table"):
            if node.type == "heading":
                heading = words_of(node)
                continue
            header, *rows = find(node, "tr")
            columns = [words_of(cell) for cell in header.children]
            for row in rows:
                yield heading, dict(zip(columns, row.children, strict=True))


@cache
def page(name: str | Path) -> Page:
    return Page(CHECKOUT / name)


def find(node: SyntaxTreeNode, *types: str) -> list[SyntaxTreeNode]:
    return [each for each in node.walk() if each.type in types]


def words_of(node: SyntaxTreeNode) -> str:
    return "".join(each.content for each in find(node, "text", "code_inline"))


def code_in(node: SyntaxTreeNode) -> list[str]:
    return [each.content for each in find(node, "code_inline")]
