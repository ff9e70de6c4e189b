"""Converts between integers and P4Runtime's byte strings and P4Data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from finsy.proto import p4d, p4t
from grpc import StatusCode

from levee_xdp.p4runtime.device import Refusal

_T = TypeVar("_T")

DataWriter = Callable[[p4d.P4Data, Iterator[int]], None]
"""Fills an empty message, with as many of the numbers as its type has fields."""


def invalid(message: str) -> Refusal:
    return Refusal(StatusCode.INVALID_ARGUMENT, message)


def by_id(objects: Mapping[int, _T], number: int, kind: str) -> _T:
    try:
        return objects[number]
    except KeyError:
        raise invalid(f"no {kind} has the id {number}") from None


def select(objects: Mapping[int, _T], number: int, kind: str) -> list[_T]:
    """In a read, the id 0 stands for every object."""
    return [by_id(objects, number, kind)] if number else list(objects.values())


def to_bytes(value: int) -> bytes:
    return value.to_bytes((value.bit_length() + 7) // 8 or 1)


def from_bytes(data: bytes, width: int) -> int:
    value = int.from_bytes(data)
    if not data or value >> width:
        raise Refusal(StatusCode.OUT_OF_RANGE, f"a value is empty or wider than {width} bits")
    return value


def data_writer(spec: p4t.P4DataTypeSpec, types: p4t.P4TypeInfo) -> DataWriter:
    match spec.WhichOneof("type_spec"):
        case "struct":
            members = types.structs[spec.struct.name].members
            return _members_writer("struct", (each.type_spec for each in members), types)
        case "tuple":
            return _members_writer("tuple", spec.tuple.members, types)
        case "new_type" if types.new_types[spec.new_type.name].HasField("original_type"):
            return data_writer(types.new_types[spec.new_type.name].original_type, types)
        case "bool":
            return _scalar_writer("bool", bool)
        case "serializable_enum":
            return _scalar_writer("enum_value", to_bytes)
        case "bitstring" if spec.bitstring.HasField("int"):
            return _scalar_writer("bitstring", partial(_signed, spec.bitstring.int.bitwidth))
        case "bitstring":
            return _scalar_writer("bitstring", to_bytes)
        case kind:
            raise Refusal(StatusCode.UNIMPLEMENTED, f"data of kind {kind} is not supported")


def _scalar_writer(kind: str, encode: Callable[[int], object]) -> DataWriter:
    return lambda data, fields: setattr(data, kind, encode(next(fields)))


def _members_writer(
    kind: str, specs: Iterable[p4t.P4DataTypeSpec], types: p4t.P4TypeInfo
) -> DataWriter:
    writers = [data_writer(spec, types) for spec in specs]

    def write(data: p4d.P4Data, fields: Iterator[int]) -> None:
        add = getattr(data, kind).members.add
        for writer in writers:
            writer(add(), fields)

    return write


def _signed(width: int, bits: int) -> bytes:
    sign = 1 << width - 1
    value = (bits ^ sign) - sign
    return value.to_bytes(max(value, ~value).bit_length() // 8 + 1, signed=True)
