"""Reads and writes of multicast groups and clone sessions."""

from collections.abc import Iterable, Iterator, Sequence

from finsy.proto import p4r
from grpc import StatusCode

from levee_xdp.p4runtime.device import Refusal, ReplicaSets
from levee_xdp.p4runtime.values import from_bytes, invalid

_Message = p4r.PacketReplicationEngineEntry


class ReplicationService:
    """Holds plain sets of ports: one whole copy for each, with instance 0."""

    def __init__(self, groups: ReplicaSets, sessions: ReplicaSets) -> None:
        self._groups, self._sessions = groups, sessions

    def write(self, kind: int, message: _Message) -> None:
        group, session = message.multicast_group_entry, message.clone_session_entry
        if group.metadata or session.class_of_service or session.packet_length_bytes:
            raise _unimplemented("metadata, classes of service and truncation")
        if message.HasField("multicast_group_entry"):
            _write(kind, self._groups, group.multicast_group_id, group.replicas)
        else:
            _write(kind, self._sessions, session.session_id, session.replicas)

    def read(self, request: _Message) -> Iterator[p4r.Entity]:
        if not request.HasField("clone_session_entry"):
            wanted = request.multicast_group_entry.multicast_group_id
            for number, replicas in _read(self._groups, wanted):
                group = p4r.MulticastGroupEntry(multicast_group_id=number, replicas=replicas)
                yield _entity(_Message(multicast_group_entry=group))
        if not request.HasField("multicast_group_entry"):
            for number, replicas in _read(self._sessions, request.clone_session_entry.session_id):
                session = p4r.CloneSessionEntry(session_id=number, replicas=replicas)
                yield _entity(_Message(clone_session_entry=session))


def _entity(message: _Message) -> p4r.Entity:
    return p4r.Entity(packet_replication_engine_entry=message)


def _unimplemented(what: str) -> Refusal:
    return Refusal(StatusCode.UNIMPLEMENTED, f"replication does not support {what}")


def _existing(sets: ReplicaSets, number: int) -> Sequence[int]:
    ports = sets.get(number)
    if ports is None:
        raise Refusal(StatusCode.NOT_FOUND, f"there is no group or session {number}")
    return ports


def _write(kind: int, sets: ReplicaSets, number: int, replicas: Iterable[p4r.Replica]) -> None:
    if not number:
        raise invalid("groups and sessions are numbered from 1")
    if kind != p4r.Update.INSERT:
        _existing(sets, number)
    elif sets.get(number) is not None:
        raise Refusal(StatusCode.ALREADY_EXISTS, f"group or session {number} already exists")
    if kind == p4r.Update.DELETE:
        sets.delete(number)
        return
    ports = [_port(replica) for replica in replicas]
    if len(set(ports)) < len(ports):
        raise invalid("a replica is given twice")
    sets.put(number, ports)


def _port(replica: p4r.Replica) -> int:
    if replica.instance or replica.backup_replicas:
        raise _unimplemented("instances other than 0, or backup replicas")
    return from_bytes(replica.port, 32) if replica.HasField("port") else replica.egress_port


def _read(sets: ReplicaSets, wanted: int) -> list[tuple[int, list[p4r.Replica]]]:
    return [
        (number, [p4r.Replica(egress_port=port) for port in _existing(sets, number)])
        for number in ([wanted] if wanted else sets.numbers())
    ]
