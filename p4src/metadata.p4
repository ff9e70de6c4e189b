// What the stages of the software core tell one another.

#include "common/names.p4"

typedef bit<48> sum_t;      // of 32-bit words, for a checksum
typedef bit<64> time_t;     // milliseconds; stored in 48 bits

#define FROM_MILLISECONDS(time) ((time_t)(time))

const time_t  SECOND      = 1000;
const bit<8>  EPOCH_SHIFT = 15;
const bit<64> GOLDEN      = 0x9e3779b97f4a7c15;

// The lists also look up where the servers' packets go, so that connections can be ended.
const bool LISTS_SEE_REPLIES = true;

enum bit<8> Strategy { cookie = 0, auth_cookie = 1, auth_full = 2, auth_wrong = 3, auth_ttl = 4 }

enum bit<8> Kind { tcp = 0, udp = 1, icmp = 2, fragment = 3, other = 4 }

// How the packet leaves: as it came, with its numbers translated, or as a segment of Levee's own
// that goes on to the packet's receiver or back to its sender.
enum bit<8> Form { unchanged = 0, translated = 1, onward = 2, back = 3 }

// A window scale is kept as its shift plus one, so that 0 means that the option is absent.
typedef bit<4> scale_t;

// The parser fills these from the packet. A stage that answers or translates overwrites them
// with what is to be written.
struct options_t {
    bit<16> mss;
    scale_t scale;
    bool    sack_ok;
    bool    timestamps;
    bit<32> ts_value;
    bit<32> ts_echo;
    bit<8>  sack_blocks;
    bit<64> sack_0;
    bit<64> sack_1;
    bit<64> sack_2;
    bit<64> sack_3;
}

// Egress writes this over the packet's TCP header, unless the form is `unchanged` or `translated`.
struct reply_t {
    Form    form;
    bit<8>  flags;
    bit<32> seq;
    bit<32> ack;
    bit<16> window;
}

// A second segment, which goes back to the packet's sender. A SYN has its options in `ack`.
struct twin_t {
    KEPT_FOR_TWIN mac_t   to;
    KEPT_FOR_TWIN mac_t   from;
    KEPT_FOR_TWIN bit<8>  flags;  // 0 when there is no twin
    KEPT_FOR_TWIN bit<32> seq;
    KEPT_FOR_TWIN bit<32> ack;
    KEPT_FOR_TWIN bit<16> window;
    KEPT_FOR_TWIN bit<1>  timestamps;
    KEPT_FOR_TWIN bit<32> ts_value;
    KEPT_FOR_TWIN bit<32> ts_echo;
}

struct metadata_t {
    // From the target's wrapper, which also zeroes all else.
    port_t    in_port;
    time_t    uptime;
    bool      parse_failed;
    bool      unsummed;  // a NIC is to finish the TCP checksum, which sums only the pseudo-header

    // From the parser.
    bit<8>    protocol;
    bit<12>   vlan;
    KEPT_FOR_TWIN bit<8> link_length;
    bool      fragmented;
    bit<16>   udp_port;  // the source's
    bit<16>   payload_length;
    options_t options;
    sum_t     options_sum;

    bool      from_inside;
    port_t    peer;
    bit<16>   flood_group;

    service_t service;
    Mode      mode;
    Strategy  strategy;
    Scope     scope;
    bit<1>    bloom;

    bool      allowed;
    bool      unwelcome;  // it comes from inside, for a client that is blocked or banned

    // The service, or for other traffic to its address, the one that stands guard there.
    service_t warden;
    bool      defended;
    bool      tallied;
    bool      policed;
    bool      gated;
    Kind      kind;
    bit<16>   reflector;  // the source port of UDP that may be reflected, or else 0
    bit<1>    is_ipv6;
    bit<64>   source;     // the outside party: an IPv4 address, or the /64 of an IPv6 one

    // The connection, named the same way in both directions.
    bit<64>   client_high;
    bit<64>   client_low;
    bit<32>   server;  // an IPv6 address is folded
    bit<32>   ports;   // the client's, then the server's

    time_t    now;
    bool      runs_on;
    bit<64>   salt;
    bit<1>    has_peers;  // other switches make cookies with the same keys
    bit<32>   bucket_mask;
    bit<16>   unknown_budget;
    bit<32>   whitelist_idle;

    bool      flooded;
    bool      engaged;
    bool      completed;  // this packet ends a handshake
    bit<64>   profile;
    bool      whitelisted;
    bool      doubted;  // it may not belong to the flow of its name

    bool      known;
    bit<64>   spread;  // the hash of its name
    bit<32>   slot;
    bit<64>   stored_state;
    bit<64>   state;  // as this packet would have it; flows.p4 names its bits
    bool      fresh;  // the packet begins a flow, which has the three numbers below
    bit<32>   origin;
    bit<32>   server_ack;
    bit<32>   hello;

    bool      admit;      // the packet is a proof for the whitelist
    bool      translate;  // it goes on through a splice
    Outcome   outcome;
    reply_t   reply;
    bit<16>   untouched_sum;  // a translated segment's checksum, less the fields that change
    twin_t    twin;
    port_t    out_port;  // 0 floods
}

// An IPv6 source is its /64.
#define SALTED_SOURCE(of) ((of.client_high == 0 ? of.client_low : of.client_high) ^ meta.salt)

// Sequence numbers wrap, so distances are compared, never the numbers.
#define AFTER(a, b) ((b) - (a) >= 32w0x80000000)
#define NEAR(a, b, distance) ((a) - (b) + (distance) <= (distance) + (distance))

// Spreads keys over storage. It is no MAC: the secret salt only hides which keys collide.
// As a function, p4c would paste each step's formula into the next.
@hidden action stir(inout bit<64> spread, in bit<64> word) {
    spread = (spread ^ word) * GOLDEN;
    spread = spread ^ (spread >> 32);
}
