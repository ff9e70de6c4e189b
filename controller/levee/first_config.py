"""The config file that `levee init` writes."""

from itertools import count
from pathlib import Path

import tomlkit

from levee.errors import LeveeError
from levee.survey import Machine
from levee.text import printable

_WEB_PORTS = [80, 443]
_WEB_PROGRAMS = ("nginx", "apache2", "httpd", "caddy", "lighttpd")
_SSH_PROGRAMS = ("sshd", "dropbear")

_SWITCH = """\
# After an edit, `levee check` shows what would change, and `levee reload` applies it.

[switch]
outside = {outside}  # towards the clients
inside = "host"  # protect this machine itself
"""
_OPTIONS = """\
# SYN floods are stopped as it is. Each of these lines adds a defence, to any service:
# floods = true     # limit UDP, ICMP and other packet floods
# gate = true       # challenge HTTP bots while the server is slow; needs HAProxy
# admission = true  # in a flash crowd, admit only what the server can bear
# agent = true      # ban clients that cost too much; needs `levee agent enrol`
# mode = "observe"  # only report what would be done, and touch no traffic
"""


def services(machine: Machine) -> dict[str, list[int]]:
    """The ports of each, by name."""
    found: dict[str, list[int]] = {"web": [], "ssh": [], "other": []}
    for port, program in machine.listeners.items():
        if program in _SSH_PROGRAMS or port == 22:
            found["ssh"].append(port)
        else:
            found["web" if port in _WEB_PORTS or program in _WEB_PROGRAMS else "other"].append(port)
    return {name: ports for name, ports in found.items() if ports} or {"web": _WEB_PORTS}


def compose(machine: Machine) -> str:
    text = _SWITCH.format(outside=_toml(machine.interface))
    if machine.others:
        wire = f"inside = {_toml(machine.others[0])}"
        text += f"# For servers behind another interface, write {wire} and their addresses.\n"
    for number, (name, ports) in enumerate(services(machine).items()):
        programs = sorted({machine.listeners.get(port, "nothing listens yet") for port in ports})
        remark = printable(", ".join(filter(None, programs)))
        text += (
            f'\n[[service]]\nname = "{name}"\naddress = {_toml(machine.addresses)}\n'
            f"ports = {ports}{remark and f'  # {remark}'}\n{'' if number else _OPTIONS}"
        )
    return text


def save(file: Path, text: str, replace: bool) -> Path | None:
    """Returns where the file that it replaced is kept."""
    backup = None
    try:
        if replace and file.is_file():
            names = (file.with_name(f"{file.name}.old{n or ''}") for n in count())
            backup = file.rename(next(name for name in names if not name.exists()))
        with file.open("x", encoding="utf-8") as opened:
            opened.write(text)
    except FileExistsError:
        raise LeveeError(f"{file} exists; --print shows a new one, and --force saves it") from None
    except OSError as error:
        fix = "use sudo, or name another file with `levee -c FILE init`"
        raise LeveeError(f"{file}: {error.strerror}; {fix}") from None
    return backup


def _toml(value: object) -> str:
    return tomlkit.item(value).as_string()
