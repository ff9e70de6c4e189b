"""SipHash-2-4 and the cookie as docs/defences/syn-floods.md states it, to check the P4 against."""

import struct

MASK = 2**64 - 1
EPOCH = 2**15
MSS_CLASSES = {
    4: (48, 536, 1200, 1260, 1324, 1388, 1460, 8960),
    16: (48, 536, 1180, 1240, 1304, 1368, 1440, 8940),
}


def _rotated(value, bits):
    return (value << bits | value >> 64 - bits) & MASK


def _rounds(v, count):
    for _ in range(count):
        for a, b, bits, turn in ((0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)):
            v[a] = (v[a] + v[b]) & MASK
            v[b] = _rotated(v[b], bits) ^ v[a]
            v[a] = _rotated(v[a], turn)


def siphash(key, message):
    halves = struct.unpack("<2Q", key) * 2
    seeds = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [half ^ seed for half, seed in zip(halves, seeds, strict=True)]
    padded = message + bytes(7 - len(message) % 8) + bytes([len(message) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        _rounds(v, 2)
        v[0] ^= word
    v[2] ^= 0xFF
    _rounds(v, 4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def cookie(key, addresses, ports, first_seq, time, generation, *, mss, scale, sack, timestamps):
    """`addresses` are the client's and the server's, packed. `scale` is None without the option."""
    classes = MSS_CLASSES[len(addresses) // 2]
    mss_class = 0 if timestamps else sum(mss >= each for each in classes[1:])
    options = mss_class << 5 | (0 if scale is None else min(scale, 14) + 1) << 1 | sack
    words = addresses + struct.pack(">HHI", *ports, first_seq)
    last = (
        time // EPOCH % 2**24 << 32 | generation << 24 | (mss if timestamps else 0) << 8 | options
    )
    message = b"".join(words[at : at + 8][::-1] for at in range(0, len(words), 8))
    return siphash(key, message + last.to_bytes(7, "little")) % 2**24 << 8 | options
