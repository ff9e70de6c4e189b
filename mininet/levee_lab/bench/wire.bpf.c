// Passes every frame between two interfaces untouched: the most that an XDP switch can carry.

SEC("xdp.frags") int wire(struct xdp_md *ctx) {
    return bpf_redirect(ctx->ingress_ifindex == OUTSIDE ? INSIDE : OUTSIDE, 0);
}
