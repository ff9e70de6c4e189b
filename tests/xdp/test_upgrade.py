"""What a released switch holds in the kernel outlives an upgrade, which finds it by these names."""

import pytest

from levee.p4runtime import pipeline
from levee_xdp.build import Build

# The block and allow lists are left out: the ledger restores them.
RELEASED = {
    "ports": "lv_85261b5ded93",
    "servers4": "lv_1b724f9edba3",
    "servers6": "lv_5b7234f51d9e",
    "services": "lv_7df398cac1cd",
    "clock": "lv_377f0bcdd886",
    "limits": "lv_29aaf7adbf0a",
    "whitelist": "lv_c7d199f5a98b",
    "keys": "lv_87003b248542",
    "sources": "lv_94468a332842",
    "destinations": "lv_8ca89c8b5893",
    "rewrites": "lv_9e1c1f219700",
    "station_reports": "lv_4f6cb93667da",
    "clock_offset": "lv_bea3a24e27ca",
    "profiles": "lv_e61d70a96d14",
    "challenged_at": "lv_b1e7563810a0",
    "recent_proofs": "lv_73c326b58ac1",
    "bloom_cells": "lv_da31a27c44c4",
    "bloom_allowances": "lv_5c459cad937d",
    "flow_tags": "lv_dad12c7f62de",
    "the flows": "lv_95d23dc5a020",
    "flows_begun": "lv_fc3661b551ff",
    "flow_spilled": "lv_e2bc8b9ddc90",
}


@pytest.fixture(scope="module")
def names():
    return {region.kernel_name for region in Build(pipeline.load("xdp").config).layout.regions}


@pytest.mark.parametrize("kept", RELEASED)
def test_the_shipped_pipeline_takes_over(names, kept):
    assert RELEASED[kept] in names, "its name, key, actions or fellow registers have changed"
