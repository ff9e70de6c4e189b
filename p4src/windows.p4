// Window arithmetic.

// Levee offers every client this scale and converts the server's windows to it, so a cookie stays
// good whatever scale the server then picks. It allows 32 MB in steps of 512 bytes.
const bit<4>  OFFERED_SHIFT  = 9;
const scale_t WIDEST_SCALE   = 15;
const bit<32> SHORTEST_REACH = 65535;

#define SEGMENT_END (hdr.tcp.seq + (bit<32>)meta.payload_length + (bit<32>)hdr.tcp.flags[1:1] \
    + (bit<32>)hdr.tcp.flags[0:0])
#define IN_BYTES(window, scale) ((bit<32>)(window) << ((scale) |-| 1))
#define SERVER_WINDOW IN_BYTES(hdr.tcp.window, meta.state[SERVER_SCALE])

bit<16> unscaled(in bit<16> window, in scale_t scale) {
    bit<32> bytes = IN_BYTES(window, scale);
    return bytes > 0xffff ? 0xffff : (bit<16>)bytes;
}

// Rounds down, since the server drops what exceeds its window. The exception is a server whose
// window is never much wider than one step, and would stay shut.
bit<16> window_for_client(in bit<32> bytes, in bit<64> flow) {
    bit<32> steps = flow[CLIENT_SCALE] == 0 ? bytes : bytes >> OFFERED_SHIFT;
    if (steps == 0 && bytes != 0 && flow[NARROW] == 1) { steps = 1; }
    return steps > 0xffff ? 0xffff : (bit<16>)steps;
}

bit<16> window_for_server(in bit<16> window, in bit<64> flow) {
    return flow[SERVER_SCALE] == 0 ? unscaled(window, flow[CLIENT_SCALE]) : window;
}
