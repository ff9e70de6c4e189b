// What lowered code is made of: loads and stores, checksums, and changes to a frame's length.

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

// Keeps pointers into the packet within what the verifier accepts; no linear frame is longer.
#define LAST_OFFSET 0x3fff

// Makes clang load from the frame again, instead of carrying values in registers. Unless it is
// given a register, clang spills the frame's own address and reloads it for every access.
#define PATHS_MEET {                                    \
    register typeof(frame) pinned asm("r9") = frame;    \
    asm volatile("" : "+r"(pinned) : : "memory");       \
    frame = pinned;                                     \
}

// Long-lived variables. The stack is too small for them, and the verifier would follow each.
// Each frame is followed by room for the metadata that a clone brings.
#define FRAME_BYTES 1792
u8 frames[CPUS][FRAME_BYTES + 256] ALIGNED(64);

INLINE void *frame_of_cpu(void) { return frames[this_cpu()]; }
INLINE u8 *kept_for_clone(void) { return frames[this_cpu()] + FRAME_BYTES; }
#define LONGEST_CLONE 255

// The cell of register `wanted` that lies beside a cell of register `known`.
#define BESIDE(cell, known, wanted) ((typeof(register_##wanted(0)))( \
    (cell) + ((u8 *)register_##wanted(0) - (u8 *)register_##known(0))))

#define ENTRY(table) ((const struct entry_##table *)entry)

// The verifier checks every argument, even one that clang would not bother to pass.
#define IN_USE(argument) asm volatile("" : : "r"(argument))

#define TRY_UP_TO(times) NO_UNROLL for (int tries = 0; tries < (times); tries++)

typedef u8 raw_u8;
typedef u16 __attribute__((may_alias)) raw_u16;
typedef u32 __attribute__((may_alias)) raw_u32;
typedef u64 __attribute__((may_alias)) raw_u64;
#define RAW(type, address) (*(raw_##type *)(address))

// Left to itself, clang would copy a byte at a time.
#define COPY_BYTES(to, from, size) {                                                    \
    _Pragma("unroll") for (int at = 0; at + 8 <= (size); at += 8)                       \
        RAW(u64, (to) + at) = RAW(u64, (from) + at);                                    \
    if ((size) & 4) RAW(u32, (to) + ((size) & ~7)) = RAW(u32, (from) + ((size) & ~7));  \
    if ((size) & 2) RAW(u16, (to) + ((size) & ~3)) = RAW(u16, (from) + ((size) & ~3));  \
    if ((size) & 1) (to)[(size) - 1] = (from)[(size) - 1];                              \
}

INLINE u64 load_8(const u8 *at) { return *at; }
INLINE void store_8(u8 *at, u64 value) { *at = value; }

#define BIG_ENDIAN(bits)                                                                       \
    INLINE u64 load_##bits(const u8 *at) { return __builtin_bswap##bits(RAW(u##bits, at)); }   \
    INLINE void store_##bits(u8 *at, u64 value) { RAW(u##bits, at) = __builtin_bswap##bits(value); }
BIG_ENDIAN(16)
BIG_ENDIAN(32)
BIG_ENDIAN(64)

INLINE u64 shift_up(u64 value, u64 by) { return by < 64 ? value << by : 0; }
INLINE u64 shift_down(u64 value, u64 by) { return by < 64 ? value >> by : 0; }
INLINE u64 subtract_to_zero(u64 a, u64 b) { return a > b ? a - b : 0; }
INLINE u64 add_up_to(u64 a, u64 b, u64 most) { return b > most - a ? most : a + b; }

// In assembly, because clang would otherwise treat these pointers as 32-bit numbers.
#define CONTEXT_POINTER(name, field)                                                     \
    INLINE u8 *name(struct xdp_md *ctx) {                                                \
        u8 *pointer;                                                                     \
        asm volatile("%0 = *(u32 *)(%1 + %2)" : "=r"(pointer)                            \
                     : "r"(ctx), "i"(__builtin_offsetof(struct xdp_md, field)));         \
        return pointer;                                                                  \
    }
CONTEXT_POINTER(packet_start, data)
CONTEXT_POINTER(packet_end, data_end)

INLINE int within(const u8 *at, u64 size, const u8 *end) {
    return opaque((u64)(at + size)) <= (u64)end;
}

// The verifier knows nothing of a difference of pointers, so paths that meet here stay one path.
INLINE u64 offset_in(const u8 *at, const u8 *data) {
    return opaque(opaque((u64)at) - (u64)data) & LAST_OFFSET;
}

// Folds a ones' complement sum of at most 48 bits to 16, and inverts it. Each 16 bits of the
// product hold that sum, and pass their carry on to the next.
INLINE u64 complement(u64 sum) { return ~(sum * 0x0001000100010001) >> 48; }

// Headers are gathered here when some of them have to move.
#define GATHERED_MOST 512

struct scratch {
    u64 used;
    u8 bytes[2 * GATHERED_MOST];
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __type(key, u32);
    __type(value, struct scratch);
    __uint(max_entries, 1);
} header_scratch SEC(".maps");

#define SCRATCH(name)                                                        \
    struct scratch *name = bpf_map_lookup_elem(&header_scratch, &(u32){0});  \
    if (!name)                                                               \
        return -1

// From 1 to GATHERED_MOST, as the verifier must see it.
INLINE u64 copy_size(u64 size) { return (opaque(size - 1) & (GATHERED_MOST - 1)) + 1; }
INLINE u8 *scratch_end(struct scratch *scratch) {
    return scratch->bytes + (opaque(scratch->used) & (GATHERED_MOST - 1));
}

SEPARATE int gather_begin(void) {
    SCRATCH(scratch);
    scratch->used = 0;
    return 0;
}

SEPARATE int gather_bytes(struct xdp_md *ctx, u32 start, u32 size) {
    SCRATCH(scratch);
    if (size)
        bpf_xdp_load_bytes(ctx, start, scratch_end(scratch), copy_size(size));
    scratch->used += size;
    return 0;
}

SEPARATE int gather_word(u64 word, u32 size) {
    SCRATCH(scratch);
    store_64(scratch_end(scratch), word << (64 - 8 * size));
    scratch->used += size;
    return 0;
}

// Puts what was gathered, and `room` bytes after it, in place of the packet's first `replaced`
// bytes. Returns the number of bytes gathered, or -1.
SEPARATE int put_gathered(struct xdp_md *ctx, u32 replaced, u32 room) {
    SCRATCH(scratch);
    u64 used = scratch->used;
    if (used > GATHERED_MOST || bpf_xdp_adjust_head(ctx, replaced - used - room))
        return -1;
    return used && bpf_xdp_store_bytes(ctx, 0, scratch->bytes, copy_size(used)) ? -1 : used;
}

// Gives the bytes after the front headers a new length. If the packet is to end with them, that
// is done at its end, where nothing has to move.
SEPARATE int resize_tail(struct xdp_md *ctx, u32 front, u32 from, u32 to, u32 cut) {
    if (cut <= front + to && !bpf_xdp_adjust_tail(ctx, front + to - bpf_xdp_get_buff_len(ctx)))
        return 0;
    gather_begin();
    gather_bytes(ctx, 0, front);
    return put_gathered(ctx, front + from, to) < 0;
}

INLINE int cut_to(struct xdp_md *ctx, u64 cut) {
    u64 length = bpf_xdp_get_buff_len(ctx);
    return length > cut && bpf_xdp_adjust_tail(ctx, cut - length);
}
