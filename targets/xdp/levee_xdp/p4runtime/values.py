"""Converts between integers and P4Runtime's byte strings and P4Data."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from finsy.proto import p4d, p4t
from grpc import StatusCode

from levee_xdp.p4runtime.device import Refusal

_T = TypeVar("_T")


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


def to_data(spec: p4t.P4DataTypeSpec, types: p4t.P4TypeInfo, fields: Iterator[int]) -> p4d.P4Data:
    """Takes as many of `fields` as the type has."""
    match spec.WhichOneof("type_spec"):
        case "struct":
            specs = [member.type_spec for member in types.structs[spec.struct.name].members]
            members = [to_data(each, types, fields) for each in specs]
            return p4d.P4Data(struct=p4d.P4StructLike(members=members))
        case "tuple":
            members = [to_data(each, types, fields) for each in spec.tuple.members]
            return p4d.P4Data(tuple=p4d.P4StructLike(members=members))
        case "new_type" if types.new_types[spec.new_type.name].HasField("original_type"):
            return to_data(types.new_types[spec.new_type.name].original_type, types, fields)
        case "bool":
            return p4d.P4Data(bool=bool(next(fields)))
        case "serializable_enum":
            return p4d.P4Data(enum_value=to_bytes(next(fields)))
        case "bitstring" if spec.bitstring.HasField("int"):
            sign = 1 << spec.bitstring.int.bitwidth - 1
            value = (next(fields) ^ sign) - sign
            size = max(value, ~value).bit_length() // 8 + 1
            return p4d.P4Data(bitstring=value.to_bytes(size, signed=True))
        case "bitstring":
            return p4d.P4Data(bitstring=to_bytes(next(fields)))
        case kind:
            raise Refusal(StatusCode.UNIMPLEMENTED, f"data of kind {kind} is not supported")
