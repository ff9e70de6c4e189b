"""The memory layout of ports, multicast groups and clone sessions, which output.h reads."""

from levee_xdp.storage.region import Region, kernel_name

NO_PORT = 511
REPLICA_PORTS = 32
REPLICA_SETS = 65536
IFINDEX_SLOTS = 65536

# A secret that marks bundles, then for each interface its port XOR NO_PORT: zero is unknown.
BUNDLE_MARK_AT = 0
PORTS_AT = 8
WIRING = Region("wiring", PORTS_AT + 2 * IFINDEX_SLOTS, "lv_wiring")

# For each identifier a mask of ports, then whether it exists: a set may be empty.
GROUPS = Region("multicast_groups", 8 * REPLICA_SETS, kernel_name("multicast groups"))
SESSIONS = Region("clone_sessions", 8 * REPLICA_SETS, kernel_name("clone sessions"))

C_CONSTANTS = {
    "NO_PORT": NO_PORT,
    "REPLICA_PORTS": REPLICA_PORTS,
    "REPLICA_SETS": REPLICA_SETS,
    "IFINDEX_SLOTS": IFINDEX_SLOTS,
    "BUNDLE_MARK_AT": BUNDLE_MARK_AT,
    "PORTS_AT": PORTS_AT,
}
