// Leads a suspected server's new connections through the gate, a proxy with two ports.
//
// Its front takes the server's place in a splice, so it meets only proven clients. From its back
// it calls the server in the client's name, and from a port that clients next to never use.

const bit<16> FIRST_CLIENT_PORT = 1024;
const bit<32> GATE_REACH        = 1 << 23;  // wider than any window of the gate's

const bit<16> SERVER_REPORTS = 8;  // per service and window
STORAGE(bit<64>, HOP_CELLS) server_reports;

// A server that has answered a client, and the way to it.
struct server_t {
    service_t service;
    bit<32>   server;
    bit<16>   tcp_port;
    bit<1>    is_ipv6;
    bit<64>   address_high;
    bit<64>   address_low;
    port_t    port;
    mac_t     to;
    mac_t     from;
    bit<64>   tags;
}

struct detour_t {
    bool    gated;
    bool    alive;    // the gate is
    bool    wanted;   // a connection that this packet opens goes to the gate
    bool    overdue;  // older connections have had their time
    bool    steered;  // the packet's flow is a splice to the gate
    bool    behind;   // the packet is between the gate and the server, where nothing is judged
    bit<32> row;      // of the hop to a steered flow's client
    port_t  front;
    mac_t   gate;
    hop_t   hop;      // where the packet goes, if not where it was sent
}

