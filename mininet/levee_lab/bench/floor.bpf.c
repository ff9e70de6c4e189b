// The unit of cost: the least that answering a SYN with a cookie can take. It knows one layout of
// options, tests one bit of a block list, hashes two words with SipHash-2-4 and replies in place.

struct syn {
    struct { u8 bytes[6]; } to, from;
    u16 ether_type;
    u8 version_and_length, class;
    u16 total_length, id, fragment;
    u8 ttl, protocol;
    u16 ip_checksum;
    u32 source, destination;
    u16 source_port, destination_port;
    u32 seq, ack;
    u8 data_offset, flags;
    u16 window, tcp_checksum, urgent;
    u16 mss_kind, mss;
    u32 sack_and_stamp_kinds, stamp, echo;
    u8 scale_kind[3], scale;
} __attribute__((packed));

enum { SYN = 0x02, ACK = 0x10, TCP = 6, TCP_BYTES = 40, LIST_BITS = 20 };

// Not constants, so that the compiler cannot do their work beforehand.
u64 secret[2] = {0x0706050403020100, 0x0f0e0d0c0b0a0908};
u32 epoch = 1;
u64 listed[(1 << LIST_BITS) / 64];

// Packed fields would be read a byte at a time.
#define FIELD(type, name) (*(type *)((u8 *)syn + __builtin_offsetof(struct syn, name)))

static __always_inline void half_round(u64 *a, u64 *b, u64 *c, u64 *d, int first, int second) {
    *a += *b;
    *c += *d;
    *b = __builtin_rotateleft64(*b, first) ^ *a;
    *d = __builtin_rotateleft64(*d, second) ^ *c;
    *a = __builtin_rotateleft64(*a, 32);
}

static __always_inline void rounds(u64 *v, int count) {
#pragma unroll
    for (int i = 0; i < count; i++) {
        half_round(v, v + 1, v + 2, v + 3, 13, 16);
        half_round(v + 2, v + 1, v, v + 3, 17, 21);
    }
}

static __always_inline u64 siphash(u64 first, u64 second) {
    u64 message[] = {first, second, 2 * sizeof(u64) << 56};
    u64 v[] = {0x736f6d6570736575, 0x646f72616e646f6d, 0x6c7967656e657261, 0x7465646279746573};
#pragma unroll
    for (int i = 0; i < 4; i++)
        v[i] ^= secret[i % 2];
#pragma unroll
    for (int i = 0; i < 3; i++) {
        v[3] ^= message[i];
        rounds(v, 2);
        v[0] ^= message[i];
    }
    v[2] ^= 0xff;
    rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static __always_inline u16 complement(u64 total, const u32 *word, int bytes) {
#pragma unroll
    for (int i = 0; i < bytes / 4; i++)
        total += word[i];
    total = (u64)(u32)total + (total >> 32);
    total = (u16)total + (total >> 16);
    total = (u16)total + (total >> 16);
    return ~(total + (total >> 16));
}

#define SWAP(one, other) ({ __auto_type held = one; one = other; other = held; })

SEC("xdp.frags") int least_proxy(struct xdp_md *ctx) {
    struct syn *syn = (void *)(long)ctx->data;
    if ((void *)(syn + 1) > (void *)(long)ctx->data_end ||
        FIELD(u16, ether_type) != bpf_htons(0x0800) || syn->version_and_length != 0x45 ||
        syn->protocol != TCP)
        return XDP_PASS;
    u32 bit = FIELD(u32, source) * 0x9e3779b1;
    if (listed[bit >> (32 - LIST_BITS + 6)] >> bit % 64 & 1)
        return XDP_DROP;
    if (syn->flags != SYN || FIELD(u16, mss_kind) != bpf_htons(0x0204) ||
        FIELD(u32, sack_and_stamp_kinds) != bpf_htonl(0x0402080a))
        return XDP_PASS;

    u32 cookie = siphash(FIELD(u64, source), FIELD(u64, source_port)) << 8 | epoch;
    SWAP(FIELD(u32, to), FIELD(u32, from));
    SWAP(FIELD(u16, to.bytes[4]), FIELD(u16, from.bytes[4]));
    SWAP(FIELD(u32, source), FIELD(u32, destination));
    FIELD(u32, source_port) = __builtin_rotateleft32(FIELD(u32, source_port), 16);
    FIELD(u32, ack) = bpf_htonl(bpf_ntohl(FIELD(u32, seq)) + 1);
    FIELD(u32, seq) = cookie;
    syn->flags = SYN | ACK;
    FIELD(u32, window) = 0;  // and the checksum
    FIELD(u32, echo) = FIELD(u32, stamp);
    FIELD(u32, stamp) = epoch << 4 | syn->scale;
    FIELD(u16, ip_checksum) = 0;
    FIELD(u16, ip_checksum) = complement(0, &FIELD(u32, version_and_length), 20);
    FIELD(u16, tcp_checksum) =
        complement(bpf_htons(TCP + TCP_BYTES), &FIELD(u32, source), 8 + TCP_BYTES);
    return XDP_TX;
}
