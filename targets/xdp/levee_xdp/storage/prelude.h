// Types and small helpers for the generated C.
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;

char LICENSE[] SEC("license") = "Dual BSD/GPL";

#define INLINE static inline __attribute__((always_inline))
// A global function: the verifier checks it once, apart from its callers.
#define SEPARATE __attribute__((noinline))
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define NO_UNROLL _Pragma("clang loop unroll(disable)")
#define AT(type, base, offset) (*(type *)((base) + (offset)))

// Hides what clang knows of a value, so that it keeps a check which the verifier needs.
INLINE u64 opaque(u64 value) {
    asm("" : "+r"(value));
    return value;
}

// The smaller of a value and a constant, in a form that the verifier always follows. It meets the
// range before the constant, which is then nothing new, so the bound does not double its paths.
// A value that clang knows to be below a power of two needs no branch at all.
#define AT_MOST(value, most) ({                                                     \
    u64 bounded = (value);                                                          \
    if (__builtin_constant_p(bounded))                                              \
        bounded = bounded > (most) ? (most) : bounded;                              \
    else if (!((most) & ((most) - 1)) && __builtin_constant_p(bounded < (most))     \
             && bounded < (most))                                                   \
        bounded = opaque(bounded) & ((most) - 1);                                   \
    else                                                                            \
        asm("if %0 > %1 goto +1; goto +1; %0 = %1" : "+r"(bounded) : "i"(most));    \
    bounded;                                                                        \
})

// Reads an offset that the control plane may replace at any moment, exactly once.
INLINE u64 link_at(const u8 *address) {
    return opaque(*(const volatile u32 *)address);
}

INLINE u64 bits_at(const u8 *bits, u64 index, u64 second) {
    u64 word = ((const u64 *)bits)[index >> 6];
    return word >> (index & 63) & word >> (second & 63) & 1;
}

// Bounded without a branch, each side of which the verifier would follow to the end.
INLINE u64 this_cpu(void) {
    u64 cpu = bpf_get_smp_processor_id();
    // Opaque, or clang works in 32 bits, where Linux 6.1 loses the bound.
    if (!(CPUS & (CPUS - 1)))
        return opaque(cpu & (CPUS - 1));
    u64 fraction = opaque(cpu * ((1 << 28) / CPUS + 1)) & ((1 << 28) - 1);
    return opaque(opaque(fraction) * CPUS >> 28);
}

// The kernel turns this call into one load; a finer clock would cost more than the rest of a SYN.
INLINE u64 clock_us(void) {
    u64 ticks = bpf_jiffies64();
    return TICK_NS % 1000 ? ticks * (TICK_NS * 1024ULL / 1000) >> 10 : ticks * (TICK_NS / 1000);
}
