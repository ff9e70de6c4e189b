// The flow table. It lives in the data plane, so no connection waits for the controller.
//
// A bucket has four slots. Its word of 16-bit tags finds the slot, which holds the whole key.
// A flow's home bucket is in the table's first sixteenth, which a processor's cache can hold. When
// that bucket is full, the flow spills into the emptier of two others in the rest of the table.
// A flow keeps its slot until its lease has run out and another flow needs it.

const bit<32> FLOW_SLOTS   = 4 * FLOW_BUCKETS;
const bit<32> HOME_BUCKETS = FLOW_BUCKETS / 16;

STORAGE(bit<64>, FLOW_BUCKETS) flow_tags;
STORAGE(bit<8>, HOME_BUCKETS) flow_spilled;
STORAGE(bit<64>, FLOW_SLOTS) flow_state;
STORAGE(bit<64>, FLOW_SLOTS) flow_lease;        // its end, then a hash of the source
STORAGE(bit<64>, FLOW_SLOTS) flow_client_high;
STORAGE(bit<64>, FLOW_SLOTS) flow_client_low;
STORAGE(bit<32>, FLOW_SLOTS) flow_server;
STORAGE(bit<32>, FLOW_SLOTS) flow_origin;       // the server's first number, as the client saw it
STORAGE(bit<32>, FLOW_SLOTS) flow_seq_shift;    // added on the way to the client; while opening,
                                                // the client's timestamp
STORAGE(bit<32>, FLOW_SLOTS) flow_ts_shift;     // while opening, the timestamp of Levee's SYN-ACK
STORAGE(bit<32>, FLOW_SLOTS) flow_hello;        // the client's MSS and window, for opening
// Only the server's segments move these three, so a forged one cannot.
STORAGE(bit<32>, FLOW_SLOTS) flow_server_ack;
STORAGE(bit<32>, FLOW_SLOTS) flow_server_next;  // in the client's numbering
STORAGE(bit<32>, FLOW_SLOTS) flow_reach;        // the server's widest window

// No window reaches this bit. It marks a splice to the gate, whose reach then stays as it is.
const bit<32> STEERED = 1 << 31;
#define FROM_GATE (meta.peer == meta.in_port)

#define PORTS        63:32
#define SERVICE      31:24
#define PHASE        23:20
#define IDENTITY     63:20
#define STALLED      19:19  // the server repeats itself, seconds apart, to a silent client
#define OPENED_UNDER 18:16  // the generation of the server's profile
#define CLIENT_SCALE 15:12
#define SERVER_SCALE 11:8
#define ASKED_ANEW   7:7  // the server's older connection of this name has been reset
#define NARROW       6:6  // the server began with a tiny window
#define ECHOED       5:5  // the client has answered Levee's probe
#define SERVER_INSISTS ASKED_ANEW  // while adopting, these two bits have another use
#define CLIENT_DIFFERS ECHOED
#define SERVER_SPOKE   ECHOED      // in an open flow of a gated service: the last data was its
#define SACK_OK      4:4
#define TIMESTAMPS   3:3
#define ENDING       2:0
#define RESET        2:2
#define SERVER_FIN   1:1
#define CLIENT_FIN   0:0

const bit<4> CLAIMED   = 1;  // another core is writing the slot
const bit<4> OPENING   = 2;  // the client is proven, and the server has been sent a SYN
const bit<4> SPLICED   = 3;
const bit<4> HALF_OPEN = 4;  // the server has answered a SYN that Levee let through
const bit<4> CALLING   = 5;  // the server has sent a SYN
const bit<4> BROKEN    = 6;  // both ends are to be reset
const bit<4> ADOPTING  = 7;  // only the server has been seen to use it
const bit<4> DIRECT    = 8;

const time_t CLOSED_LEASE    = 4 * SECOND;
const time_t HALF_OPEN_LEASE = 8 * SECOND;
const time_t OPENING_LEASE   = 64 * SECOND;
const time_t DESERTED_LEASE  = 600 * SECOND;
const time_t IDLE_LEASE      = 24 * 3600 * SECOND;

#define CLOSED(state) (state[ENDING] >= 3)
#define OPEN_SPLICE(state) ((state[PHASE] == OPENING || state[PHASE] == SPLICED) && !CLOSED(state))

#define SOURCE_HASH ((bit<16>)(SALTED_SOURCE(meta) * GOLDEN >> 48))
#define TAG (meta.spread[15:0] | 1)
#define HOME_BUCKET ((bit<32>)(meta.spread * GOLDEN >> 40) & meta.bucket_mask >> 4 \
    & (HOME_BUCKETS - 1))
#define HOMES ((bit<64>)(meta.bucket_mask + 1) >> 4)
#define SPILL_BUCKET(twenty_bits) ((bit<32>)(HOMES + ((bit<64>)twenty_bits \
    * ((bit<64>)meta.bucket_mask + 1 - HOMES) >> 20)) & (FLOW_BUCKETS - 1))
#define FIRST_BUCKET SPILL_BUCKET(meta.spread[63:44])
#define SECOND_BUCKET SPILL_BUCKET(meta.spread[43:24])

control HashFlow(inout metadata_t meta) {
    apply {
        bit<64> spread = meta.salt + meta.client_high * (meta.salt | 1);
        stir(spread, meta.client_low);
        stir(spread, meta.server ++ meta.ports);
        stir(spread, 0);
        meta.spread = spread;
    }
}

