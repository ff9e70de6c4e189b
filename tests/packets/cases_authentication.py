"""SYN authentication, and replies that bypass the switch."""

from dataclasses import replace
from ipaddress import ip_address

from packets.case import SAME, Step, case
from packets.cases_modes import ALARM, NEIGHBOUR_SYN, PASSES, challenged_again, cookie_for
from packets.frames import Late, client
from packets.talks import (
    ACK,
    CHALLENGE,
    COOKIE,
    DIRECT,
    DIRECT_ACK,
    FLOOD_SYN,
    HALF_OPEN,
    OPEN,
    SERVER_SYN,
    SERVER_SYN_ACK,
    WINDOWS_ACK,
    WINDOWS_COOKIE,
    WINDOWS_OPEN,
    WINDOWS_SYN,
    WINDOWS_SYN_ACK,
    X,
    from_port,
    reset_to_client,
    reset_to_server,
)


def controller_admits(switch, place, service):
    number = int(ip_address(place.client))
    switch.insert("whitelist", (service, number >> 64, number % 2**64, 0, 0), "admit")


def token(place):
    return (
        int(ip_address(place.client)) % 2**32 ^ (place.ports[0] << 16 | place.ports[1]) ^ 0x4C657665
    )


def proof_from(port):
    syn = WINDOWS_SYN.but(move=from_port(port))
    ack = Late(lambda place: WINDOWS_COOKIE.at(syn.move(place)) + 1)
    answer, reset = WINDOWS_ACK.but(ack=ack, move=syn.move), reset_to_client(ack).but(move=syn.move)
    return challenged_again(syn), Step(answer, reset, "admitted")


TOKEN = Late(token)
PROOF = (WINDOWS_OPEN[0], Step(WINDOWS_ACK, reset_to_client(WINDOWS_COOKIE + 1), "admitted"))
FULL_ISN = TOKEN ^ X
WEAK_SYN_ACK = WINDOWS_SYN_ACK.but(seq=FULL_ISN)
OTHER_PORT_SYN = FLOOD_SYN
BYPASS = (PASSES, Step(DIRECT_ACK, SAME, "unknown_passed"))

