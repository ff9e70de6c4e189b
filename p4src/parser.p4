// Finds the TCP header behind any tags, IP options and extension headers, and reads its options.
// Nothing is discarded here, so a packet that no stage edits leaves exactly as it came.

#define SUM_WORD(n, next) state sum_##n { \
    SLOW_PATH; \
    meta.options_sum = meta.options_sum + (sum_t)packet.lookahead<bit<(32 * n)>>()[31:0]; \
    transition next; \
}

// Stacks pad their options to whole words, and those can be read a word at a time, in any order.
#define TAKE_WORDS(n, words, rest_of_sum) \
    packet.extract(hdr.aligned_##n, 32 * words); \
    words_left = words_left - words; \
    meta.options_sum = meta.options_sum + (sum_t)word + rest_of_sum
#define ALIGNED_OPTION(n, next) \
    state word_##n { transition select(words_left) { 0: accept; default: peek_##n; } } \
    state peek_##n { \
        word = packet.lookahead<bit<32>>(); \
        transition select(word) { \
            OPTION_TWO_NOPS ++ OPTION_TIMESTAMPS: room_for_timestamps_##n; \
            OPTION_MSS ++ 16w0 &&& 0xffff0000: mss_##n; \
            OPTION_NOP ++ OPTION_SCALE ++ 8w0 &&& 0xffffff00: scale_##n; \
            OPTION_SACK_OK ++ OPTION_TIMESTAMPS: sack_ok_before_timestamps_##n; \
            OPTION_TWO_NOPS ++ OPTION_SACK_OK: sack_ok_##n; \
            OPTION_SACK_OK ++ 16w0: sack_ok_before_end_##n; \
            default: any_options; \
        } \
    } \
    state mss_##n { meta.options.mss = word[15:0]; TAKE_WORDS(n, 1, 0); transition next; } \
    state scale_##n { \
        meta.options.scale = SCALE(word[7:0]); \
        TAKE_WORDS(n, 1, 0); \
        transition next; \
    } \
    state sack_ok_##n { meta.options.sack_ok = true; TAKE_WORDS(n, 1, 0); transition next; } \
    state sack_ok_before_end_##n { \
        transition select(words_left) { 1: sack_ok_##n; default: any_options; } \
    } \
    state sack_ok_before_timestamps_##n { \
        meta.options.sack_ok = true; \
        transition room_for_timestamps_##n; \
    } \
    state room_for_timestamps_##n { \
        transition select(words_left) { 1: any_options; 2: any_options; default: timestamps_##n; } \
    } \
    state timestamps_##n { \
        meta.options.timestamps = true; \
        meta.options.ts_echo = packet.lookahead<bit<96>>()[31:0]; \
        meta.options.ts_value = packet.lookahead<bit<64>>()[31:0]; \
        TAKE_WORDS(n, 3, (sum_t)meta.options.ts_value + (sum_t)meta.options.ts_echo); \
        transition next; \
    }

// The shift plus one, where any shift past 14 counts as 14 (RFC 7323).
#define SCALE(shift) ((scale_t)(shift |+| 0xf1))

