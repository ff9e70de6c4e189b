// Egress: writes the options, lengths and checksums of what ingress translated or composed.

#include "common/compose.p4"

control DropReceivedOptions(inout headers_t hdr) {
    apply {
        hdr.aligned_0.setInvalid();
        hdr.aligned_1.setInvalid();
        hdr.aligned_2.setInvalid();
        hdr.aligned_3.setInvalid();
        hdr.options.pop_front(MAX_OPTIONS);
    }
}

// Fills what is left of the old option space with end-of-list bytes. Keeping a header's length
// spares the switch from moving bytes, and keeps fragments in place.
control Pad(inout headers_t hdr, in bit<4> words) {
    apply {
        if (words != 0) {
            OWN_COPY;
            if (words[0:0] == 1) { hdr.padding_1 = { 0 }; }
            if (words[1:1] == 1) { hdr.padding_2 = { 0 }; }
            if (words[2:2] == 1) { hdr.padding_4 = { 0 }; }
            if (words[3:3] == 1) { hdr.padding_8 = { 0 }; }
        }
    }
}

#define WRITE_TIMESTAMPS(lead) { \
    hdr.timestamps = { lead, OPTION_TIMESTAMPS, meta.options.ts_value, meta.options.ts_echo }; \
    sum = sum + (sum_t)(lead) + (sum_t)OPTION_TIMESTAMPS \
        + (sum_t)meta.options.ts_value + (sum_t)meta.options.ts_echo; \
}
#define WRITE_SACK(block) { \
    hdr.block = { meta.options.block[63:32], meta.options.block[31:0] }; \
    sum = sum + (sum_t)hdr.block.left + (sum_t)hdr.block.right; \
}

// Only timestamps and SACK were agreed on a spliced flow, so only they are written again.
control WriteTranslated(inout headers_t hdr, in metadata_t meta) {
    apply {
        bit<4> room = hdr.tcp.words - 5;
        sum_t sum = (sum_t)meta.untouched_sum;
        if (meta.options.timestamps) {
            WRITE_TIMESTAMPS(OPTION_TWO_NOPS)
            room = room - 3;
        }

        if (meta.options.sack_blocks != 0 && room >= 3) {
            OWN_COPY;
            // A sender that packs its options without no-ops loses its last block.
            bit<4> blocks = (bit<4>)meta.options.sack_blocks;
            if (blocks > (room - 1) >> 1) { blocks = (room - 1) >> 1; }
            hdr.sack = { OPTION_TWO_NOPS, OPTION_SACK, 2 + ((bit<8>)blocks << 3) };
            sum = sum + (sum_t)(OPTION_TWO_NOPS ++ OPTION_SACK ++ hdr.sack.length);
            WRITE_SACK(sack_0)
            if (blocks >= 2) WRITE_SACK(sack_1)
            if (blocks >= 3) WRITE_SACK(sack_2)
            if (blocks >= 4) WRITE_SACK(sack_3)
            room = room - 1 - (blocks << 1);
        }

        // Adjusted, not made anew (RFC 1624), so a damaged segment stays recognisable.
        if (!meta.unsummed) {
            CHECKSUM(hdr.tcp.checksum, sum, hdr.tcp.seq, hdr.tcp.ack, hdr.tcp.window);
        }
        DropReceivedOptions.apply(hdr);
        Pad.apply(hdr, room);
    }
}

