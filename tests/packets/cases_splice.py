"""The splice: opening the server's side, translating, and ending."""

from dataclasses import replace

from scapy.layers.inet import TCP

from packets.case import SAME, Step, case
from packets.frames import (
    ETHERNET_MSS,
    E,
    Late,
    M,
    N,
    S,
    T,
    TooBig,
    W,
    client,
    cookie,
    sack,
    server,
)
from packets.talks import (
    ACK,
    CHALLENGE,
    COOKIE,
    DIRECT_ACK,
    JOIN,
    LEVEE,
    OPEN,
    PROBE,
    SERVER_ACK,
    SERVER_SYN,
    SERVER_SYN_ACK,
    SPLICE,
    STAMP,
    SYN,
    SYN_ACK,
    WINDOWS_ACK,
    WINDOWS_COOKIE,
    WINDOWS_OPEN,
    WINDOWS_SYN,
    WINDOWS_SYN_ACK,
    X,
    Y,
    download,
    reset_to_client,
    reset_to_server,
    stamps,
    syn_ack,
    upload,
)


def damaged(packet):
    whole = type(packet)(bytes(packet))
    whole[TCP].urgptr = 1
    return whole


def blocks(*edges, lead=N + N):
    return tuple(lead + sack(*(base + 1 + edge for edge in edges)) for base in (COOKIE, Y))


def server_says(options, *expected, counter="joined"):
    return Step(SERVER_SYN_ACK.but(options=options), list(expected), counter)


def refusal(padding, base=COOKIE):
    return [
        reset_to_server(X + 1, padding),
        server("RA", base + 1, X + 1, window=0, options=E * padding),
    ]


def reopened(first_seq):
    fresh = cookie(first_seq, 1460, 7, True, True)
    return [
        Step(SYN.but(seq=first_seq), SYN_ACK.but(seq=fresh, ack=first_seq + 1), "challenged"),
        Step(
            ACK.but(seq=first_seq + 1, ack=fresh + 1),
            [SERVER_SYN.but(seq=first_seq), PROBE.but(seq=fresh, ack=first_seq + 1)],
            "opened",
        ),
    ]


@Late
def LOOKALIKE(place):
    """A first number within the old window, whose cookie might acknowledge old data."""
    for first_seq in range(X + 2, X + 2000, 2):
        behind = COOKIE.at(place) - cookie(first_seq, 1460, 7, True, True).at(place)
        if 2**23 < behind % 2**32 < 2**30:
            return first_seq


ASK_AGAIN = Step(ACK, SERVER_SYN, "opened")
WINDOWS_JOIN = server_says(
    ETHERNET_MSS,
    client("A", X + 1, Y + 1, window=65535, options=E * 4, ttl=LEVEE),
    server("A", WINDOWS_COOKIE + 1, X + 1, window=127, options=E * 4),
)
NARROW = server("A", Y + 1, X + 1, window=300), server("A", WINDOWS_COOKIE + 1, X + 1, window=1)
ODD_ORDER = Step(
    upload().send.but(options=blocks(9, 20, lead=N)[0] + T(113, STAMP + 1) + N * 3),
    upload(sack=blocks(9, 20)).expect,
    "spliced",
)
PACKED = Step(
    upload().send.but(options=T(113, STAMP + 1) + blocks(30, 40, 9, 20, lead=b"")[0]),
    upload(sack=[each + E * 4 for each in blocks(30, 40)]).expect,
    "spliced",
)
OPENED_AND_CLOSED = {"splice_opened": 1, "splice_closed": 1, "server_answered": 1}
NO_STAMPS_SYN_ACK = syn_ack(cookie(X, 1460, 7, True), ETHERNET_MSS + N + N + S + N + W(9) + E * 8)
SMALL_SYN_ACK = syn_ack(
    cookie(X, 1460, 7, True, True, generation=1), M(1000) + S + T(STAMP, 111) + N + W(9)
)

