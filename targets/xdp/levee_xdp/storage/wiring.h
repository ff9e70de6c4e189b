// Which interface each port is, and which ports each replica set has.

#define ETHERNET_BYTES 14
#define MAC_BYTES 6

INLINE u32 port_of(u32 ifindex) {
    return (AT(u16, wiring + PORTS_AT, 2 * (u64)(ifindex % IFINDEX_SLOTS)) ^ NO_PORT) & NO_PORT;
}

INLINE u32 ifindex_of(u64 port) {
    return AT(u32, wiring + IFINDEXES_AT, 4 * (opaque(port) & NO_PORT));
}

// The port that stands for this machine's own network stack, or NO_PORT.
INLINE u32 host_port(void) {
    return (AT(u16, wiring, HOST_PORT_AT) ^ NO_PORT) & NO_PORT;
}

// Between XDP and the host's side, a secret in place of the source MAC address marks a frame.
INLINE u64 source_mac(const u8 *data, const u8 *end) {
    return data + ETHERNET_BYTES <= end ? AT(u64, data, 4) >> 16 : 0;
}

// What the host's side needs to make the clone of a packet that XDP has passed.
struct ticket {
    u8 kept[TICKET_BYTES - MAC_BYTES], source[MAC_BYTES];
};

INLINE struct ticket *ticket_of(u64 number) {
    return (struct ticket *)(wiring + TICKETS_AT) + (opaque(number) & (TICKETS - 1));
}

INLINE u32 replica_ports(const u8 *sets, u64 number) {
    return number < REPLICA_SETS ? AT(u32, sets, 8 * AT_MOST(opaque(number), REPLICA_SETS - 1)) : 0;
}

INLINE u32 group_ports(u32 group) {
    return replica_ports(multicast_groups, group);
}

INLINE u32 clone_ports(u32 session) {
    return replica_ports(clone_sessions, session);
}
