"""An installed Levee needs nothing from the checkout."""

import subprocess
import sys
import sysconfig
import venv
from collections.abc import Callable
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
PACKAGES = ("levee", "levee_bmv2", "levee_lab", "levee_xdp")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")


def wheel(folder: Path) -> str:
    pip = (sys.executable, "-m", "pip")
    subprocess.run([*pip, "wheel", *OFFLINE, "--wheel-dir", folder, CHECKOUT], check=True)
    return str(next(folder.glob("*.whl")))


def repository(_: Path) -> str:
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installed_levee_protects_the_lab(tmp_path: Path, source: Callable[[Path], str]) -> None:
    home = tmp_path / "venv"
    venv.create(home)
    python = home / "bin" / "python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(home)}))
    # This lends the dependencies and pip, but not the editable install: that is itself a .pth
    # file, and Python reads none in a folder that it reached through one.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ("-m", "pip", "install", *OFFLINE, "--ignore-installed", source(tmp_path))
    subprocess.run([python, *install], check=True, cwd=tmp_path)

    session = subprocess.run(
        [home / "bin" / "levee", "lab", "shell"],
        input=f"py [__import__(package).__file__ for package in {PACKAGES}]\n"
        "attacker syn_source 4 80 2000 0.5\n"
        "client curl -s --noproxy '*' --max-time 5 server | tail -1\n"
        "s1 levee status --json\n",
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=180,
    )
    said = session.stdout + session.stderr
    assert session.returncode == 0, said
    assert said.count(str(packages)) == len(PACKAGES)
    assert "The site is up." in said
    assert '"engaged": true' in said
    assert (packages / "levee_bmv2" / "pipeline" / "levee.json").exists()
