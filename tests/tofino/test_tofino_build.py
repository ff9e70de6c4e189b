"""The Tofino build, around stand-ins for tools that take minutes, and the committed P4Info."""

import json
import os

import pytest
from finsy import P4Schema

from levee.p4runtime import pipeline
from levee_tofino import report
from levee_tofino.build import COMPILER, DEVICE_CONFIG, PIPE, BuildError, build, pack
from levee_tofino.chips import CHIPS
from levee_xdp.pipeline_build import HARDWARE, P4INFO, STAMP, committed, sources_hash

TOFINO = CHIPS["tofino"]
each_chip = pytest.mark.parametrize("chip", CHIPS.values(), ids=CHIPS)


def schema_of(directory):
    return pipeline.Schema(P4Schema(directory / P4INFO).p4info)


def finished(directory, parser):
    (directory / PIPE).mkdir()
    (directory / PIPE / "tofino.bfa").write_text(f"parser ingress:\n  states:\n{parser}")
    (directory / PIPE / "tofino.bin").write_bytes(b"\0\1\2")
    (directory / PIPE / "context.json").write_text('{\n  "tables": []\n}')
    (directory / P4INFO).write_bytes((TOFINO.committed / P4INFO).read_bytes())


@each_chip
def test_the_p4info_is_not_stale(chip):
    stamp = (chip.committed / STAMP).read_text().strip()
    assert stamp == sources_hash(chip.source), "the P4 has changed; run: make tofino"


@each_chip
def test_the_controller_sees_what_it_sees_on_bmv2(chip):
    """So that what the packet tests show of that build holds for this one's tables."""

    def shape(schema, table):
        keys, actions = schema.layout(table)
        return keys, {name.rpartition(".")[2]: given for name, given in actions.items()}

    real, model = schema_of(chip.committed), schema_of(committed(HARDWARE))
    assert {name: shape(real, name) for name in real.tables} == {
        name: shape(model, name) for name in model.tables
    }
    assert real.enums == model.enums
    assert real.digests.keys() == model.digests.keys()
    assert real.counters["outcomes"].size == model.counters["outcomes"].size


def test_the_controller_pushes_the_config_that_the_driver_reads(tmp_path):
    finished(tmp_path, "      match: [ half ]\n")
    pack(TOFINO, tmp_path)
    assert pipeline.load("tofino", tmp_path).config.p4_device_config == (
        b'\5\0\0\0levee\3\0\0\0\0\1\2\x0d\0\0\0{"tables":[]}\0\0\0\0'
    )


def test_a_parser_without_its_conditions_is_not_packed(tmp_path):
    finished(tmp_path, "      match: [ ctr_neg, ctr_zero ]\n")
    with pytest.raises(BuildError, match="misread every frame"):
        pack(TOFINO, tmp_path)
    assert not (tmp_path / DEVICE_CONFIG).exists()


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match=f"{COMPILER} is not on PATH"):
        build(TOFINO, tmp_path)


def test_a_failed_build_leaves_no_older_config(tmp_path, monkeypatch):
    for tool in (COMPILER, "bfas"):
        (tmp_path / tool).write_text("#!/bin/sh\necho too many stages; exit 1\n")
        (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (tmp_path / DEVICE_CONFIG).touch()
    with pytest.raises(BuildError, match=r"refused the program; see .*build\.log"):
        build(TOFINO, tmp_path)
    assert "too many stages" in (tmp_path / "build.log").read_text()
    assert not (tmp_path / DEVICE_CONFIG).exists()


def test_the_report_adds_up_the_compilers(tmp_path):
    def stage(number, srams, *tables):
        return {
            "stage_number": number,
            "rams": {"nRows": 8, "nColumns": 10, "srams": [{}] * srams},
            "tcams": {"nRows": 12, "nColumns": 2, "tcams": [{}] * bool(tables)},
            "logical_tables": {"ids": [{"table_name": name} for name in tables]},
        }

    stages = [
        stage(0, 3, "tbl_In_first_steps_a", "tbl_Out_late_steps_a", "ports"),
        stage(1, 4, "tbl_In_last_steps_a", "tbl_Out_late_steps_b"),
        stage(2, 0),
    ]
    fields = [
        {"field_info": {"field_name": name, "gress": gress, "bit_width": 128}}
        for name in ("p.luggage.sip.v0", "p.luggage.sip.$valid", "p.hdr.tcp.seq")
        for gress in ("ingress", "egress")
    ]
    (tmp_path / "logs").mkdir()
    resources = {"resources": {"mau": {"nStages": 20, "mau_stages": stages}}}
    (tmp_path / "logs/resources.json").write_text(json.dumps(resources))
    (tmp_path / "logs/phv.json").write_text(json.dumps({"fields": fields}))

    usage = report.read(tmp_path)
    assert usage == report.Usage((2, 20), (7, 1600), (2, 480), (1, 2, 1), 16)
    assert "125.0 M such packets a second for each pipe (computed" in report.text(usage)
