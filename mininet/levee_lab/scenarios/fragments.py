"""Datagrams that are never completed fill the server's reassembly memory."""

from levee_lab.agents import attacks, staging
from levee_lab.scenario import Attack, Scenario, Stage

FRAGMENTS_PER_SECOND = 1800


def _attack(stage: Stage) -> Attack:
    stage.network.fragment_requests()
    source = str(attacks.FORGED_SOURCE)
    return staging.LowVolumeAttack(stage, "fragments", FRAGMENTS_PER_SECOND, source)


SCENARIO = Scenario(
    name="fragments",
    summary="Incomplete datagrams fill the memory that honest, fragmented requests need.",
    schedule=staging.SCHEDULE,
    attack_at=staging.ATTACK_AT,
    counted_from=staging.COUNTED_FROM,
    setup=staging.with_agent,
    prepare=_attack,
)
