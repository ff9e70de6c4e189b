// A small switch with one of each object that the P4Runtime server offers.
#include <v1model.p4>

header ethernet_t { bit<48> destination; bit<48> source; bit<16> kind; }
struct headers_t { ethernet_t ethernet; }
struct metadata_t {}
struct stranger_t { bit<48> source; bit<9> port; }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t standard) {
    state start {
        packet.extract(hdr.ethernet);
        transition accept;
    }
}

control Route(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    counter(4, CounterType.packets_and_bytes) arrivals;
    register<bit<48>>(4) last_source;

    action discard() { mark_to_drop(standard); }
    action send(bit<9> port) { standard.egress_spec = port; }
    action flood(bit<16> group) { standard.mcast_grp = group; }
    action known() {}
    action report() {
        digest<stranger_t>(1, { hdr.ethernet.source, standard.ingress_port });
    }

    table sources {
        key = { hdr.ethernet.source : exact @name("source"); }
        actions = { known; @defaultonly report; }
        const default_action = report;
        support_timeout = true;
        size = 2;
    }

    table routes {
        key = {
            hdr.ethernet.kind        : exact @name("kind");
            hdr.ethernet.destination : lpm @name("destination");
        }
        actions = { @tableonly send; flood; discard; }
        default_action = discard;
        size = 4096;
    }

    table barred {
        key = { hdr.ethernet.kind : exact @name("kind"); }
        actions = { discard; }
        const entries = { 0x88b6 : discard(); }
    }

    apply {
        arrivals.count((bit<32>)standard.ingress_port);
        last_source.write((bit<32>)standard.ingress_port, hdr.ethernet.source);
        sources.apply();
        routes.apply();
        barred.apply();
    }
}

control Leave(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    apply {}
}

control NoChecksum(inout headers_t hdr, inout metadata_t meta) { apply {} }

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr.ethernet); }
}

V1Switch(Parse(), NoChecksum(), Route(), Leave(), NoChecksum(), Deparse()) main;