CASES = [
    case(
        "data flows with no controller",
        *SPLICE,
        upload(payload=b"GET /"),
        download(got=5, payload=b"200"),
    ),
    case("numbers wrap", *SPLICE, download(sent=0x200, payload=b"x"), upload(got=0x201)),
    case("a jumbo frame", *SPLICE, upload(payload=bytes(8800)), download(payload=bytes(8800))),
    case(
        "SACK blocks",
        *SPLICE,
        upload(sack=blocks(9, 20)),
        upload(sack=blocks(500, 600, 30, 40, 9, 20)),
    ),
    case("SACK before timestamps, on odd bytes", *SPLICE, ODD_ORDER),
    case("options without no-ops keep their length", *SPLICE, PACKED),
    case("a damaged segment stays damaged", *SPLICE, upload(payload=b"abc", edit=damaged)),
    case(
        "a window under one step is shut",
        *WINDOWS_OPEN,
        WINDOWS_JOIN,
        Step(NARROW[0], NARROW[1].but(window=0), "spliced"),
    ),
    case(
        "unless the server never has more",
        *WINDOWS_OPEN,
        Step(
            WINDOWS_JOIN.send.but(window=300),
            [WINDOWS_JOIN.expect[0], WINDOWS_JOIN.expect[1].but(window=1)],
            "joined",
        ),
        Step(*NARROW, "spliced"),
    ),
    case("windows", *SPLICE, download(window=(0, 0)), download(window=(40000, 65535))),
    case(
        "a server without scale or SACK",
        *WINDOWS_OPEN,
        WINDOWS_JOIN,
        Step(WINDOWS_ACK.but(window=10), DIRECT_ACK.but(window=2560), "spliced"),
        Step(
            server("A", Y + 1, X + 1, window=1000),
            server("A", WINDOWS_COOKIE + 1, X + 1, window=1),
            "spliced",
        ),
        Step(
            WINDOWS_SYN, WINDOWS_SYN_ACK.but(options=ETHERNET_MSS + N + W(9) + E * 4), "challenged"
        ),
    ),
    case(
        "a server without timestamps resets one handshake",
        CHALLENGE,
        OPEN,
        server_says(ETHERNET_MSS + N + N + S, *refusal(8), counter="reset"),
        Step(SYN, NO_STAMPS_SYN_ACK, "challenged"),
        events=OPENED_AND_CLOSED,
    ),
    case(
        "a smaller MSS resets one handshake and voids older cookies",
        CHALLENGE,
        OPEN,
        server_says(M(1000) + S + T(9000, 112) + N + W(10), *refusal(20), counter="reset"),
        Step(SYN, SMALL_SYN_ACK, "challenged"),
    ),
    case(
        "a second ACK asks the server again",
        CHALLENGE,
        OPEN,
        ASK_AGAIN,
        JOIN,
        events={"splice_opened": 1, "server_answered": 1},
    ),
    case("a second SYN-ACK is answered again", *SPLICE, JOIN, upload()),
    case(
        "a SYN-ACK with a second number",
        *SPLICE,
        Step(SERVER_SYN_ACK.but(seq=77), None, "out_of_turn"),
        upload(),
    ),
    case(
        "a late copy of the first ACK",
        *SPLICE,
        Step(ACK, SERVER_ACK.but(options=stamps(112, 9000), ttl=64), "spliced"),
    ),
    case(
        "a stopped service resets the client",
        CHALLENGE,
        OPEN,
        Step(server("RA", 0, X + 1), server("RA", COOKIE + 1, X + 1, window=0), "reset"),
        events=OPENED_AND_CLOSED,
    ),
    case(
        "a silent server",
        CHALLENGE,
        OPEN,
        Step(ACK, reset_to_client(COOKIE + 1, 12), "reset", at=30_000),
    ),
    case(
        "the server's older connection is reset",
        CHALLENGE,
        OPEN,
        Step(server("A", 5, 77), [reset_to_server(77, 20), SERVER_SYN.but(ttl=LEVEE)], "reset"),
        Step(server("A", 5, 77), reset_to_server(77), "reset"),
        ASK_AGAIN,
        JOIN,
    ),
    case(
        "path MTU discovery",
        *SPLICE,
        Step(
            TooBig(download(sent=9).expect),
            TooBig(download(sent=9, window=(0, 128)).expect.but(seq=Y + 10)),
            "spliced",
        ),
    ),
    case("an error about no flow passes", Step(TooBig(server("A", Y, X)), SAME, "forwarded")),
    case(
        "segments outside the window end nothing",
        *SPLICE,
        *(
            Step(upload(flags, sent=far).send, None, "out_of_window")
            for flags in ("A", "RA", "FA")
            for far in (70000, -70000)
        ),
        upload(sent=60000),
        events={"splice_opened": 1, "server_answered": 1},
    ),
    case(
        "the window grows with the server's",
        *SPLICE,
        download(window=(1000, 2000)),
        upload(sent=1_000_000),
    ),
    case(
        "a port is reused after FIN",
        *SPLICE,
        upload("FA"),
        download("FA", got=1),
        *reopened(X + 10),
        events=OPENED_AND_CLOSED | {"splice_opened": 2},
    ),
    case("a port is reused after RST", *SPLICE, upload("RA"), *reopened(X + 10)),
    case("a port is reused at once from outside the window", *SPLICE, *reopened(X + 2**20)),
    case("a port is reused at once from within the window", *SPLICE, *reopened(LOOKALIKE)),
    case(
        "a port is reused after a lost RST",
        *SPLICE,
        replace(CHALLENGE, at=2000),
        *reopened(X + 10),
        events=OPENED_AND_CLOSED | {"splice_opened": 2},
    ),
    case(
        "a reset that the server refuses is undone",
        *SPLICE,
        upload("RA", sent=9),
        download(),
        events=OPENED_AND_CLOSED | {"splice_opened": 2},
    ),
    case(
        "an idle flow lives for hours",
        *SPLICE,
        replace(upload(sent=-1), at=20 * 3_600_000),
        download(),
    ),
    case(
        "an old connection is adopted",
        Step(DIRECT_ACK, SAME, "unknown_passed"),
        Step(server("A", Y + 1, X + 1), SAME, "forwarded"),
        Step(DIRECT_ACK, SAME, "forwarded", times=3),
        Step(DIRECT_ACK, SAME, "forwarded", at=5000),
        budget=1,
    ),
    case(
        "a forgotten splice is reset at both ends",
        Step(server("A", Y + 1, X + 1), SAME, "forwarded"),
        Step(client("A", X + 1, 2**30), SAME, "forwarded"),
        Step(client("A", X + 1, 2**30), reset_to_client(2**30), "reset", at=1000),
        Step(server("A", Y + 1, X + 1, payload=b"hi"), reset_to_server(X + 1), "reset"),
    ),
    case(
        "so is one whose numbers happen to lie close",
        Step(server("A", Y + 1, X + 1), SAME, "forwarded"),
        Step(client("A", X + 1, Y + 5000), SAME, "forwarded"),
        Step(
            client("A", X + 1, Y + 5000, payload=b"hi"), client("A", X, Y + 5000), "probed", at=1000
        ),
        Step(server("A", Y + 1, X + 1), SAME, "forwarded"),
        Step(client("A", X + 1, Y + 5000), SAME, "forwarded", at=3999),
        Step(client("A", X + 1, Y + 5000), reset_to_client(Y + 5000), "reset", at=4000),
    ),
    case(
        "a connection adopted at a retransmission is kept",
        Step(server("A", Y + 1, X + 1, payload=b"old"), SAME, "forwarded"),
        Step(client("A", X + 1, Y + 5000), SAME, "forwarded"),
        Step(client("A", X + 1, Y + 5000), SAME, "forwarded", at=60_000),
        Step(server("A", Y + 5000, X + 1), SAME, "forwarded"),
        Step(client("A", X + 1, Y + 5000), SAME, "forwarded", at=120_000),
    ),
    case(
        "so is one adopted past a loss",
        Step(server("A", Y + 5000, X + 1, payload=b"new"), SAME, "forwarded"),
        Step(DIRECT_ACK, SAME, "forwarded"),
        Step(server("A", Y + 1, X + 1, payload=b"lost"), SAME, "forwarded"),
        Step(client("A", X + 1, Y + 5), SAME, "forwarded", at=60_000),
    ),
    case(
        "a server that ignores data is probed",
        Step(DIRECT_ACK.but(payload=b"hi"), SAME, "unknown_passed", times=2),
        Step(DIRECT_ACK.but(payload=b"hi"), DIRECT_ACK.but(seq=X), "probed", at=200),
        Step(DIRECT_ACK.but(payload=b"hi"), SAME, "unknown_passed", at=600),
        budget=9,
    ),
    case(
        "the server calls out from its service port",
        Step(server("S", Y), SAME, "forwarded"),
        Step(client("SA", X, Y + 9), None, "out_of_window"),
        Step(client("SA", X, Y + 1), SAME, "forwarded"),
        Step(DIRECT_ACK.but(payload=b"hi"), SAME, "forwarded"),
    ),
]