// The gate's ports are none of the forwarder's, so nothing floods to them and a wire stays a wire.
control GatePorts(inout metadata_t meta) {
    action gate_port(bit<1> front) {
        meta.outcome = Outcome.forwarded;
        meta.peer = meta.in_port;
        meta.from_inside = front == 1;
        meta.allowed = front == 0;
    }

    table gate_ports {
        key = { meta.in_port : exact @name("port"); }
        actions = { gate_port; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    apply {
        if (meta.outcome == Outcome.no_port) { gate_ports.apply(); }
    }
}

control ReportServer(in headers_t hdr, in metadata_t meta) {
    apply {
        bit<64> cell;
        server_reports.read(cell, (bit<32>)meta.service);
        if (SPENT(cell, meta.now) >= SERVER_REPORTS) { return; }
        server_reports.write((bit<32>)meta.service, SPEND(cell, meta.now));

        hop_t hop;
        WayBack.apply(hdr, meta, hop);
        server_t found = { meta.service, meta.server, meta.ports[15:0], meta.is_ipv6, 0,
                           (bit<64>)meta.server, hop.port, hop.to, hop.from, hop.tags };
        if (hdr.ipv6.isValid()) {
            found.address_high = hdr.ipv6.source[127:64];
            found.address_low = hdr.ipv6.source[63:0];
        }
        DIGEST(server_t, found);
    }
}

// Whether what the server sends to a low port is for the gate. The rare client that uses such a
// port itself has a flow, or a SYN that was let through.
control IsForGate(in headers_t hdr, in metadata_t meta, in bool steered, out bool for_gate) {
    apply {
        for_gate = true;
        if (meta.known && !steered) {
            bit<64> lease;
            flow_lease.read(lease, meta.slot);
            for_gate = lease >> 16 <= meta.now;
        }
        if (hdr.tcp.isValid()) {
            bit<64> sighting;
            sightings.read(sighting, SIGHTING_ROW);
            if (FLAGS_ARE(SYN) || sighting[63:32] == SYN_PRINT(hdr.tcp.ack - 1)) {
                for_gate = false;
            }
        }
    }
}

// Comes once the packet's flow is found, and before the packet is judged.
control ReadDetour(in headers_t hdr, inout metadata_t meta, inout detour_t detour) {
    port_t back = 0;
    time_t alive_until = 0;
    hop_t  to_server = { 0, 0, 0, 0 };
    time_t steered_until = 0;
    time_t grace_until = 0;

    action use_gate(port_t front_port, port_t back_port, mac_t mac, bit<48> until) {
        detour.front = front_port;
        detour.gate = mac;
        back = back_port;
        alive_until = (time_t)until;
    }

    table gates {
        key = { meta.service : exact @name("service"); }
        actions = { use_gate; @defaultonly NoAction; }
        const default_action = NoAction;
        size = SERVICES;
    }

    action reach_server(port_t port, mac_t to, mac_t from, bit<64> tags, bit<48> until,
                        bit<48> grace) {
        to_server = { port, to, from, tags };
        steered_until = (time_t)until;
        grace_until = (time_t)grace;
    }

    table gated_servers {
        key = {
            meta.service     : exact @name("service");
            meta.server      : exact @name("server");
            meta.ports[15:0] : exact @name("port");
        }
        actions = { reach_server; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 1024;
    }

    apply {
        detour.gated = true;
        gates.apply();
        gated_servers.apply();
        detour.alive = meta.now < alive_until;
        if (meta.known) {
            bit<32> reach;
            flow_reach.read(reach, meta.slot);
            if (reach >= STEERED) {
                SLOW_PATH;
                detour.steered = true;
                detour.row = reach & (HOPS - 1);
            }
        }
        bit<8> flags = 0;
        if (hdr.tcp.isValid()) { flags = hdr.tcp.flags & (SYN | ACK | RST); }

        if (FROM_GATE) { SLOW_PATH; }
        if (FROM_GATE && !meta.from_inside) {
            detour.behind = true;
            detour.hop = to_server;
        } else if (FROM_GATE) {
            // It takes whatever MSS the client was promised in the server's name.
            meta.options.mss = 0xffff;
            if (!detour.steered && flags & ~SYN == ACK) {
                ResetSender.apply(hdr, meta, Outcome.reset);
            } else if (!detour.steered || (flags & RST != 0 && meta.state[PHASE] == OPENING)) {
                // Only a dead gate refuses a SYN, and the client's next try may reach the server.
                meta.outcome = Outcome.out_of_turn;
            }
        } else if (!meta.from_inside) {
            if (detour.alive && meta.now < steered_until && !meta.allowed
                    && meta.mode != Mode.observe) {
                if (meta.known) { SLOW_PATH; }
                detour.wanted = true;
                detour.overdue = meta.now >= grace_until;
            }
        } else {
            if (detour.alive && meta.ports[31:16] < FIRST_CLIENT_PORT) {
                SLOW_PATH;
                IsForGate.apply(hdr, meta, detour.steered, detour.behind);
            }
            if (detour.behind) {
                detour.hop = { back, detour.gate, hdr.ethernet.source, 0 };
            } else if (detour.steered && (flags & SYN == 0 || meta.state[PHASE] == OPENING)) {
                // The server can take such a flow's name only for a new connection.
                meta.outcome = Outcome.out_of_turn;
            } else if (flags == SYN | ACK && detour.alive
                       && meta.link_length <= UNTAGGED_LENGTH + 2 * TAG_LENGTH
                       && (to_server.to != hdr.ethernet.source || to_server.port != meta.in_port)) {
                SLOW_PATH;
                ReportServer.apply(hdr, meta);
            }
        }
    }
}

// Only a cookie leads to the gate. The server's silence is then no sign that its replies bypass.
control DemandCookie(inout metadata_t meta) {
    apply {
        meta.engaged = true;
        meta.strategy = Strategy.cookie;
        meta.profile[BYPASSED] = 0;
        meta.profile[HEARD_AT] = (bit<32>)meta.now;
    }
}

// Ends the flows that must not go on. Comes after the packet is judged, and before it is stored.
control Evict(in headers_t hdr, inout metadata_t meta, in detour_t detour, in bool fits) {
    apply {
        if (FROM_GATE && meta.fresh) {
            meta.fresh = false;
            meta.outcome = Outcome.out_of_turn;
        }
        if (!(fits || (meta.from_inside && meta.known)) || DECIDED || HAS(RST)) { return; }

        // A download or an upload may take as long as it needs, but no next request may follow.
        bool asks = false;
        if (meta.payload_length != 0 || meta.fragmented) {
            bool is_open = meta.state[PHASE] == DIRECT || meta.state[PHASE] == SPLICED;
            asks = meta.state[SERVER_SPOKE] == 1 || !is_open;
            if (is_open) { meta.state[SERVER_SPOKE] = (bit<1>)meta.from_inside; }
        }
        if (meta.from_inside) { return; }

        if (detour.steered ? !detour.alive : asks && detour.overdue) {
            BreakFlow.apply(meta);
            meta.translate = false;
            ResetSender.apply(hdr, meta, Outcome.cut_off);
            if (!detour.steered) {
                meta.twin = TWIN(RST, hdr.tcp.ack, 0, 0);
                meta.reply = { Form.onward, RST, hdr.tcp.seq, 0, 0 };
            }
        } else if (asks && detour.wanted && !detour.steered) {
            report(meta.service, Event.older_request);
        }
    }
}

// Marks the flow, and keeps the way to its client fresh: a router may hand over to another.
control MarkSteered(in headers_t hdr, in metadata_t meta, in bit<32> row) {
    apply {
        hop_t held;
        hop_t hop;
        RecallHop.apply(row, held);
        WayBack.apply(hdr, meta, hop);
        if (meta.outcome == Outcome.opened || HOPS_DIFFER(held, hop)) {
            bit<32> new_row;
            StoreHop.apply(meta, hop, new_row);
            flow_reach.write(meta.slot, STEERED | GATE_REACH | new_row);
        }
    }
}

control Steer(inout headers_t hdr, inout metadata_t meta, inout detour_t detour) {
    apply {
        // Each SYN of an opening flow chooses anew, so none waits for a gate that has died.
        if (meta.fresh || meta.outcome == Outcome.opened) {
            if (detour.steered && !meta.fresh) { flow_reach.write(meta.slot, SHORTEST_REACH); }
            detour.steered = detour.wanted;
        }
        // A twin could not have other tags than its original. The client's first data ends the
        // gate's handshake, and its window probes repeat a lost SYN.
        if (detour.steered) { meta.twin.flags = 0; }
        if (DROPPED || meta.reply.form == Form.back) { return; }

        if (detour.steered && !meta.from_inside && !detour.behind) {
            if (hdr.tcp.isValid()) { MarkSteered.apply(hdr, meta, detour.row); }
            detour.hop = { detour.front, detour.gate, hdr.ethernet.source, 0 };
            if (meta.fragmented && hdr.ipv4.isValid()) {
                LeadFragments.apply(hdr, meta, detour.hop);
            }
            if (meta.outcome == Outcome.opened) {
                // The server's MSS may be small for the sake of the path.
                if (meta.options.mss > OFFERED_MSS) { meta.options.mss = OFFERED_MSS; }
                meta.options.timestamps = meta.state[TIMESTAMPS] == 1;
            }
        } else if (FROM_GATE && meta.from_inside) {
            RecallHop.apply(detour.row, detour.hop);
        }
        if (detour.hop.port != 0) { TakeHop.apply(hdr, meta, detour.hop); }
    }
}
