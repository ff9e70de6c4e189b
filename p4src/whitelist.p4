// The sources that have passed SYN authentication.

#include "common/proofs.p4"

// Covers a proof until the controller's entry lands: an expiry in 256 ms steps, then a fingerprint.
STORAGE(bit<64>, RECENT_PROOFS) recent_proofs;

// A Bloom filter whose cells hold expiry times in place of bits, so it ages and needs no sweep.
STORAGE(time_t, BLOOM_CELLS) bloom_cells;

const bit<32> SYN_ALLOWANCES = 16384;
STORAGE(bit<64>, SYN_ALLOWANCES) syn_allowances;
STORAGE(bit<64>, SYN_ALLOWANCES) bloom_allowances;
const bit<16> SYNS_PER_WINDOW          = 8;
const bit<16> BYPASSED_SYNS_PER_WINDOW = 128;
const bit<16> BLOOM_PROOFS_PER_WINDOW  = 2;

#define BLOOM_ROW(n) ((bit<32>)(spread >> (21 * n)) & (BLOOM_CELLS - 1))
// All the proofs of one IPv4 address or subnet, or of one IPv6 /64, share a row.
#define ALLOWANCE_ROW ((bit<32>)((SALTED_SOURCE(proof) + ((bit<64>)meta.service << 40)) \
    * GOLDEN >> 48) & (SYN_ALLOWANCES - 1))
#define PROOF_ROW ((bit<32>)(spread >> 40) & (RECENT_PROOFS - 1))
#define PROOF_STEP(time) ((bit<24>)((time) >> 8))

control Scoped(in headers_t hdr, in metadata_t meta, out proof_t proof, out bit<64> spread) {
    apply {
        proof = { meta.service, meta.client_high, meta.client_low, meta.server, meta.ports };
        Narrow.apply(hdr, meta.scope, proof);
        spread = meta.salt + (bit<64>)proof.service;
        stir(spread, proof.client_high);
        stir(spread, proof.client_low);
        stir(spread, proof.server ++ proof.ports);
        stir(spread, 0);
    }
}

control RenewBloom(in metadata_t meta, in bit<64> spread) {
    apply {
        time_t expiry = meta.now + (time_t)meta.whitelist_idle;
        bloom_cells.write(BLOOM_ROW(0), expiry);
        bloom_cells.write(BLOOM_ROW(1), expiry);
        bloom_cells.write(BLOOM_ROW(2), expiry);
    }
}

control CheckWhitelist(in headers_t hdr, inout metadata_t meta) {
    PLACED(Filter.Protect.Examine.FromOutside.CheckWhitelist) Whitelist() whitelist;

    apply {
        proof_t proof;
        bit<64> spread;
        Scoped.apply(hdr, meta, proof, spread);

        if (meta.bloom == 1) {
            time_t first;
            time_t second;
            time_t third;
            bloom_cells.read(first, BLOOM_ROW(0));
            bloom_cells.read(second, BLOOM_ROW(1));
            bloom_cells.read(third, BLOOM_ROW(2));
            meta.whitelisted = first > meta.now && second > meta.now && third > meta.now;
            // Only an ended handshake renews: forged SYNs must not keep the filter full.
            if (meta.whitelisted && meta.completed) {
                SLOW_PATH;
                RenewBloom.apply(meta, spread);
            }
        } else {
            whitelist.apply(meta, proof);
            if (!meta.whitelisted) {
                bit<64> cell;
                recent_proofs.read(cell, PROOF_ROW);
                meta.whitelisted = cell[39:0] == spread[39:0]
                    && cell[63:40] - PROOF_STEP(meta.now) <= PROOF_STEP(PROOF_COVER) + 2;
            }
        }

        // Past its allowance a source is challenged again, and then spliced, which it never
        // notices. Where no splice can work, the allowance must also fit a busy proxy.
        if (meta.whitelisted && FLAGS_ARE(SYN)) {
            SLOW_PATH;
            bit<32> row = ALLOWANCE_ROW;
            bit<64> cell;
            syn_allowances.read(cell, row);
            bit<16> most = meta.profile[BYPASSED] == 1 ? BYPASSED_SYNS_PER_WINDOW : SYNS_PER_WINDOW;
            if (SPENT(cell, meta.now) < most) {
                syn_allowances.write(row, SPEND(cell, meta.now));
                meta.outcome = Outcome.syn_passed;
            }
        }
    }
}

control AddToWhitelist(in headers_t hdr, in metadata_t meta) {
    apply {
        proof_t proof;
        bit<64> spread;
        Scoped.apply(hdr, meta, proof, spread);
        if (meta.bloom == 1) {
            // One source with many addresses or ports must not fill the filter.
            bit<64> cell;
            bloom_allowances.read(cell, ALLOWANCE_ROW);
            if (SPENT(cell, meta.now) < BLOOM_PROOFS_PER_WINDOW) {
                bloom_allowances.write(ALLOWANCE_ROW, SPEND(cell, meta.now));
                RenewBloom.apply(meta, spread);
            }
        } else {
            recent_proofs.write(PROOF_ROW, PROOF_STEP(meta.now + PROOF_COVER) ++ spread[39:0]);
            DIGEST(proof_t, proof);
        }
    }
}
