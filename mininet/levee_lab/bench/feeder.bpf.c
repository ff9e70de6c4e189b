// Feeds frames to another XDP program inside one BPF_PROG_TEST_RUN. Nothing is sent.
// feeder.py supplies the capitalised names.

struct plan {
    u64 home;  // where the first frame of this run began
    u32 next, count, length, keeping;
    u8 offsets[PATCHES];
    u8 frame[LONGEST];
};

#define MAP(kind, value_bytes) {     \
    __uint(type, kind);              \
    __uint(key_size, sizeof(u32));   \
    __uint(value_size, value_bytes); \
    __uint(max_entries, 1);          \
}

struct MAP(BPF_MAP_TYPE_ARRAY, sizeof(struct plan)) plans SEC(".maps");
struct MAP(BPF_MAP_TYPE_ARRAY, PATCHES * sizeof(u32)) patches SEC(".maps");
struct MAP(BPF_MAP_TYPE_ARRAY, LONGEST) kept SEC(".maps");
struct MAP(BPF_MAP_TYPE_PROG_ARRAY, sizeof(u32)) subject SEC(".maps");

static __always_inline void keep_previous(struct xdp_md *ctx, u32 number) {
    u8 *copy = bpf_map_lookup_elem(&kept, &number);
    u64 length = bpf_xdp_get_buff_len(ctx) - 1;
    barrier_var(length);
    if (copy && length < LONGEST)
        bpf_xdp_load_bytes(ctx, 0, copy, length + 1);
}

// Each repetition gets the buffer as the subject left it, perhaps moved and resized.
static __always_inline long restore(struct xdp_md *ctx, struct plan *plan) {
    volatile u64 *home = &plan->home;
    u64 wanted = *home;
    // Only by way of a map does a pointer become a number.
    *home = ctx->data;
    if (wanted) {
        int drift = *home - wanted;
        *home = wanted;
        if (drift && bpf_xdp_adjust_head(ctx, -drift))
            return -1;
    }
    u64 last = plan->length - 1;
    barrier_var(last);
    if (last >= LONGEST)
        return -1;
    int excess = ctx->data_end - ctx->data - plan->length;
    if (excess && bpf_xdp_adjust_tail(ctx, -excess))
        return -1;
    return bpf_xdp_store_bytes(ctx, 0, plan->frame, last + 1);
}

SEC(SECTION) int feed(struct xdp_md *ctx) {
    u32 zero = 0;
    struct plan *plan = bpf_map_lookup_elem(&plans, &zero);
    if (!plan)
        return XDP_ABORTED;
    u32 number = plan->next;
    plan->next = number + 1 == plan->count ? 0 : number + 1;
    if (plan->keeping && number)
        keep_previous(ctx, number - 1);

    u32 *words = bpf_map_lookup_elem(&patches, &number);
    if (!words || restore(ctx, plan))
        return XDP_ABORTED;
    u8 *frame = (u8 *)(long)ctx->data, *end = (u8 *)(long)ctx->data_end;
#pragma unroll
    for (int i = 0; i < PATCHES; i++) {
        u32 *word = (u32 *)(frame + plan->offsets[i]);
        if ((u8 *)(word + 1) > end)
            return XDP_ABORTED;
        *word = words[i];
    }
    bpf_tail_call(ctx, &subject, 0);
    return XDP_ABORTED;
}

// In the subject's place, this shows what feeding costs.
SEC(SECTION) int nothing(struct xdp_md *ctx) {
    return XDP_PASS;
}
