// The L2 switch around the defences.

// Tells which side a frame comes from, and where it may flood.
control Ports(in headers_t hdr, inout metadata_t meta) {
    action wire(bit<1> inside, port_t peer) {
        meta.from_inside = inside == 1;
        meta.peer = peer;
    }

    action bridge(bit<1> inside, bit<16> group) {
        meta.from_inside = inside == 1;
        meta.flood_group = group;
    }

    action refuse(Outcome outcome) { meta.outcome = outcome; }

    table ports {
        key = { meta.in_port : exact @name("port"); }
        actions = { wire; bridge; @defaultonly refuse; }
        const default_action = refuse(Outcome.no_port);
        size = 32;
    }

    apply {
        ports.apply();
        // A reply to a group address would flood.
        if (!hdr.ethernet.isValid() || hdr.ethernet.source[40:40] == 1) {
            meta.outcome = Outcome.malformed;
        }
    }
}

const bit<16> STATION_REPORTS = 64;  // per port and window
STORAGE(bit<64>, 32) station_reports;

// Learns the sender and picks the way out.
control Forward(inout headers_t hdr, inout metadata_t meta) {
    action known() {}

    table sources {
        key = {
            meta.vlan           : exact @name("vlan");
            hdr.ethernet.source : exact @name("mac");
            meta.in_port        : exact @name("port");
        }
        actions = { known; @defaultonly NoAction; }
        const default_action = NoAction;
        size = STATIONS;
        IDLE_TIMEOUTS
    }

    action send(port_t port) { meta.out_port = port; }

    table destinations {
        key = {
            meta.vlan                : exact @name("vlan");
            hdr.ethernet.destination : exact @name("mac");
        }
        actions = { send; @defaultonly NoAction; }
        const default_action = NoAction;
        size = STATIONS;
    }

    action rewrite(mac_t source, mac_t destination) {
        hdr.ethernet.source = source == 0 ? hdr.ethernet.source : source;
        hdr.ethernet.destination = destination == 0 ? hdr.ethernet.destination : destination;
    }

    table rewrites {
        key = { meta.out_port : exact @name("port"); }
        actions = { rewrite; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 32;
    }

    apply {
        if (!sources.apply().hit) {
            bit<32> row = (bit<32>)meta.in_port & 31;
            bit<64> cell;
            station_reports.read(cell, row);
            if (SPENT(cell, meta.uptime) < STATION_REPORTS) {
                station_reports.write(row, SPEND(cell, meta.uptime));
                DIGEST(station_t, { meta.vlan, hdr.ethernet.source, meta.in_port });
            }
        }

        // A wire has one way out, so there no stale or forged entry can cut a host off.
        meta.out_port = meta.peer;
        if (meta.peer == 0) { destinations.apply(); }

        if (meta.out_port == meta.in_port) {
            meta.outcome = Outcome.same_port;
        } else if ((hdr.ipv4.isValid() || hdr.ipv6.isValid()) && !IS_NEIGHBOUR_DISCOVERY
                && hdr.ethernet.destination[40:40] == 0) {
            rewrites.apply();
        }
    }
}
