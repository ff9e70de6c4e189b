// Levee's core. A target includes this after it has defined the primitives and sizes that
// docs/architecture.md lists, and calls Parse, Filter, Rewrite and Deparse.

#include "allowance.p4"
#include "parser.p4"
#include "lists.p4"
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
#include "rewrite.p4"

#define BAD_FLAGS (HAS(SYN) ? HAS(RST | FIN) : !HAS(ACK | RST))

// What arrives from outside for a protected service.
control FromOutside(inout headers_t hdr, inout metadata_t meta) {
    apply {
        if (BAD_FLAGS) {
            if (meta.engaged) { meta.outcome = Outcome.bad_flags; }
            return;
        }

        bool syn = FLAGS_ARE(SYN);
        bool fits = false;
        if (meta.known) { Fit.apply(hdr, meta, fits); }
        bool handshake = syn ? meta.engaged : !meta.known || meta.doubted;

        if (meta.strategy != Strategy.cookie && (handshake || meta.completed)) {
            CheckWhitelist.apply(hdr, meta);
        }
        if (handshake && !DECIDED) { Handshake.apply(hdr, meta); }

        if (syn) {
            if (!DECIDED) {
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

control Protect(inout headers_t hdr, inout metadata_t meta) {
    apply {
        Settings.apply(meta);
        profiles.read(meta.profile, PROFILE_ROW);
        ReadAlarm.apply(meta);

        // A SYN from outside is judged alone: its flow, if it has one, is an older connection.
        bool begins = hdr.tcp.isValid() && !meta.from_inside && HAS(SYN) && !HAS(ACK);
        if (!begins) { FindFlow.apply(meta); }
        if (DECIDED) { return; }

        bit<4> phase = meta.state[PHASE];
        if (!hdr.tcp.isValid()) {
            if (phase == SPLICED) { TranslateQuote.apply(hdr, meta); }
            return;
        }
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
            FromOutside.apply(hdr, meta);
        }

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
        if (meta.translate) { Translate.apply(hdr, meta); }

        if ((begins || meta.completed) && meta.mode != Mode.always) { FeedAlarm.apply(meta); }
    }
}

control Filter(inout headers_t hdr, inout metadata_t meta) {
    apply {
        Ports.apply(hdr, meta);
        if (!DECIDED && !meta.from_inside) { Lists.apply(hdr, meta); }
        if (!DECIDED) { Services.apply(hdr, meta); }
        if (meta.service != 0) { Protect.apply(hdr, meta); }

        if (!DROPPED) {
            if (meta.reply.form == Form.back) {
                meta.out_port = meta.in_port;
            } else {
                Forward.apply(hdr, meta);
            }
        }
        count_outcome(meta.service, meta.outcome);
    }
}