CASES = [
    case(
        "one source cannot fill the Bloom filter",
        *(step for port in (1, 2, 3) for step in proof_from(port)),
        *(Step(WINDOWS_SYN.but(move=from_port(port)), SAME, "syn_passed") for port in (1, 2)),
        proof_from(3)[0],
        strategy="auth_cookie",
        scope="flow",
        bloom=1,
    ),
    case(
        "auth-cookie",
        *PROOF,
        PASSES,
        Step(OTHER_PORT_SYN, SAME, "syn_passed"),
        challenged_again(NEIGHBOUR_SYN),
        strategy="auth_cookie",
    ),
    case(
        "auth-cookie needs the cookie",
        WINDOWS_OPEN[0],
        Step(DIRECT_ACK, None, "bad_cookie"),
        WINDOWS_OPEN[0],
        strategy="auth_cookie",
    ),
    case(
        "a proof lapses unless it is written",
        *PROOF,
        challenged_again(WINDOWS_SYN, at=31_000),
        controller_admits,
        PASSES,
        strategy="auth_cookie",
    ),
    case(
        "per subnet",
        *PROOF,
        Step(NEIGHBOUR_SYN, SAME, "syn_passed"),
        strategy="auth_cookie",
        scope="subnet",
    ),
    case(
        "per flow",
        *PROOF,
        PASSES,
        challenged_again(OTHER_PORT_SYN),
        strategy="auth_cookie",
        scope="flow",
    ),
    case(
        "the Bloom filter ages",
        *PROOF,
        replace(PASSES, at=599_000),
        challenged_again(WINDOWS_SYN, at=600_000),
        strategy="auth_cookie",
        bloom=1,
    ),
    case(
        "use renews the Bloom filter",
        *PROOF,
        replace(DIRECT[0], at=500_000),
        *DIRECT[1:],
        replace(PASSES, at=1_000_000),
        strategy="auth_cookie",
        bloom=1,
    ),
    case(
        "a whitelisted source cannot flood, and is spliced",
        *PROOF,
        replace(ALARM, times=8),
        *WINDOWS_OPEN,
        strategy="auth_cookie",
    ),
    case(
        "all the proofs of one source share its allowance",
        *PROOF,
        challenged_again(OTHER_PORT_SYN),
        Step(
            client("A", X + 1, cookie_for(OTHER_PORT_SYN) + 1, move=OTHER_PORT_SYN.move),
            reset_to_client(cookie_for(OTHER_PORT_SYN) + 1).but(move=OTHER_PORT_SYN.move),
            "admitted",
        ),
        replace(PASSES, times=7),
        Step(OTHER_PORT_SYN, SAME, "syn_passed"),
        challenged_again(OTHER_PORT_SYN),
        strategy="auth_cookie",
        scope="flow",
    ),
    case(
        "a whitelisted client that loses the server's SYN-ACK still connects",
        *PROOF,
        *HALF_OPEN,
        replace(HALF_OPEN[0], at=1000),
        Step(SERVER_SYN_ACK, reset_to_server(X + 1, 20), "reset"),
        replace(HALF_OPEN[0], at=3000),
        Step(SERVER_SYN_ACK.but(seq=5000), SAME, "forwarded"),
        Step(DIRECT_ACK.but(ack=5001), SAME, "forwarded"),
        strategy="auth_cookie",
    ),
    case(
        "auth-full",
        Step(WINDOWS_SYN, WEAK_SYN_ACK, "challenged"),
        Step(DIRECT_ACK, None, "bad_cookie"),
        Step(client("A", X + 1, FULL_ISN + 1), reset_to_client(FULL_ISN + 1), "admitted"),
        PASSES,
        strategy="auth_full",
    ),
    case(
        "auth-wrong",
        Step(WINDOWS_SYN, WEAK_SYN_ACK.but(ack=TOKEN), "challenged"),
        Step(client("R", X + 1), None, "unknown_dropped"),
        Step(client("R", TOKEN), None, "admitted_silent"),
        PASSES,
        strategy="auth_wrong",
    ),
    case(
        "auth-ttl",
        Step(WINDOWS_SYN.but(ttl=50), WEAK_SYN_ACK.but(ack=TOKEN + 50), "challenged"),
        Step(client("R", TOKEN + 50, ttl=51), None, "unknown_dropped"),
        Step(client("R", TOKEN + 50, ttl=50), None, "admitted_silent"),
        PASSES,
        strategy="auth_ttl",
    ),
    case(
        "an alarm's first second uses cookies",
        ALARM,
        *WINDOWS_OPEN,
        mode="auto",
        strategy="auth_full",
    ),
    case(
        "bypass, seen in peace",
        *BYPASS,
        ALARM,
        *PROOF,
        PASSES,
        Step(DIRECT_ACK.but(seq=5), SAME, "unknown_passed"),
        mode="auto",
    ),
    case(
        "the server's answer ends a bypass",
        *BYPASS,
        Step(SERVER_SYN_ACK.but(move=from_port(9)), SAME, "forwarded"),
        ALARM,
        *WINDOWS_OPEN,
        mode="auto",
    ),
    case(
        "a dead server is no bypass",
        replace(PASSES, times=3),
        Step(DIRECT_ACK.but(seq=5), SAME, "unknown_passed"),
        replace(ALARM, times=61),
        *WINDOWS_OPEN,
        mode="auto",
    ),
    case(
        "bypass, seen while opening",
        CHALLENGE,
        OPEN,
        Step(ACK, SERVER_SYN, "opened"),
        Step(ACK.but(seq=X), SERVER_SYN, "opened", at=900),
        Step(ACK, reset_to_client(COOKIE + 1, 12), "reset", at=1000),
        PASSES,
    ),
]
