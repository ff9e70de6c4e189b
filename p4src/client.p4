// What a client sends on a known flow: the stateful filter.

const time_t  OPENING_PATIENCE  = 30 * SECOND;
const time_t  LATE_ECHO         = SECOND / 2;
const time_t  ADOPTION_PATIENCE = SECOND;
const time_t  NEAR_PATIENCE     = 4 * SECOND;
const bit<32> KEEP_ALIVE_SLACK  = 1;
const bit<32> IN_FLIGHT         = 1 << 22;
const bit<32> LARGEST_WINDOW    = 1 << 30;

// Decides whether the segment fits its flow, and whether it could as well end a new handshake
// from the same port.
control Fit(in headers_t hdr, inout metadata_t meta, out bool fits) {
    apply {
        bit<32> server_next;
        bit<32> reach;
        flow_origin.read(meta.origin, meta.slot);
        flow_server_ack.read(meta.server_ack, meta.slot);
        flow_server_next.read(server_next, meta.slot);
        flow_reach.read(reach, meta.slot);
        bit<4> phase = meta.state[PHASE];
        bit<32> behind = server_next - hdr.tcp.ack;
        fits = NEAR(hdr.tcp.seq, meta.server_ack, reach & ~STEERED);

        if (phase == SPLICED || phase == DIRECT) {
            // What the server has sent wraps at 4 GB, so that alone would doubt too much.
            meta.doubted = !fits || (behind != 0 && (behind > LARGEST_WINDOW || CLOSED(meta.state)
                || (behind > IN_FLIGHT && behind > server_next - meta.origin)
                || LEASE_AGE >= SECOND));
        } else {
            SLOW_PATH;
            meta.doubted = !fits || behind != 0;
            bool acknowledges = HAS(ACK) && behind < server_next - meta.origin;
            if (phase == CALLING) {
                fits = acknowledges;
            } else if (phase == ADOPTING) {
                if (fits && (acknowledges || NEAR(hdr.tcp.ack, meta.origin, KEEP_ALIVE_SLACK))) {
                    meta.state[PHASE] = DIRECT;
                }
            } else if (HAS(RST)) {
                fits = fits && NEAR(hdr.tcp.seq, meta.server_ack, SHORTEST_REACH);
            } else if (phase != BROKEN) {
                fits = fits && acknowledges;
                if (fits && phase == HALF_OPEN) {
                    meta.state[PHASE] = DIRECT;
                    meta.completed = true;
                }
            }
        }
        // The flow's own first ACK, sent twice, must not open it twice.
        if (hdr.tcp.ack == meta.origin + 1) { meta.doubted = false; }
    }
}

// The server has not answered yet. Whatever the client sends asks it again.
control StillOpening(inout headers_t hdr, inout metadata_t meta) {
    apply {
        time_t age = LEASE_AGE;
        // Apart from Levee's one probe, only a SYN-ACK that went round Levee draws such an ACK.
        if (FLAGS_ARE(ACK) && meta.payload_length == 0 && hdr.tcp.seq == meta.server_ack) {
            if (meta.state[ECHOED] == 1 && age >= LATE_ECHO && SERVER_UNHEARD) {
                NoteBypass.apply(meta);
            }
            meta.state[ECHOED] = 1;
        }

        if (meta.profile[BYPASSED] == 1 || age >= OPENING_PATIENCE) {
            meta.admit = meta.profile[BYPASSED] == 1;
            BreakFlow.apply(meta);
            ResetSender.apply(hdr, meta, Outcome.reset);
        } else {
            flow_hello.read(meta.hello, meta.slot);
            ComposeSyn.apply(meta);
        }
    }
}

// Ends that agree on the client's numbers but not on the server's were once spliced. A small
// difference may be data in flight, so it counts only if it outlasts an answer of the server.
control Disagrees(in headers_t hdr, inout metadata_t meta, out bool for_good) {
    apply {
        for_good = false;
        if (!NEAR(hdr.tcp.seq, meta.server_ack, SHORTEST_REACH)) { return; }
        time_t age = LEASE_AGE;
        if (NEAR(hdr.tcp.ack, meta.origin, IN_FLIGHT)) {
            for_good = meta.state[SERVER_INSISTS] == 1 && age >= NEAR_PATIENCE;
            if (meta.state[SERVER_INSISTS] == 0 && meta.state[CLIENT_DIFFERS] == 1
                    && meta.payload_length != 0 && age >= ADOPTION_PATIENCE) {
                MakeServerAnswer.apply(hdr, meta);
            }
            meta.state[CLIENT_DIFFERS] = 1;
        } else {
            for_good = age >= ADOPTION_PATIENCE;
        }
    }
}

control FollowClient(in headers_t hdr, inout metadata_t meta) {
    apply {
        meta.translate = meta.state[PHASE] == SPLICED;
        meta.state[STALLED] = 0;
        if (HAS(FIN)) { meta.state[CLIENT_FIN] = 1; }
    }
}

control FromClient(inout headers_t hdr, inout metadata_t meta, in bool fits) {
    apply {
        bit<4> phase = meta.state[PHASE];
        if (!fits) {
            // In peace a direct flow's window may be stale, for its replies may have moved.
            if (phase == SPLICED || phase == OPENING || STRICT) {
                meta.outcome = Outcome.out_of_window;
            }
            return;
        }

        if (HAS(RST)) {
            meta.translate = phase == SPLICED;
            if (phase == OPENING) {
                BreakFlow.apply(meta);
            } else if (phase == CALLING || hdr.tcp.seq - meta.server_ack <= SHORTEST_REACH) {
                meta.state[RESET] = 1;
            }
        } else if (phase == SPLICED || phase == DIRECT) {
            FollowClient.apply(hdr, meta);
        } else if (phase == OPENING) {
            StillOpening.apply(hdr, meta);
        } else if (phase == CALLING) {
            flow_server_ack.write(meta.slot, hdr.tcp.seq + 1);
            meta.state[PHASE] = DIRECT;
        } else {
            bool broken = phase == BROKEN;
            if (!broken) { Disagrees.apply(hdr, meta, broken); }
            if (broken) {
                BreakFlow.apply(meta);
                ResetSender.apply(hdr, meta, Outcome.reset);
            }
        }
    }
}
