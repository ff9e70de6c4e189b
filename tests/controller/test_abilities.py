"""Configs against each target's own P4Info, and ageing for targets that send no idle notices."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee.errors import LeveeError
from levee.p4runtime.pipeline import INSERT
from levee.switch import deployment
from levee.switch.abilities import Abilities
from levee.switch.ageing import Ageing
from levee_xdp.pipeline_build import CHECKOUT, P4INFO
from vendors.cards import build_of

HARDWARE = ("tofino", "tofino2", "nfp", "netfpga")
DEVICE_CONFIG = b"\0 for the device \xff"
WEB = '[[service]]\nname = "web"\naddress = "192.0.2.10"\nports = 80\n'
BEYOND_HARDWARE = {
    'strategy = "cookie"': 'lacks strategy = "cookie"; .* "auth-cookie" or "auth-full"',
    'strategy = "auth-wrong"': 'lacks strategy = "auth-wrong"',
    'strategy = "auth-ttl"': 'lacks strategy = "auth-ttl"',
    **{
        f"{key} = true": rf"service\[1\].{key}: .* lacks {key}; remove it"
        for key in ("bloom", "floods", "gate", "admission", "agent")
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a")
    for target in HARDWARE:
        (folder / target).mkdir()
        (folder / target / "levee.bin").write_bytes(DEVICE_CONFIG)
        if target.startswith("tofino"):
            committed = CHECKOUT / "targets/tofino/levee_tofino/pipeline" / target
            shutil.copy(committed / P4INFO, folder / target)
        else:
            (folder / target / P4INFO).write_text(str(build_of(target).served()))
    return folder


def switch(target, port=9559):
    pipeline = f'pipeline = "{target}"\n' * (target in HARDWARE)
    table = f'address = "127.0.0.1:{port}"\ntarget = "{target}"\noutside = 1\ninside = 2\n'
    return f"[[switch]]\n{table}{pipeline}"


def resolve(folder, text):
    (folder / "levee.toml").write_text(f'state_dir = "state"\n{text}')
    return deployment.resolve(folder / "levee.toml")


@pytest.mark.parametrize("target", ["xdp", "bmv2"])
def test_the_software_switches_have_everything(folder, target):
    [site] = resolve(folder, switch(target) + WEB).sites
    assert site.services[0].strategy == "cookie"
    assert Abilities.of(site.pipeline.schema) == Abilities(
        ("observe", "auto", "always"),
        ("cookie", "auth-cookie", "auth-full", "auth-wrong", "auth-ttl"),
        ("source", "subnet", "flow"),
        ("bloom", "floods", "gate", "admission", "agent"),
    )


@pytest.mark.parametrize("target", HARDWARE)
def test_hardware_loads_its_own_files_and_has_the_papers_features(folder, target):
    deployed = resolve(folder, switch(target) + WEB + 'mode = "always"')
    [site] = deployed.sites
    schema = site.pipeline.schema
    assert site.pipeline.config.p4_device_config == DEVICE_CONFIG
    assert deployed.config.service[0].strategy == site.services[0].strategy == "auth-cookie"
    assert Abilities.of(schema) == Abilities(
        ("observe", "always") if target == "netfpga" else ("observe", "auto", "always"),
        ("auth-cookie", "auth-full"),
        ("source", "subnet", "flow"),
        (),
    )
    assert schema.counted >= {"blocked4", "blocked6", "allowed4", "allowed6"}
    software = resolve(folder, switch("bmv2")).sites[0].pipeline.schema
    for table in ("blocked4", "allowed6", "servers6", "services", "whitelist", "keys", "clock"):
        assert schema.layout(table) == software.layout(table)
    entry = schema.update(INSERT, "allowed4", (0, 0), ("listed", ())).entity.table_entry
    assert entry.action.action.action_id == schema.tables["allowed4"].action_refs[0].id
    assert schema.action_of(entry) == ("listed", ())


@pytest.mark.parametrize("target", HARDWARE)
@pytest.mark.parametrize("wish", BEYOND_HARDWARE)
def test_what_hardware_lacks_is_refused_by_name(folder, target, wish):
    with pytest.raises(LeveeError, match=BEYOND_HARDWARE[wish]):
        resolve(folder, f'{switch(target)}{WEB}mode = "always"\n{wish}')


def test_a_default_mode_that_is_lacking_is_not_changed_in_silence(folder):
    with pytest.raises(LeveeError, match=r'lacks mode = "auto", the default; .* or "always"'):
        resolve(folder, switch("netfpga") + WEB)


def test_a_service_gets_what_all_its_switches_have(folder):
    both = switch("bmv2") + switch("nfp", 9560) + WEB
    assert [s.services[0].strategy for s in resolve(folder, both).sites] == ["auth-cookie"] * 2
    with pytest.raises(LeveeError, match=r"switch 127\.0\.0\.1:9560 lacks strategy") as refusal:
        resolve(folder, both + 'strategy = "cookie"')
    assert "9559" not in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('pipeline = "netfpga"', "", "switch.pipeline: is missing; .* `make netfpga`"),
        ('pipeline = "netfpga"', 'pipeline = "."', "must hold levee.bin and levee.p4info.txtpb"),
        ("inside = 2", "inside = 5", "netfpga has no port 5"),
        ("ports = 80", 'ports = "1-2000"', "needs 2,000 entries in the switch's services table"),
    ],
)
def test_other_faults_of_a_hardware_config(folder, old, new, fault):
    with pytest.raises(LeveeError, match=fault):
        resolve(folder, (switch("netfpga") + WEB + 'mode = "always"').replace(old, new))


@given(st.lists(st.sampled_from(["quiet", "quiet", "quiet", "hit", "renewed", "cleared"])))
def test_an_entry_goes_exactly_when_it_has_been_idle_for_long_enough(events):
    ageing, key, count, last_use = Ageing(3), (1,), 0, 0
    assert ageing.sweep([key], {}, 0) == []
    for now, event in enumerate(events, 1):
        if event in ("hit", "renewed") or (event == "cleared" and count):
            last_use = now
        count = 0 if event == "cleared" else count + (event == "hit")
        if event == "renewed":
            ageing.renew([key])
        is_idle = ageing.sweep([key], {key: count}, now) == [key]
        assert is_idle == (now - last_use >= 3)
        if is_idle:
            break