parser Parse(packet_in packet, inout headers_t hdr, inout metadata_t meta) {
    bit<16> ether_type;
    bit<16> length;
    bit<16> extension_length;
    bit<16> extension_start;
    bit<4>  words_left;     // of options
    bit<32> word;
    bit<16> option;         // its kind and length
    bit<16> option_length;
    bit<16> left;           // option bytes still to read

    state start {
        packet.extract(hdr.ethernet);
        meta.link_length = 14;
        transition select(hdr.ethernet.ether_type) { TAG_TYPES(outer_tag); IP_TYPES; }
    }

    state outer_tag {
        packet.extract(hdr.outer_tag);
        meta.link_length = 18;
        meta.vlan = hdr.outer_tag.id;
        transition select(hdr.outer_tag.ether_type) { TAG_TYPES(inner_tag); IP_TYPES; }
    }

    state inner_tag {
        packet.extract(hdr.inner_tag);
        meta.link_length = 22;
        transition select(hdr.inner_tag.ether_type) { TAG_TYPES(extra_tag); IP_TYPES; }
    }

    state extra_tag {
        SLOW_PATH;
        ether_type = packet.lookahead<bit<32>>()[15:0];
        packet.extract(hdr.extra_tags.next, 32);
        meta.link_length = meta.link_length + 4;
        transition select(ether_type) { TAG_TYPES(extra_tag); IP_TYPES; }
    }

    state ipv4 {
        OWN_COPY;
        packet.extract(hdr.ipv4);
        meta.protocol = hdr.ipv4.protocol;
        length = (bit<16>)hdr.ipv4.words << 2;
        verify(length >= 20 && hdr.ipv4.length >= length, error.HeaderTooShort);
        meta.payload_length = hdr.ipv4.length - length;
        transition select(length) { 20: ipv4_payload; default: ipv4_options; }
    }

    state ipv4_options {
        SLOW_PATH;
        packet.extract(hdr.ipv4_options, (bit<32>)(length - 20) << 3);
        transition ipv4_payload;
    }

    state ipv4_payload {
        transition select(hdr.ipv4.fragment & 0x3fff, meta.protocol) {
            (0, IP_TCP): tcp;
            (0, IP_UDP): udp;
            (0, IP_ICMP): icmp;
            (0x2000, IP_TCP): first_fragment;
            (1 &&& 0x1fff, IP_TCP): overlapping_fragment;
            default: accept;
        }
    }

    state first_fragment {
        SLOW_PATH;
        meta.fragmented = true;
        transition tcp;
    }

    // It would overwrite the flags that the first fragment showed (RFC 1858).
    state overlapping_fragment {
        verify(meta.protocol != IP_TCP, error.HeaderTooShort);
        transition accept;
    }

    state ipv6 {
        OWN_COPY;
        packet.extract(hdr.ipv6);
        meta.protocol = hdr.ipv6.protocol;
        meta.payload_length = hdr.ipv6.length;
        transition select(meta.protocol) { IP_TCP: tcp; IP_UDP: udp; default: ipv6_payload; }
    }

    state ipv6_payload {
        SLOW_PATH;
        transition select(meta.protocol) {
            IP_TCP: tcp;
            IP_ICMPV6: icmp;
            IP_HOP_BY_HOP: extension;
            IP_ROUTING: extension;
            IP_DESTINATION: extension;
            IP_FRAGMENT: fragment_header;
            default: accept;
        }
    }

    state extension {
        extension_length = ((bit<16>)packet.lookahead<bit<16>>()[7:0] + 1) << 3;
        transition take_extension;
    }

    state fragment_header {
        extension_length = 8;
        meta.fragmented = true;
        transition select(packet.lookahead<bit<32>>()[15:3]) { 0: take_extension; default: accept; }
    }

    state take_extension {
        verify(meta.payload_length >= extension_length, error.HeaderTooShort);
        meta.payload_length = meta.payload_length - extension_length;
        extension_start = packet.lookahead<bit<16>>();
        packet.extract(hdr.extensions.next, (bit<32>)extension_length << 3);
        meta.protocol = extension_start[15:8];
        transition ipv6_payload;
    }

    state udp {
        transition select(meta.payload_length) { 0 &&& 0xfff8: accept; default: udp_port; }
    }

    state udp_port {
        meta.udp_port = packet.lookahead<bit<16>>();
        transition accept;
    }

    state icmp {
        SLOW_PATH;
        packet.extract(hdr.icmp);
        transition select(meta.protocol, hdr.icmp.kind) {
            (IP_ICMP, 3): quoted_ipv4;
            (IP_ICMP, 11): quoted_ipv4;
            (IP_ICMP, 12): quoted_ipv4;
            (IP_ICMPV6, 0 &&& 0x80): quoted_ipv6;
            default: accept;
        }
    }

    state quoted_ipv4 {
        packet.extract(hdr.quoted_ipv4);
        transition select(hdr.quoted_ipv4.words, hdr.quoted_ipv4.fragment,
                          hdr.quoted_ipv4.protocol) {
            (5, 0 &&& 0x1fff, IP_TCP): quoted_tcp;
            default: accept;
        }
    }

    state quoted_ipv6 {
        packet.extract(hdr.quoted_ipv6);
        transition select(hdr.quoted_ipv6.protocol) { IP_TCP: quoted_tcp; default: accept; }
    }

    state quoted_tcp {
        packet.extract(hdr.quoted_tcp);
        transition accept;
    }

    state tcp {
        PARSE_LATER;
        packet.extract(hdr.tcp);
        length = (bit<16>)hdr.tcp.words << 2;
        verify(length >= 20 && meta.payload_length >= length, error.HeaderTooShort);
        meta.payload_length = meta.payload_length - length;
        words_left = hdr.tcp.words - 5;
        transition word_0;
    }

    ALIGNED_OPTION(0, word_1) ALIGNED_OPTION(1, word_2)
    ALIGNED_OPTION(2, word_3) ALIGNED_OPTION(3, any_options)

    // Whatever is left is summed, from its last word to its first, and then read byte by byte.
    state any_options {
        left = (bit<16>)words_left << 2;
        transition select(words_left) {
            0: accept; 1: sum_1; 2: sum_2; 3: sum_3; 4: sum_4; 5: sum_5;
            6: sum_6; 7: sum_7; 8: sum_8; 9: sum_9; default: sum_10;
        }
    }

    SUM_WORD(10, sum_9) SUM_WORD(9, sum_8) SUM_WORD(8, sum_7) SUM_WORD(7, sum_6)
    SUM_WORD(6, sum_5) SUM_WORD(5, sum_4) SUM_WORD(4, sum_3) SUM_WORD(3, sum_2)
    SUM_WORD(2, sum_1) SUM_WORD(1, next_option)

    state next_option {
        option = packet.lookahead<bit<16>>();
        transition select(option) {
            OPTION_TWO_NOPS: two_nops;
            0x0100 &&& 0xff00: nop;
            0x0000 &&& 0xff00: rest;
            default: sized_option;
        }
    }

    state two_nops {
        option_length = 2;
        transition take_option;
    }

    state nop {
        option_length = 1;
        transition take_option;
    }

    // A length that cannot be right ends the list, as it does for the TCP stacks on both sides.
    state sized_option {
        option_length = option & 0xff;
        transition select((bit<1>)(option_length >= 2 && option_length <= left)) {
            1: known_option;
            default: rest;
        }
    }

    state known_option {
        transition select(option) {
            OPTION_MSS: mss;
            OPTION_SCALE: scale;
            OPTION_SACK_OK: sack_ok;
            OPTION_TIMESTAMPS: timestamps;
            OPTION_SACK ++ 8w10: sack_0;
            OPTION_SACK ++ 8w18: sack_1;
            OPTION_SACK ++ 8w26: sack_2;
            OPTION_SACK ++ 8w34: sack_3;
            default: take_option;
        }
    }

    state mss {
        meta.options.mss = packet.lookahead<bit<32>>()[15:0];
        transition take_option;
    }

    state scale {
        meta.options.scale = SCALE(packet.lookahead<bit<24>>()[7:0]);
        transition take_option;
    }

    state sack_ok {
        meta.options.sack_ok = true;
        transition take_option;
    }

    state timestamps {
        meta.options.timestamps = true;
        meta.options.ts_value = packet.lookahead<bit<48>>()[31:0];
        meta.options.ts_echo = packet.lookahead<bit<80>>()[31:0];
        transition take_option;
    }

    state sack_3 {
        meta.options.sack_3 = packet.lookahead<bit<272>>()[63:0];
        transition sack_2;
    }

    state sack_2 {
        meta.options.sack_2 = packet.lookahead<bit<208>>()[63:0];
        transition sack_1;
    }

    state sack_1 {
        meta.options.sack_1 = packet.lookahead<bit<144>>()[63:0];
        transition sack_0;
    }

    state sack_0 {
        meta.options.sack_0 = packet.lookahead<bit<80>>()[63:0];
        meta.options.sack_blocks = (bit<8>)(option_length >> 3);
        transition take_option;
    }

    state take_option {
        packet.extract(hdr.options.next, (bit<32>)option_length << 3);
        left = left - option_length;
        transition select(left) { 0: accept; 1: rest; default: next_option; }
    }

    state rest {
        packet.extract(hdr.options.next, (bit<32>)left << 3);
        transition accept;
    }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}
