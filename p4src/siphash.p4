// SipHash-2-4 (Aumasson and Bernstein), fed one 64-bit word at a time.
// Each round is an action of its own: p4c takes minutes over the same rounds written in a row.

struct sip_t {
    bit<64> v0;
    bit<64> v1;
    bit<64> v2;
    bit<64> v3;
}

#define ROTATE(x, n) ((x << n) | (x >> (64 - n)))

@hidden action sip_round(inout bit<64> v0, inout bit<64> v1, inout bit<64> v2, inout bit<64> v3) {
    v0 = v0 + v1;
    v2 = v2 + v3;
    v1 = ROTATE(v1, 13) ^ v0;
    v3 = ROTATE(v3, 16) ^ v2;
    v0 = ROTATE(v0, 32) + v3;
    v2 = v2 + v1;
    v1 = ROTATE(v1, 17) ^ v2;
    v3 = ROTATE(v3, 21) ^ v0;
    v2 = ROTATE(v2, 32);
}

sip_t sip_begin(in bit<64> key_0, in bit<64> key_1) {
    return { key_0 ^ 0x736f6d6570736575, key_1 ^ 0x646f72616e646f6d,
             key_0 ^ 0x6c7967656e657261, key_1 ^ 0x7465646279746573 };
}

control SipAbsorb(inout sip_t s, in bit<64> word) {
    apply {
        s.v3 = s.v3 ^ word;
        sip_round(s.v0, s.v1, s.v2, s.v3);
        sip_round(s.v0, s.v1, s.v2, s.v3);
        s.v0 = s.v0 ^ word;
    }
}

// The last word absorbed must hold the message's length in bytes in its top byte.
control SipFinish(inout sip_t s, out bit<64> result) {
    apply {
        s.v2 = s.v2 ^ 0xff;
        sip_round(s.v0, s.v1, s.v2, s.v3);
        sip_round(s.v0, s.v1, s.v2, s.v3);
        sip_round(s.v0, s.v1, s.v2, s.v3);
        sip_round(s.v0, s.v1, s.v2, s.v3);
        result = s.v0 ^ s.v1 ^ s.v2 ^ s.v3;
    }
}
