// Runs a batch of frames through an XDP program with BPF_PROG_TEST_RUN, which sends nothing.
#include <errno.h>
#include <linux/bpf.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

struct run {
    __u32 ifindex, size, size_out, verdict;
    __u8 in[ROOM], out[2 * ROOM];
};

// Two threads keep in step by counting in `own` and waiting for `other`; alone, they are the same.
int run_all(int program, struct run *runs, long count, atomic_long *own, atomic_long *other) {
    int error = 0;
    for (struct run *run = runs; run < runs + count; run++) {
        struct xdp_md context = {.data_end = run->size, .ingress_ifindex = run->ifindex};
        union bpf_attr request = {.test = {
            .prog_fd = program,
            .data_in = (__u64)run->in, .data_size_in = run->size,
            .data_out = (__u64)run->out, .data_size_out = sizeof run->out,
            .ctx_in = (__u64)&context, .ctx_size_in = sizeof context,
        }};
        long turn = ++*own;
        for (long spins = 1; *other < turn; spins++)
            if (spins % (1 << 24) == 0)
                sched_yield();
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &request, sizeof request.test))
            error = errno;
        run->size_out = request.test.data_size_out;
        run->verdict = request.test.retval;
    }
    return error;
}
