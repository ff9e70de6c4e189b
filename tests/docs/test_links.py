"""All that the manual points to exists, and so does all that points to the manual."""

import re
import subprocess
from urllib.parse import urlsplit

import pytest

from docs.pages import CHECKOUT, NAMES, code_in, find, page, words_of

FOLDERS = ("controller/", "docs/", "mininet/", "p4src/", "targets/", "tests/")


def local_links(name):
    """Each link's file and anchor."""
    here = page(name)
    for node in find(here.tree, "link", "image"):
        url = urlsplit(node.attrs.get("href") or node.attrs["src"])
        if not url.scheme:
            yield (here.path.parent / url.path).resolve() if url.path else here.path, url.fragment


@pytest.mark.parametrize("name", [*NAMES, "CHANGELOG.md"])
def test_links_anchors_and_paths_resolve(name):
    for file, anchor in local_links(name):
        assert file.exists(), file
        assert not anchor or anchor in page(file).anchors, f"{file}#{anchor}"
    for span in code_in(page(name).tree):
        if span.startswith(FOLDERS):
            assert any(CHECKOUT.glob(span)), span


def test_every_page_and_picture_can_be_reached_from_the_readme():
    reached = [CHECKOUT / "README.md"]
    for each in reached:  # The list grows.
        if each.suffix == ".md":
            reached += {file for file, _ in local_links(each)}.difference(reached)
    assert {file for file in CHECKOUT.glob("docs/**/*") if file.is_file()} <= set(reached)


def test_the_pages_that_the_code_names_exist():
    search = ["git", "grep", "-ohIE", r"\bdocs/[a-z/-]+\.md", "--", ":!*.md"]
    named = subprocess.check_output(search, cwd=CHECKOUT, text=True).split()
    assert set(named) <= set(NAMES)


def test_each_mechanism_of_the_papers_has_its_code_and_its_test():
    papers = page("docs/papers.md")
    rows = [row for _, row in papers.rows()]
    assert len({words_of(row["Paper"]) for row in rows}) == 5
    for row in rows:
        mechanism, tests = words_of(row["Mechanism"]), find(row["Test"], "link")
        if words_of(row["Code"]) == "None":
            assert words_of(row["Where Levee differs, and why"]), mechanism
            continue
        assert find(row["Code"], "link"), mechanism
        assert tests, mechanism
        for test in tests:
            source = (papers.path.parent / test.attrs["href"]).read_text()
            name = "_".join(["test", *words_of(test).split()])
            assert name in re.findall(r"def (test_\w+)", source), name
