"""Entries and data come out of the server as they went in, whatever their neighbours are."""

import json
from mmap import mmap

import pytest
from finsy.proto import p4d, p4r, p4t
from hypothesis import given
from hypothesis import strategies as st

from levee_xdp.p4runtime.tables import TableService
from levee_xdp.p4runtime.values import data_writer, to_bytes
from levee_xdp.storage import Layout
from levee_xdp.storage.table import MemoryTable
from xdp.client import INFO, INSERT, action, entry, exact, prefix, sample_config

(SHAPE,) = (
    table
    for table in Layout(json.loads(sample_config().p4_device_config)).tables
    if table.name == "Route.routes"
)
(ROUTES,) = (table for table in INFO.tables if table.preamble.name == SHAPE.name)
ACTIONS = [action("discard"), action("send", b"\1"), action("send", b"\2"), action("flood", b"\1")]


def route(kind, length, chosen, metadata):
    network = [prefix(to_bytes(1 << 48 - length), length)] if length else []
    return entry("routes", exact(to_bytes(kind)), *network, action=chosen, metadata=metadata)


@given(
    st.dictionaries(
        st.tuples(st.sampled_from([0, 1, 0x88B5]), st.sampled_from([0, 1, 24, 48])),
        st.tuples(st.sampled_from(ACTIONS), st.sampled_from([b"", b"", b"note"])),
    )
)
def test_a_wildcard_read_gives_each_entry_as_it_was_written(rows):
    table = MemoryTable(SHAPE, mmap(-1, SHAPE.end), is_new=True)
    service = TableService(ROUTES, {a.preamble.id: a for a in INFO.actions}, table, {}, False)
    for key, rest in rows.items():
        service.write(INSERT, route(*key, *rest).table_entry)
    found = [entity.SerializeToString() for entity in service.read(p4r.TableEntry())]
    assert [*map(p4r.Entity.FromString, found)] == [route(*k, *rest) for k, rest in rows.items()]


@pytest.mark.parametrize(("bits", "signed"), [(0, b"\0"), (128, b"\0\x80"), (0x1FF, b"\xff")])
def test_nested_data_takes_its_fields_in_order(bits, signed):
    inner = {"tuple": {"members": [{"bool": {}}, {"serializable_enum": {"name": "e"}}]}}
    members = [{"bitstring": {"int": {"bitwidth": 9}}}, inner, {"bitstring": {"bit": {}}}]
    data = p4d.P4Data()
    write = data_writer(p4t.P4DataTypeSpec(tuple={"members": members}), p4t.P4TypeInfo())
    write(data, iter([bits, 0, 3, 256]))
    pair = {"tuple": {"members": [{"bool": False}, {"enum_value": b"\3"}]}}
    expected = [{"bitstring": signed}, pair, {"bitstring": b"\1\0"}]
    assert data == p4d.P4Data(tuple={"members": expected})
