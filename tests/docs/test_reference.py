"""The manual names every command, option and key once, and nothing that does not exist."""

import re
import tomllib
from itertools import takewhile
from typing import get_args

import pytest
from finsy import P4Schema
from pydantic import BaseModel, TypeAdapter

from docs.command_lines import levee_commands, options_of
from docs.pages import CHECKOUT, NAMES, code_in, page, words_of
from levee import config
from levee.agent.server_config import ServerConfig
from levee.p4runtime.pipeline import Schema
from levee_lab.bench.rows import ROWS
from levee_lab.scenarios import SCENARIOS

OPTION = r"(?<![\w-])--?[a-z][\w-]*"
SERVER_FILE = "agent.toml"
# It has the keys of a remote switch, which stand once.
SAME_AS_ANOTHER = {"offload.switch"}

P4INFOS = {
    "XDP": "xdp/levee_xdp/pipeline/levee",
    "BMv2": "bmv2/levee_bmv2/pipeline/levee",
    "Tofino": "tofino/levee_tofino/pipeline/tofino/levee",
    "NFP": "nfp/wrapper",
    "NetFPGA": "netfpga/wrapper",
}
TABLES = {
    "Blocked IPv4 prefixes": "blocked4",
    "Blocked IPv6 prefixes": "blocked6",
    "Allowed prefixes of each IP version": "allowed6",
    "Services' prefixes of each IP version": "servers6",
    "Pairs of a service's prefix and port": "services",
    "Whitelist": "whitelist",
    "Stations": "sources",
    "Bans": "bans",
    "Limits on one source": "source_limits",
}


def command_named(text):
    """The command that `text` begins with."""
    commands, (path, *words) = levee_commands(), re.sub(r" -c \S+", "", text).split()
    for word in takewhile(str.isalpha, words):
        if hasattr(commands[path], "commands"):
            path += f" {word}"
            assert path in commands, text
    return path


def cells(name, column):
    return [(heading, row) for heading, row in page(name).rows() if column in row]


def test_every_command_stands_once_with_its_options():
    listed = []
    for _, row in cells("docs/commands.md", "Command"):
        spans = " ".join(code_in(row["Command"]) + code_in(row["Does"]))
        listed.append((command_named(words_of(row["Command"])), set(re.findall(OPTION, spans))))
    real = {
        path: options_of(command)
        for path, command in levee_commands().items()
        if path == "levee" or not hasattr(command, "commands")
    }
    assert dict(listed) == real
    assert len(listed) == len(real)


def test_every_make_target_stands_once():
    [targets] = re.findall(r"^\.PHONY: (.*)", (CHECKOUT / "Makefile").read_text(), re.M)
    real = [f"make {target}" for target in targets.split() if not target.endswith("packages")]
    rows = cells("docs/commands.md", "Target")
    assert sorted(each for _, row in rows for each in code_in(row["Target"])) == sorted(real)


@pytest.mark.parametrize("name", NAMES)
def test_the_commands_in_the_text_exist(name):
    commands = levee_commands()
    for span in code_in(page(name).tree):
        if span.startswith("levee "):
            known = options_of(commands[command_named(span)]) | options_of(commands["levee"])
            assert set(re.findall(OPTION, span)) <= known | {"--help"}, span


def keys_of(model, prefix=""):
    """Each key's full name, with the model that holds it."""
    for name, field in model.model_fields.items():
        kinds = [field.annotation]
        for kind in kinds:  # The list grows, as lists and unions are unwrapped.
            kinds += get_args(kind)
        tables = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        if tables and prefix + name not in SAME_AS_ANOTHER:
            yield from keys_of(tables[0], f"{prefix}{name}.")
        else:
            yield prefix + name, model


def real_keys():
    return {
        **dict(keys_of(config.BuiltInConfig)),
        **dict(keys_of(config.RemoteConfig)),
        **dict(keys_of(ServerConfig, f"{SERVER_FILE}.")),
    }


def listed_keys():
    """Each key's full name, with its default where that is written as TOML."""
    for heading, row in cells("docs/configuration.md", "Key"):
        prefix = "" if heading == "Top level" else f"{heading.strip('[]')}."
        is_value = code_in(row["Default"]) == [words_of(row["Default"])]
        for key in code_in(row["Key"]):
            yield prefix + key, words_of(row["Default"]) if is_value else None


def test_every_config_key_stands_once():
    assert sorted(key for key, _ in listed_keys()) == sorted(real_keys())


def test_the_defaults_are_the_real_ones():
    models = real_keys()
    for key, written in listed_keys():
        model, name = models[key], key.rpartition(".")[2]
        default = model.model_fields[name].get_default(call_default_factory=True)
        if written:
            assert value_of(model, name, written) == default, key
        elif not model.model_fields[name].is_required():
            assert not default, key


def value_of(model, name, written):
    adapter = TypeAdapter(model.model_fields[name].rebuild_annotation())
    value = tomllib.loads(f"value = {written}")["value"]
    return adapter.validate_python(value, context={"file": CHECKOUT / "levee.toml"})


def schema_of(target):
    return Schema(P4Schema(CHECKOUT / f"targets/{P4INFOS[target]}.p4info.txtpb").p4info)


@pytest.mark.parametrize("target", P4INFOS)
def test_the_sizes_are_those_of_the_pipeline(target):
    tables = schema_of(target).tables
    sizes = {
        words_of(r["Entries"]): words_of(r[target]) for _, r in cells("docs/limits.md", target)
    }
    for title, table in TABLES.items():
        assert sizes[title] == (f"{tables[table].size:,}" if table in tables else "none"), title


def test_every_outcome_stands_once():
    rows = cells("docs/commands.md", "Outcome")
    listed = [each for _, row in rows for each in code_in(row["Outcome"])]
    assert sorted(listed) == sorted(schema_of("XDP").enums["Outcome"])


def test_every_scenario_has_its_figures():
    rows = cells("docs/performance.md", "Scenario")
    assert {code_in(row["Scenario"])[0] for _, row in rows} == SCENARIOS.keys()


def test_every_row_of_the_benchmark_has_its_method():
    rows = cells("docs/performance.md", "Method")
    assert sorted(each for _, row in rows for each in code_in(row["Row"])) == sorted(ROWS)
