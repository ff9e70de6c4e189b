// TCP to a port of no service may be any connection, and a SYN has the cookies to answer to.
#define IS_UNPROVEN (meta.kind == Kind.tcp ? meta.outcome == Outcome.unknown_passed \
    : !meta.known && !DROPPED && meta.reply.form == Form.unchanged)

// All that a service's traffic meets.
control Defend(inout headers_t hdr, inout metadata_t meta) {
    apply {
        Settings.apply(meta);
        Defences.apply(meta);
        if (meta.defended) {
            Classify.apply(hdr, meta);
            if (!meta.allowed && !DECIDED) { Bans.apply(meta); }
        }
        if (meta.service != 0 && !DECIDED) {
            Protect.apply(hdr, meta);
        } else {
            FAST_PATH;
        }
        if (meta.defended) {
            tally_t tally = {...};
            if (meta.tallied) { Sort.apply(hdr, meta, tally); }
            if (!meta.from_inside && !meta.allowed && !tally.spared && IS_UNPROVEN) {
                Limits.apply(meta, tally.restrained);
            }
            if (tally.counted) { Tally.apply(hdr, meta, tally); }
        }
    }
}
