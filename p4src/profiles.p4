// What each server has shown of its TCP, so that Levee promises a client nothing else.

const bit<32> PROFILES = 65536;
STORAGE(bit<64>, PROFILES) profiles;

// An empty profile is a server with Ethernet's MSS, timestamps and SACK.
#define HEARD_AT      63:32  // low bits of the time of its last SYN-ACK or RST
#define SERVER_MSS    31:16
#define GENERATION    15:8   // signed into cookies, to void those that promised too large an MSS
#define BYPASSED      2:2
#define LACKS         1:0
#define NO_SACK       1:1
#define NO_TIMESTAMPS 0:0

// Neighbouring IPv4 servers never share a row.
#define PROFILE_ROW ((meta.server + (bit<32>)meta.ports[15:0] * 40503) & (PROFILES - 1))

#define OPTIONS_PRESENT ((bit<1>)meta.options.sack_ok ++ (bit<1>)meta.options.timestamps)
#define ETHERNET_MSS (hdr.ipv4.isValid() ? 16w1460 : 16w1440)
#define OFFERED_MSS (meta.profile[SERVER_MSS] != 0 ? meta.profile[SERVER_MSS] : ETHERNET_MSS)
#define ANNOUNCED_MSS (meta.options.mss != 0 ? meta.options.mss \
    : (hdr.ipv4.isValid() ? 16w536 : 16w1220))
#define SERVER_UNHEARD ((bit<32>)meta.now - meta.profile[HEARD_AT] + 1000 > 4000)

// Notes that the server's replies take another path, where a splice cannot work.
control NoteBypass(inout metadata_t meta) {
    apply {
        meta.profile[BYPASSED] = 1;
        profiles.write(PROFILE_ROW, meta.profile);
        report(meta.service, Event.bypass_seen);
    }
}

// Learns from a server's SYN-ACK or RST. It lacks an option only if the SYN had `offered` it.
// Some servers repeat a client's smaller MSS, so only the caller knows whether to believe one.
control LearnProfile(in headers_t hdr, inout metadata_t meta, in bit<2> offered,
                     in bool believe_smaller_mss) {
    apply {
        if (HAS(SYN)) {
            bit<16> announced = ANNOUNCED_MSS;
            bool smaller = announced < OFFERED_MSS;
            if (smaller && believe_smaller_mss) {
                meta.profile[GENERATION] = meta.profile[GENERATION] + 1;
            }
            if (!smaller || believe_smaller_mss) { meta.profile[SERVER_MSS] = announced; }
            meta.profile[LACKS] = (meta.profile[LACKS] | offered) & ~OPTIONS_PRESENT;
        }
        meta.profile[BYPASSED] = 0;
        meta.profile[HEARD_AT] = (bit<32>)meta.now;
        profiles.write(PROFILE_ROW, meta.profile);
        report(meta.service, Event.server_answered);
    }
}