const bit<64> LANES = 0x0001000100010001;

#define FIRST_LANE(lanes) ((bit<2>)(((lanes & (0 - lanes)) * 0x0000000100020003) >> 48))
// Way by way, so that a table with few flows uses few pages of memory.
#define SLOT(bucket, way) ((bit<32>)(way) * FLOW_BUCKETS + (bucket))

// Compares four tags at once. The lowest bit of the result is in the first lane that matches.
bit<64> matching_lanes(in bit<64> tags, in bit<16> tag) {
    bit<64> differences = tags ^ ((bit<64>)tag * LANES);
    return ((differences - LANES) & ~differences) >> 15 & LANES;
}

control Probe(inout metadata_t meta, in bit<32> bucket) {
    apply {
        bit<64> tags;
        flow_tags.read(tags, bucket);
        bit<64> lanes = matching_lanes(tags, TAG);
        if (lanes == 0) { return; }

        meta.slot = SLOT(bucket, FIRST_LANE(lanes));
        bit<64> client_high;
        bit<64> client_low;
        bit<32> server;
        flow_state.read(meta.stored_state, meta.slot);
        flow_client_high.read(client_high, meta.slot);
        flow_client_low.read(client_low, meta.slot);
        flow_server.read(server, meta.slot);
        meta.known = meta.stored_state[PORTS] == meta.ports && server == meta.server
            && client_low == meta.client_low && client_high == meta.client_high;
    }
}

control FindFlow(inout metadata_t meta) {
    apply {
        HashFlow.apply(meta);
        bit<32> home = HOME_BUCKET;
        Probe.apply(meta, home);
        bit<8> spilled = 0;
        if (!meta.known) { flow_spilled.read(spilled, home); }
        if (spilled != 0) {
            bit<32> first = FIRST_BUCKET;
            bit<32> second = SECOND_BUCKET;
            Probe.apply(meta, first);
            if (!meta.known) { Probe.apply(meta, second); }
        }
        if (!meta.known) { meta.stored_state = 0; }
        meta.state = meta.stored_state;
        if (meta.state[PHASE] == CLAIMED) {
            SLOW_PATH;
            meta.outcome = Outcome.out_of_turn;
        }
    }
}

time_t lease_length(in bit<64> flow) {
    if (CLOSED(flow)) { return CLOSED_LEASE; }
    if (flow[PHASE] == HALF_OPEN) { return HALF_OPEN_LEASE; }
    if (flow[PHASE] == OPENING || flow[PHASE] == CALLING) { return OPENING_LEASE; }
    // Many clients vanish without a FIN or RST, and would otherwise fill the table.
    return (flow[SERVER_FIN] | flow[STALLED]) == 1 ? DESERTED_LEASE : IDLE_LEASE;
}

// How long ago the lease was granted.
time_t lease_age(in bit<32> slot, in time_t now, in bit<64> flow) {
    bit<64> lease;
    flow_lease.read(lease, slot);
    return (now + lease_length(flow)) |-| (lease >> 16);
}

#define LEASE_AGE lease_age(meta.slot, meta.now, meta.stored_state)

control GrantLease(in metadata_t meta) {
    apply {
        time_t end = meta.now + lease_length(meta.state);
        flow_lease.write(meta.slot, (bit<48>)end ++ SOURCE_HASH);
    }
}

control BreakFlow(inout metadata_t meta) {
    apply {
        meta.state[PHASE] = BROKEN;
        meta.state[RESET] = 1;
    }
}

void count_splices(in bit<64> before, in bit<64> after) {
    if (OPEN_SPLICE(before) && !OPEN_SPLICE(after)) {
        report(before[SERVICE], Event.splice_closed);
    } else if (!OPEN_SPLICE(before) && OPEN_SPLICE(after)) {
        report(after[SERVICE], Event.splice_opened);
    }
}

// Takes the slot for this core alone, unless another has moved it on since it was read.
control Claim(inout metadata_t meta, out bool won) {
    @hidden action atomic_claim() {
        bit<64> found;
        flow_state.read(found, meta.slot);
        won = found[IDENTITY] == meta.stored_state[IDENTITY] && found[PHASE] != CLAIMED;
        if (won) { meta.stored_state = found; }
        flow_state.write(meta.slot, won ? meta.ports ++ meta.service ++ CLAIMED ++ 20w0 : found);
    }

    apply { atomic_claim(); }
}

// Stores the bits of the state that this packet changed, beside those that other cores changed.
control SaveFlow(inout metadata_t meta) {
    bit<64> found;

    @hidden action atomic_merge() {
        bit<64> changed = meta.state ^ meta.stored_state;
        flow_state.read(found, meta.slot);
        if (found[IDENTITY] != meta.stored_state[IDENTITY]) { changed = 0; }
        meta.state = (found & ~changed) | (meta.state & changed);
        flow_state.write(meta.slot, meta.state);
    }

    apply {
        atomic_merge();
        count_splices(found, meta.state);
        // Not for one FIN alone: its long lease could land after another core has closed the flow.
        if (CLOSED(meta.state) || meta.state[PHASE] != found[PHASE]
                || meta.state[STALLED] != found[STALLED]) {
            GrantLease.apply(meta);
        }
    }
}
