// Gives a new flow its slot.

// No source takes more of a bucket, so none can fill the table or shut another out.
const bit<64> SLOTS_PER_SOURCE = 2;

const bit<32> BEGINNINGS = 4096;
STORAGE(bit<64>, BEGINNINGS) flows_begun;

struct survey_t {
    bit<16> source;
    bit<64> live;
    bit<64> own;     // live flows of this packet's source
    bit<64> free;    // a lane for each way
}

// Free of branches, whose combinations would exhaust the eBPF verifier.
#define IS_LESS(a, b) (((a) - (b)) >> 63)

@hidden action survey_slot(in time_t now, in bit<32> bucket, in bit<2> way,
                           inout survey_t survey) {
    bit<64> lease;
    flow_lease.read(lease, SLOT(bucket, way));
    bit<64> live = IS_LESS(now, lease >> 16);
    survey.live = survey.live + live;
    survey.own = survey.own + (live & IS_LESS((bit<64>)(lease[15:0] ^ survey.source), 1));
    survey.free = survey.free | (live ^ 1) << ((bit<8>)way << 4);
}

// Gives a bucket's load, which is 4 if this flow cannot go there, and its first free slot.
control Survey(in metadata_t meta, in bit<32> bucket, out bit<64> load, out bit<32> slot) {
    apply {
        survey_t survey = { SOURCE_HASH, 0, 0, 0 };
        survey_slot(meta.now, bucket, 0, survey);
        survey_slot(meta.now, bucket, 1, survey);
        survey_slot(meta.now, bucket, 2, survey);
        survey_slot(meta.now, bucket, 3, survey);
        bit<64> tags;
        flow_tags.read(tags, bucket);
        load = survey.own >= SLOTS_PER_SOURCE || matching_lanes(tags, TAG) != 0 ? 4 : survey.live;
        slot = SLOT(bucket, FIRST_LANE(survey.free));
    }
}

// The lease is read again, and last, in case another core has taken the slot since the survey.
control ClaimFree(inout metadata_t meta, in bit<32> slot, out bool won) {
    apply {
        bit<64> lease;
        meta.slot = slot;
        flow_state.read(meta.stored_state, slot);
        flow_lease.read(lease, slot);
        won = false;
        if (lease >> 16 <= meta.now) { Claim.apply(meta, won); }
    }
}

// Takes a slot at home, or else in the emptier of the two other buckets.
control FindRoom(inout metadata_t meta, out bool room, out bool won) {
    ClaimFree() claim_home;
    ClaimFree() claim_spare;

    apply {
        bit<64> load;
        bit<32> slot;
        won = false;
        Survey.apply(meta, HOME_BUCKET, load, slot);
        if (load < 4) { claim_home.apply(meta, slot, won); }
        room = won;
        if (won) { return; }

        bit<64> other_load;
        bit<32> other_slot;
        Survey.apply(meta, FIRST_BUCKET, load, slot);
        Survey.apply(meta, SECOND_BUCKET, other_load, other_slot);
        if (other_load < load) {
            load = other_load;
            slot = other_slot;
        }
        room = load < 4;
        if (room) {
            flow_spilled.write(HOME_BUCKET, 1);
            claim_spare.apply(meta, slot, won);
        }
    }
}

// Stores the flow that this packet begins, in place of an older one of the same name or in a
// free slot. `meta.known` then tells whether there was room.
control BeginFlow(in headers_t hdr, inout metadata_t meta) {
    bool first;

    @hidden action atomic_tag() {
        bit<8> shift = (bit<8>)(meta.slot / FLOW_BUCKETS) << 4;
        bit<64> tags;
        flow_tags.read(tags, meta.slot & (FLOW_BUCKETS - 1));
        flow_tags.write(meta.slot & (FLOW_BUCKETS - 1),
                        (tags & ~(64w0xffff << shift)) | ((bit<64>)TAG << shift));
    }

    // Two cores that both miss one flow would give it two slots, so the second to come gives way.
    @hidden action atomic_announce() {
        bit<32> row = (bit<32>)meta.spread[23:0] & (BEGINNINGS - 1);
        bit<64> own = meta.spread ^ (bit<64>)meta.origin ^ (bit<64>)WINDOW(meta.now);
        bit<64> latest;
        flows_begun.read(latest, row);
        flows_begun.write(row, own);
        first = latest != own;
    }

    apply {
        bool room = true;
        bool won = false;
        if (meta.known) {
            Claim.apply(meta, won);
        } else {
            atomic_announce();
            if (first) { FindRoom.apply(meta, room, won); }
        }
        meta.known = room;
        if (!room) { return; }
        if (!won) {
            // A direct flow can be adopted later, but a splice must not open unrecorded.
            if (meta.state[PHASE] == OPENING) { meta.outcome = Outcome.out_of_turn; }
            return;
        }

        meta.state[PORTS] = meta.ports;
        meta.state[SERVICE] = meta.service;
        GrantLease.apply(meta);
        flow_client_high.write(meta.slot, meta.client_high);
        flow_client_low.write(meta.slot, meta.client_low);
        flow_server.write(meta.slot, meta.server);
        atomic_tag();
        flow_origin.write(meta.slot, meta.origin);
        flow_seq_shift.write(meta.slot, meta.from_inside ? 0 : meta.options.ts_value);
        flow_ts_shift.write(meta.slot, meta.options.ts_echo);
        flow_hello.write(meta.slot, meta.hello);
        flow_server_ack.write(meta.slot, meta.server_ack);
        flow_server_next.write(meta.slot, meta.from_inside ? SEGMENT_END : meta.origin + 1);
        flow_reach.write(meta.slot,
                         SHORTEST_REACH | (meta.state[PHASE] == ADOPTING ? SERVER_WINDOW : 0));
        flow_state.write(meta.slot, meta.state);

        count_splices(meta.stored_state, 0);
        count_splices(0, meta.state);
    }
}
