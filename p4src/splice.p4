// Opens the server's side of a proven connection, and then translates between the two sides.

const bit<4> SYN_WORDS = 10;

#define HELLO_MSS    31:16
#define HELLO_WINDOW 15:0

// Asks the server for what the client asked of Levee.
control ComposeSyn(inout metadata_t meta) {
    apply {
        bit<16> window = unscaled(meta.hello[HELLO_WINDOW], meta.state[CLIENT_SCALE]);
        meta.reply = { Form.onward, SYN, meta.server_ack - 1, 0, window };
        meta.options.mss = meta.hello[HELLO_MSS];
        meta.options.scale = meta.state[CLIENT_SCALE];
        meta.options.sack_ok = meta.state[SACK_OK] == 1;
        // A server known to lack timestamps is offered them, or Levee would never see it gain them.
        meta.options.timestamps = meta.state[TIMESTAMPS] == 1 || meta.profile[NO_TIMESTAMPS] == 1;
        meta.outcome = Outcome.opened;
    }
}

// Turns the ACK of a valid cookie into the server's SYN.
control Open(inout headers_t hdr, inout metadata_t meta, in bit<32> first_seq) {
    apply {
        meta.fresh = true;
        meta.origin = hdr.tcp.ack - 1;
        meta.server_ack = first_seq + 1;
        bit<16> mss = meta.options.timestamps ? meta.options.ts_echo[STAMP_MSS]
            : mss_of_class(hdr.ipv4.isValid(), meta.origin[COOKIE_MSS]);
        meta.hello = mss ++ hdr.tcp.window;

        meta.state = 0;
        meta.state[PHASE] = OPENING;
        meta.state[OPENED_UNDER] = (bit<3>)meta.profile[GENERATION];
        meta.state[CLIENT_SCALE] = meta.origin[COOKIE_SCALE];
        meta.state[SACK_OK] = meta.origin[COOKIE_SACK];
        meta.state[TIMESTAMPS] = (bit<1>)meta.options.timestamps;

        // A switch has no timers. The client answers this keep-alive after one round trip, and
        // if the flow is still opening by then, its answer becomes a second SYN.
        meta.twin = TWIN(ACK, meta.origin, first_seq + 1, 0);
        ComposeSyn.apply(meta);
    }
}

// The server has answered the SYN from an older connection of the same name. Levee resets that
// one, and a twin repeats the SYN right behind the reset.
control AskAnew(inout headers_t hdr, inout metadata_t meta) {
    apply {
        bit<32> client_stamp;
        flow_hello.read(meta.hello, meta.slot);
        flow_server_ack.read(meta.server_ack, meta.slot);
        flow_seq_shift.read(client_stamp, meta.slot);
        ComposeSyn.apply(meta);
        bit<32> options = (bit<32>)(meta.options.mss ++ meta.options.scale
                                    ++ (bit<1>)meta.options.sack_ok);
        meta.twin = TWIN(SYN, meta.reply.seq, options, meta.reply.window);
        meta.twin.ts_value = client_stamp;
        meta.state[ASKED_ANEW] = 1;
        hdr.tcp.words = SYN_WORDS;  // a twin cannot be longer than its original
    }
}

// Records the two sides' differences from the server's SYN-ACK, or breaks the flow if the client
// was promised something that the server does not keep.
control Join(in headers_t hdr, inout metadata_t meta, in bit<32> origin, out bool limits_mss) {
    apply {
        bit<32> hello;
        bit<32> promised_stamp;
        flow_hello.read(hello, meta.slot);
        flow_ts_shift.read(promised_stamp, meta.slot);
        bit<16> announced = ANNOUNCED_MSS;
        limits_mss = announced < hello[HELLO_MSS];

        bool won;
        Claim.apply(meta, won);
        if (!won) {
            meta.outcome = Outcome.out_of_turn;
            return;
        }

        meta.state[PHASE] = SPLICED;
        meta.state[SERVER_SCALE] = meta.state[CLIENT_SCALE] == 0 ? 0 : meta.options.scale;
        meta.state[NARROW] = (bit<1>)(hdr.tcp.window < 16w2 << OFFERED_SHIFT);
        if (limits_mss && (announced < OFFERED_MSS
                           || meta.state[OPENED_UNDER] != (bit<3>)meta.profile[GENERATION])) {
            BreakFlow.apply(meta);
        }
        if (meta.options.timestamps != (meta.state[TIMESTAMPS] == 1)) { BreakFlow.apply(meta); }

        flow_seq_shift.write(meta.slot, origin - hdr.tcp.seq);
        flow_ts_shift.write(meta.slot, promised_stamp - meta.options.ts_value);
        GrantLease.apply(meta);
        flow_state.write(meta.slot, meta.state);
        count_splices(meta.stored_state, meta.state);
        meta.stored_state = meta.state;
    }
}

