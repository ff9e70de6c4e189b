"""What a pipeline can do, as its P4Info shows, and which wishes of a config go past that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from levee import config
from levee.p4runtime.pipeline import Schema

_ESSENTIAL_TABLES = (
    *("ports", "sources", "destinations", "rewrites"),
    *("allowed4", "allowed6", "blocked4", "blocked6"),
    *("servers4", "servers6", "services", "keys", "clock", "whitelist"),
)


@dataclass(frozen=True)
class Abilities:
    """In the words of the config."""

    modes: tuple[str, ...]
    strategies: tuple[str, ...]
    scopes: tuple[str, ...]
    options: tuple[str, ...]
    """The keys that turn something on for a service."""

    @classmethod
    def of(cls, schema: Schema) -> "Abilities":
        def words(enum: str) -> tuple[str, ...]:
            return tuple(name.replace("_", "-") for name in schema.enums.get(enum, ()))

        has_alarm = "flood_report" in schema.tables
        bloom = ("bloom",) if "bloom_cells" in schema.registers else ()
        return cls(
            tuple(mode for mode in words("Mode") if mode != "auto" or has_alarm),
            words("Strategy"),
            words("Scope"),
            bloom + (config.DEFENCES if "defences" in schema.tables else ()),
        )

    @property
    def splices(self) -> bool:
        return "cookie" in self.strategies

    def refusals(self, service: config.Service) -> Iterator[tuple[str, str, str]]:
        """For each wish that cannot be met: its key, the feature, and what to do instead."""
        choices = {"mode": self.modes, "strategy": self.strategies, "whitelist": self.scopes}
        for key, offered in choices.items():
            if (wanted := getattr(service, key)) not in offered:
                others = " or ".join(f'"{each}"' for each in offered)
                default = "" if key in service.model_fields_set else ", the default"
                yield key, f'{key} = "{wanted}"{default}', f"set {key} to {others}"
        for key in ("bloom", *config.DEFENCES):
            if getattr(service, key) and key not in self.options:
                yield key, key, "remove it"


def lacking(schema: Schema) -> list[str]:
    """What every pipeline of Levee's has, and this one has not."""
    wanted = (
        (schema.tables, _ESSENTIAL_TABLES),
        (schema.digests, ("station_t", "proof_t")),
        (schema.counters, ("outcomes",)),
        (schema.enums, ("Mode", "Strategy", "Scope", "Outcome")),
    )
    return [name for held, names in wanted for name in names if name not in held]


def with_defaults(service: config.Service, switches: Sequence[Abilities]) -> config.Service:
    """Without a named strategy, a service gets the best one that all its switches have."""
    if "strategy" in service.model_fields_set or all(each.splices for each in switches):
        return service
    return service.model_copy(update={"strategy": "auth-cookie"})