// Gives the header's length in words without padding, and the sum of its options.
control WriteOptions(inout headers_t hdr, inout metadata_t meta, out bit<4> words, out sum_t sum) {
    apply {
        words = 5;
        sum = 0;
        bit<16> lead = OPTION_TWO_NOPS;
        if (meta.reply.flags & SYN != 0) {
            hdr.mss = { OPTION_MSS, meta.options.mss };
            sum = (sum_t)OPTION_MSS + (sum_t)meta.options.mss;
            words = 6;
            if (meta.options.sack_ok && meta.options.timestamps) {
                lead = OPTION_SACK_OK;
            } else if (meta.options.sack_ok) {
                hdr.sack_ok = { OPTION_TWO_NOPS, OPTION_SACK_OK };
                sum = sum + (sum_t)(OPTION_TWO_NOPS ++ OPTION_SACK_OK);
                words = 7;
            }
            if (meta.options.scale != 0) {
                hdr.scale = { OPTION_NOP, OPTION_SCALE, (bit<8>)(meta.options.scale - 1) };
                sum = sum + (sum_t)(OPTION_NOP ++ OPTION_SCALE ++ hdr.scale.value);
                words = words + 1;
            }
        }
        if (meta.options.timestamps) {
            if (meta.reply.flags & ACK == 0) { meta.options.ts_echo = 0; }
            WRITE_TIMESTAMPS(lead)
            words = words + 3;
        }
    }
}

// Tags stay, so a reply returns on its VLAN. Payload, IP options and extension headers go.
control WriteComposed(inout headers_t hdr, inout metadata_t meta) {
    apply {
        bit<4> words;
        sum_t options_sum;
        WriteOptions.apply(hdr, meta, words, options_sum);
        bit<4> padded_words = words > hdr.tcp.words ? words : hdr.tcp.words;
        bit<16> tcp_length = (bit<16>)padded_words << 2;

        if (meta.reply.form == Form.back) { TurnRound.apply(hdr); }
        Compose.apply(hdr, meta.reply.flags, meta.reply.seq, meta.reply.ack, meta.reply.window,
                      padded_words, tcp_length);

        bit<16> ip_length;
        if (hdr.ipv4.isValid()) {
            ip_length = 20 + tcp_length;
            hdr.ipv4_options.setInvalid();
            hdr.ipv4.checksum = 0;
            CHECKSUM(hdr.ipv4.checksum, IPV4_FIELDS);
        } else {
            ip_length = 40 + tcp_length;
            hdr.extensions.pop_front(8);
        }

        hdr.tcp.checksum = 0;
        bit<16> checksum;
        SumSegment.apply(hdr, options_sum, checksum);
        if (meta.unsummed) { SumPseudoHeader.apply(hdr, checksum); }
        hdr.tcp.checksum = checksum;

        DropReceivedOptions.apply(hdr);
        Pad.apply(hdr, padded_words - words);
        TRUNCATE((bit<32>)meta.link_length + (bit<32>)ip_length);
    }
}

// `twin` is set for the copy that the target makes of a packet whose `meta.twin` has flags.
control Rewrite(inout headers_t hdr, inout metadata_t meta, in bool twin) {
    apply {
        if (twin) {
            hdr.mss.setInvalid();
            hdr.sack_ok.setInvalid();
            hdr.timestamps.setInvalid();
            hdr.scale.setInvalid();
            hdr.padding_1.setInvalid();
            hdr.padding_2.setInvalid();
            hdr.padding_4.setInvalid();
            hdr.padding_8.setInvalid();
            meta.reply = { Form.back, meta.twin.flags, meta.twin.seq, meta.twin.ack,
                           meta.twin.window };
            if (meta.twin.flags == SYN) {
                // Its original is a reset, which has already been turned round.
                meta.reply.form = Form.onward;
                meta.reply.ack = 0;
                meta.options.mss = meta.twin.ack[20:5];
                meta.options.scale = meta.twin.ack[4:1];
                meta.options.sack_ok = meta.twin.ack[0:0] == 1;
            } else {
                hdr.ethernet.source = meta.twin.to;
                hdr.ethernet.destination = meta.twin.from;
            }
            meta.options.timestamps = meta.twin.timestamps == 1;
            meta.options.ts_value = meta.twin.ts_value;
            meta.options.ts_echo = meta.twin.ts_echo;
        }

        if (meta.reply.form == Form.translated) {
            WriteTranslated.apply(hdr, meta);
        } else if (meta.reply.form != Form.unchanged) {
            WriteComposed.apply(hdr, meta);
        }
    }
}
