// Levee's core. A target includes this after it has defined the primitives and sizes that
// docs/architecture.md lists, and calls Parse, Screen, Filter, Rewrite and Deparse.
//
// Hints steer a target that compiles common paths on their own, and change no result:
// FAST_PATH marks where a common path has its verdict, OWN_COPY where such paths part, ONE_COPY
// where they can share their code again, and SLOW_PATH what none of them needs. With
// PARSE_LATER, the parser may stop until a stage needs the rest.

#include "allowance.p4"
#include "parser.p4"
#include "common/lists.p4"
#include "forwarder.p4"
#include "services.p4"
#include "settings.p4"
#include "profiles.p4"
#include "alarm.p4"
#include "siphash.p4"
#include "cookies.p4"
#include "whitelist.p4"
#include "segments.p4"
#include "flows.p4"
#include "windows.p4"
#include "slots.p4"
#include "splice.p4"
#include "strangers.p4"
#include "server.p4"
#include "client.p4"
#include "handshake.p4"
#include "defences.p4"
#include "sanctions.p4"
#include "tally.p4"
#include "admission.p4"
#include "hops.p4"
#include "gate_fragments.p4"
#include "steering.p4"
#include "rewrite.p4"

// What arrives from outside for a protected service.
control FromOutside(inout headers_t hdr, inout metadata_t meta, in bool begins, in bool fits) {
    apply {
        if (begins || HAS(SYN) ? HAS(RST | FIN) : !HAS(ACK | RST)) {
            SLOW_PATH;
            meta.state = meta.stored_state;
            meta.completed = false;
            if (meta.engaged) { meta.outcome = Outcome.bad_flags; }
            return;
        }

        bool handshake = begins ? meta.engaged : !meta.known || meta.doubted;
        if (meta.strategy != Strategy.cookie && (handshake || meta.completed)) {
            CheckWhitelist.apply(hdr, meta);
        }
        if (handshake && !DECIDED) { Handshake.apply(hdr, meta, begins); }

        if (begins) {
            if (!DECIDED) {
                if (meta.defended) { SLOW_PATH; }
                FAST_PATH;
                meta.outcome = meta.flooded ? Outcome.would_challenge : Outcome.syn_passed;
            }
            if (meta.outcome == Outcome.syn_passed) { RememberSyn.apply(hdr, meta); }
        } else if (!DECIDED) {
            if (meta.known) {
                FromClient.apply(hdr, meta, fits);
            } else {
                Stranger.apply(hdr, meta);
            }
        }
        if (meta.admit) { AddToWhitelist.apply(hdr, meta); }
    }
}

// Handshakes, resets, and all that is not as it should be.
control Examine(inout headers_t hdr, inout metadata_t meta, inout admission_t admission,
                in detour_t detour, in bool begins, in bool fits) {
    apply {
        profiles.read(meta.profile, PROFILE_ROW);
        ReadAlarm.apply(meta);
        if (detour.wanted || detour.steered) { DemandCookie.apply(meta); }
        if (meta.policed) { ReadAdmission.apply(hdr, meta, admission); }

        bit<4> phase = meta.stored_state[PHASE];
        if (phase == OPENING || phase == BROKEN || (phase == SPLICED && HAS(SYN))) {
            bool intact;
            Intact.apply(hdr, meta, intact);
            if (!intact) {
                meta.outcome = Outcome.bad_checksum;
                return;
            }
        }

        if (meta.from_inside) {
            FromServer.apply(hdr, meta);
        } else {
            FromOutside.apply(hdr, meta, begins, fits);
        }
    }
}

