// Segments of no known flow. The server's answer to one adopts an old connection or resets it.

// Where replies bypass Levee it knows no flows, and so it cannot hold segments against them.
#define STRICT (meta.engaged && meta.profile[BYPASSED] == 0)

STORAGE(bit<64>, SERVICES) unknown_spent;

bit<16> strangers_passed(in service_t service, in time_t now) {
    bit<64> cell;
    unknown_spent.read(cell, (bit<32>)service);
    return SPENT(cell, now);
}

#define STRANGER_MAY_PASS (!STRICT \
    || strangers_passed(meta.service, meta.now) < meta.unknown_budget)

// A short memory of segments that were let through: a fingerprint, then a SYN's options or the
// time of any other.
const bit<32> SIGHTINGS = 16384;
STORAGE(bit<64>, SIGHTINGS) sightings;

const bit<32> SHORTEST_RETRANSMISSION = 150;

#define SIGHTING_ROW ((bit<32>)(meta.spread >> 40) & (SIGHTINGS - 1))
#define SYN_PRINT(first_seq) (~((bit<32>)meta.spread ^ (first_seq)))
#define DATA_PRINT ((bit<32>)meta.spread ^ hdr.tcp.seq)

control RememberSyn(in headers_t hdr, inout metadata_t meta) {
    apply {
        HashFlow.apply(meta);
        sightings.write(SIGHTING_ROW, SYN_PRINT(hdr.tcp.seq) ++ (bit<32>)OPTIONS_PRESENT);
    }
}

control Stranger(inout headers_t hdr, inout metadata_t meta) {
    apply {
        if (STRICT) {
            bit<16> passed = strangers_passed(meta.service, meta.now);
            if (HAS(SYN) || passed >= meta.unknown_budget) {
                FAST_PATH;
                meta.outcome = Outcome.unknown_dropped;
                if (FLAGS_ARE(ACK)) {
                    OWN_COPY;
                    meta.outcome = Outcome.bad_cookie;
                }
                return;
            }
            SLOW_PATH;
            unknown_spent.write((bit<32>)meta.service, WINDOW(meta.now) ++ (passed + 1));
        }
        SLOW_PATH;
        meta.outcome = Outcome.unknown_passed;
        if (HAS(SYN | RST)) { return; }

        bit<64> sighting;
        sightings.read(sighting, SIGHTING_ROW);
        if (sighting[63:32] == SYN_PRINT(hdr.tcp.seq - 1) && SERVER_UNHEARD) {
            // A handshake has ended, and its SYN-ACK never came by.
            NoteBypass.apply(meta);
            meta.completed = true;
            sightings.write(SIGHTING_ROW, 0);
        } else if ((meta.payload_length != 0 || HAS(FIN)) && meta.profile[BYPASSED] == 0
                   && !meta.fragmented && meta.mode != Mode.observe) {
            if (sighting[63:32] != DATA_PRINT) {
                sightings.write(SIGHTING_ROW, DATA_PRINT ++ (bit<32>)meta.now);
            } else if ((bit<32>)meta.now - sighting[31:0] >= SHORTEST_RETRANSMISSION) {
                MakeServerAnswer.apply(hdr, meta);
                sightings.write(SIGHTING_ROW, 0);
            }
        }
    }
}
