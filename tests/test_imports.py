"""Imports run one way, also those inside functions."""

from collections import defaultdict
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import grimp
import pytest

from levee import defences

# Each may import only from those after it. The command line offers the lab, so it stands above it.
LAYERS = [
    ["levee.__main__"],
    ["levee.cli"],
    ["levee_lab"],
    ["levee"],
    ["levee_bmv2", "levee_netfpga", "levee_nfp", "levee_tofino"],
    ["levee_xdp"],
]
RANKS = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


@pytest.fixture(scope="module")
def graph():
    graph = grimp.build_graph(*(name for name in RANKS if "." not in name), cache_dir=None)
    for name in defences.MODULES.values():
        graph.add_import(importer="levee.defences", imported=name)
    return graph


@pytest.fixture(scope="module")
def imports(graph):
    return {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}


def layer(module):
    return module if module in RANKS else module.partition(".")[0]


def lineage(module, apart):
    """Its packages, and then itself."""
    parts = module.split(".")
    if module in RANKS:
        return [module]
    if module in apart:
        return [parts[0], module]
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def cycle(imports, between):
    """The imports that close a circle of the units that `between` gives, if there is one."""
    causes, sorter = defaultdict(list), TopologicalSorter()
    for importer, imported in sorted(imports):
        if units := between(importer, imported):
            causes[units].append(f"{importer} imports {imported}")
            sorter.add(*units)
    try:
        sorter.prepare()
    except CycleError as error:
        return [causes[pair][0] for pair in pairwise(reversed(error.args[1]))]
    return []


def where_they_part(importer, imported, apart=()):
    pairs = zip(lineage(importer, apart), lineage(imported, apart), strict=False)
    return next(((one, other) for one, other in pairs if one != other), None)


def test_each_layer_imports_only_from_those_below(imports):
    crossing = {(a, b) for a, b in imports if layer(a) != layer(b)}
    assert not {(a, b) for a, b in crossing if RANKS[layer(a)] >= RANKS[layer(b)]}


def test_no_modules_form_a_cycle(imports):
    assert not cycle(imports, lambda *both: both)


def test_no_packages_form_a_cycle(graph, imports):
    """The config is made of each feature's settings, which so lie below the rest of the feature."""
    settings = graph.find_upstream_modules("levee.config")
    assert not cycle(imports, partial(where_they_part, apart=settings))


def test_a_cycle_through_a_package_is_found():
    imports = {("a.b.one", "a.c"), ("a.c", "a.b.two")}
    assert not cycle(imports, lambda *both: both)
    assert sorted(cycle(imports, where_they_part)) == ["a.b.one imports a.c", "a.c imports a.b.two"]