control Judge(inout headers_t hdr, inout metadata_t meta, in detour_t detour, in bool begins) {
    apply {
        bit<4> phase = meta.state[PHASE];
        if (!hdr.tcp.isValid()) {
            if (phase == SPLICED && !meta.from_inside) { TranslateQuote.apply(hdr, meta); }
            return;
        }

        if (meta.unwelcome) {
            SLOW_PATH;
            CutOff.apply(hdr, meta);
            if (DECIDED) { return; }
        }

        // A segment in the course of a flow needs to know nothing of floods or of the server.
        bool fits = false;
        admission_t admission = {...};
        if (meta.known && !meta.from_inside) { Fit.apply(hdr, meta, fits); }
        if ((phase == SPLICED || phase == DIRECT) && hdr.tcp.flags & (SYN | ACK | RST) == ACK
                && (meta.from_inside || (fits && !meta.doubted))) {
            FAST_PATH;
            if (meta.from_inside) {
                FollowServer.apply(hdr, meta);
            } else {
                FollowClient.apply(hdr, meta);
            }
        } else {
            if (meta.known) { SLOW_PATH; }
            Examine.apply(hdr, meta, admission, detour, begins, fits);
        }

        if (detour.gated) { Evict.apply(hdr, meta, detour, fits); }
        // Bots that only the gate will meet must not use up the server's admissions.
        bool at_gate = meta.fresh ? detour.wanted : detour.steered;
        if (meta.policed && !at_gate) { Admit.apply(hdr, meta, admission, begins); }

        if (meta.fresh) {
            BeginFlow.apply(hdr, meta);
            if (!meta.known && meta.from_inside) {
                report(meta.service, Event.untracked);
            } else if (!meta.known) {
                meta.twin.flags = 0;
                ResetSender.apply(hdr, meta, Outcome.table_full);
            }
        } else if (meta.state != meta.stored_state && !DROPPED) {
            SaveFlow.apply(meta);
        }
        if (meta.translate) {
            OWN_COPY;
            Translate.apply(hdr, meta);
        }

        if ((begins || meta.completed) && meta.mode != Mode.always) { FeedAlarm.apply(meta); }
    }
}

control Protect(inout headers_t hdr, inout metadata_t meta) {
    apply {
        // A SYN from outside is judged alone: its flow, if it has one, is an older connection.
        bool begins = false;
        if (hdr.tcp.isValid() && !meta.from_inside && hdr.tcp.flags & (SYN | ACK) == SYN) {
            OWN_COPY;
            begins = true;
        } else {
            FindFlow.apply(meta);
            if (meta.known) { OWN_COPY; }
        }
        if (DECIDED) { return; }

        detour_t detour = {...};
        if (meta.gated) { ReadDetour.apply(hdr, meta, detour); }
        if (!DECIDED && !detour.behind) { Judge.apply(hdr, meta, detour, begins); }
        if (detour.gated) { Steer.apply(hdr, meta, detour); }
    }
}

#include "defend.p4"

// The first half of ingress, which needs nothing past the IP header.
control Screen(in headers_t hdr, inout metadata_t meta) {
    apply {
        Ports.apply(hdr, meta);
        if (DECIDED) {
            SLOW_PATH;
            GatePorts.apply(meta);
        }
        if (!DECIDED && !meta.allowed) {
            if (!meta.from_inside) { OWN_COPY; }
            Lists.apply(hdr, meta);
        }
    }
}

// The second half, for what Screen has not dropped.
control Filter(inout headers_t hdr, inout metadata_t meta) {
    apply {
        if (meta.parse_failed) { SLOW_PATH; }
        Services.apply(hdr, meta);
        meta.warden = meta.service;
        bool follows = false;
        if (meta.service == 0) {
            if (IS_LATER_FRAGMENT) {
                SLOW_PATH;
                follows = !meta.from_inside;
            }
            Guard.apply(hdr, meta);
        }
        if (meta.warden != 0) {
            Defend.apply(hdr, meta);
        } else {
            FAST_PATH;
        }

        if (!DROPPED) {
            if (follows) { FollowFragment.apply(hdr, meta); }
            if (meta.reply.form == Form.back) {
                meta.out_port = meta.in_port;
            } else if (meta.out_port == 0) {
                if (meta.reply.form == Form.unchanged) { ONE_COPY; }
                Forward.apply(hdr, meta);
            }
        }
    }
}
