"""The scenarios by name. To add one, write a module like `syn_flood` and list it here."""

from levee_lab.scenarios import syn_flood

SCENARIOS = {scenario.name: scenario for scenario in [syn_flood.SCENARIO]}
