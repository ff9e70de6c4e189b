// SipHash-2-4 (Aumasson and Bernstein), fed one 64-bit word at a time.
// Each step is an action of its own: p4c takes minutes over the same steps written in a row.

struct sip_t {
    bit<64> v0;
    bit<64> v1;
    bit<64> v2;
    bit<64> v3;
}

#define ROTATE(x, n) ((x << n) | (x >> (64 - n)))

// A round is two of these, the second with the roles of v0 and v2 exchanged.
#define HALF_ROUND(name, b_bits, d_bits) \
@hidden action name(inout bit<64> a, inout bit<64> b, inout bit<64> c, inout bit<64> d) { \
    a = a + b; \
    c = c + d; \
    b = ROTATE(b, b_bits) ^ a; \
    d = ROTATE(d, d_bits) ^ c; \
    a = ROTATE(a, 32); \
}

HALF_ROUND(sip_first_half, 13, 16)
HALF_ROUND(sip_second_half, 17, 21)

#define SIP_ROUND(s) sip_first_half(s.v0, s.v1, s.v2, s.v3); sip_second_half(s.v2, s.v1, s.v0, s.v3)

sip_t sip_begin(in bit<64> key_0, in bit<64> key_1) {
    return { key_0 ^ 0x736f6d6570736575, key_1 ^ 0x646f72616e646f6d,
             key_0 ^ 0x6c7967656e657261, key_1 ^ 0x7465646279746573 };
}

control SipAbsorb(inout sip_t s, in bit<64> word) {
    apply {
        s.v3 = s.v3 ^ word;
        SIP_ROUND(s);
        SIP_ROUND(s);
        s.v0 = s.v0 ^ word;
    }
}

// The last word absorbed must hold the message's length in bytes in its top byte.
control SipFinish(inout sip_t s, out bit<64> result) {
    apply {
        s.v2 = s.v2 ^ 0xff;
        SIP_ROUND(s);
        SIP_ROUND(s);
        SIP_ROUND(s);
        SIP_ROUND(s);
        result = s.v0 ^ s.v1 ^ s.v2 ^ s.v3;
    }
}