// Turns the server's SYN-ACK into its ACK, and into the window update that lets the client send.
control Release(inout headers_t hdr, inout metadata_t meta, in bit<32> origin) {
    apply {
        if (meta.state[PHASE] == BROKEN) {
            meta.options.timestamps = false;
            meta.twin = TWIN(RST, hdr.tcp.ack, 0, 0);
            meta.reply = { Form.onward, RST | ACK, origin + 1, hdr.tcp.ack, 0 };
            meta.outcome = Outcome.reset;
        } else {
            bit<32> hello;
            bit<32> ts_shift;
            flow_hello.read(hello, meta.slot);
            flow_ts_shift.read(ts_shift, meta.slot);
            bit<16> client_window = window_for_server(hello[HELLO_WINDOW], meta.state);
            bit<16> server_window = window_for_client((bit<32>)hdr.tcp.window, meta.state);
            meta.twin = TWIN(ACK, hdr.tcp.ack, hdr.tcp.seq + 1, client_window);
            meta.reply = { Form.onward, ACK, origin + 1, hdr.tcp.ack, server_window };
            meta.options.ts_value = meta.options.ts_value + ts_shift;
            meta.outcome = Outcome.joined;
        }
    }
}

#define UNSHIFT(block) block = (block[63:32] - seq_shift) ++ (block[31:0] - seq_shift)

// Only the server's numbers differ between the two sides: the client's are its own on both.
control Translate(inout headers_t hdr, inout metadata_t meta) {
    apply {
        bit<32> seq_shift;
        bit<32> ts_shift;
        flow_seq_shift.read(seq_shift, meta.slot);
        flow_ts_shift.read(ts_shift, meta.slot);
        CHECKSUM(meta.untouched_sum, hdr.tcp.checksum, hdr.tcp.seq, hdr.tcp.ack, hdr.tcp.window,
                 meta.options_sum);

        if (meta.from_inside) {
            hdr.tcp.seq = hdr.tcp.seq + seq_shift;
            hdr.tcp.window = window_for_client(SERVER_WINDOW, meta.state);
            meta.options.ts_value = meta.options.ts_value + ts_shift;
        } else {
            if (HAS(ACK)) { hdr.tcp.ack = hdr.tcp.ack - seq_shift; }
            hdr.tcp.window = window_for_server(hdr.tcp.window, meta.state);
            meta.options.ts_echo = meta.options.ts_echo - ts_shift;
            if (meta.options.sack_blocks != 0) {
                UNSHIFT(meta.options.sack_0);
                UNSHIFT(meta.options.sack_1);
                UNSHIFT(meta.options.sack_2);
                UNSHIFT(meta.options.sack_3);
            }
        }
        meta.reply.form = Form.translated;
        meta.outcome = Outcome.spliced;
    }
}

// A server believes an ICMP error only if the quoted number is one that it sent.
control TranslateQuote(inout headers_t hdr, inout metadata_t meta) {
    apply {
        bit<32> seq_shift;
        flow_seq_shift.read(seq_shift, meta.slot);
        bit<16> untouched_sum;
        CHECKSUM(untouched_sum, hdr.icmp.checksum, hdr.quoted_tcp.seq);
        hdr.quoted_tcp.seq = hdr.quoted_tcp.seq - seq_shift;
        CHECKSUM(hdr.icmp.checksum, untouched_sum, hdr.quoted_tcp.seq);
        meta.outcome = Outcome.spliced;
    }
}
