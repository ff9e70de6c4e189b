"""Shares the tests out among pytest-xdist's workers.

A lane is a run of tests on one worker, so that they start their switch once. Tests marked `alone`
hold a deadline or need both cores: `make test` runs them afterwards, with no workers.
"""

import pytest

# The tests of these directories share a switch. Elsewhere each file stands by itself.
_SHARING = ("packets", "traffic")
_LONGEST_FIRST = ("test_oldest_kernel", "traffic-bmv2", "traffic-xdp", "packets-bmv2")


def _lane(item: pytest.Item) -> str:
    target = "bmv2" if item.get_closest_marker("bmv2") else "xdp"
    directory = item.path.parent.name
    return f"{directory if directory in _SHARING else item.path.stem}-{target}"


def _rank(item: pytest.Item) -> int:
    ranks = (n for n, name in enumerate(_LONGEST_FIRST) if _lane(item).startswith(name))
    return next(ranks, len(_LONGEST_FIRST))


def pytest_itemcollected(item: pytest.Item) -> None:
    item.add_marker(pytest.mark.xdist_group(_lane(item)))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=_rank)
