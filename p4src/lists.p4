// Routers never forward these, and without them no IPv6 neighbour can be reached.
#define IS_NEIGHBOUR_DISCOVERY (hdr.ipv6.isValid() && hdr.icmp.isValid() && hdr.ipv6.ttl == 255 \
    && hdr.icmp.kind >= 133 && hdr.icmp.kind <= 137)

#define PREFIX_LIST(list, field, capacity) \
    table list { \
        key = { field : lpm @name("source"); } \
        actions = { listed; @defaultonly NoAction; } \
        const default_action = NoAction; \
        size = capacity; \
    }

// Drops listed sources before any costlier work. An allow entry wins over a block entry.
control Lists(in headers_t hdr, inout metadata_t meta) {
    action listed() {}

    PREFIX_LIST(blocked4, hdr.ipv4.source, BLOCKED_IPV4)
    PREFIX_LIST(allowed4, hdr.ipv4.source, ALLOWED)
    PREFIX_LIST(blocked6, hdr.ipv6.source, BLOCKED_IPV6)
    PREFIX_LIST(allowed6, hdr.ipv6.source, ALLOWED)

    apply {
        if (hdr.ipv4.isValid()) {
            if (blocked4.apply().hit) {
                if (!allowed4.apply().hit) { meta.outcome = Outcome.blocked; FAST_PATH; }
            }
        } else if (hdr.ipv6.isValid() && !IS_NEIGHBOUR_DISCOVERY) {
            if (blocked6.apply().hit) {
                if (!allowed6.apply().hit) { meta.outcome = Outcome.blocked; FAST_PATH; }
            }
        }
    }
}
