"""The one table of packet cases, on both switches, in every dress."""

import pytest

from packets import (
    cases_authentication,
    cases_handshake,
    cases_modes,
    cases_sanctions,
    cases_splice,
)
from packets.case import DRESSES, new_place, run
from packets.talks import SERVER_SYN_ACK, SYN, upload

ROWS = [
    pytest.param(case, dress, id=f"{dress}-{case.name}")
    for module in (
        cases_handshake,
        cases_splice,
        cases_modes,
        cases_authentication,
        cases_sanctions,
    )
    for case in module.CASES
    for dress, (version, _) in DRESSES.items()
    if case.only in (None, version)
]


@pytest.mark.parametrize(("case", "dress"), ROWS)
def test_case(switch, case, dress):
    run(switch, case, dress)


@pytest.mark.parametrize("dress", DRESSES)
def test_plain_frames_are_those_that_scapy_builds(dress):
    place = new_place(dress)
    for segment in (SYN.but(flags="SEC"), SERVER_SYN_ACK, upload("FPAU", payload=b"odd").send):
        assert segment.frame(place) == segment.but(edit=lambda packet: packet).frame(place)
