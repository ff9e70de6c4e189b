"""Opens p4runtime-shell on a switch. It pins an old protobuf, so it has a Python of its own."""

import os
import time
from pathlib import Path
from typing import NoReturn

from levee import config, config_file
from levee.control_client import ask
from levee.errors import LeveeError
from levee.state_dir import StateDir


def open_shell(file: Path, python: Path, number: int) -> NoReturn:
    switches = ask(StateDir.find(file), "status")["switches"]
    if number > len(switches):
        raise LeveeError(f"--switch: {file} has no switch {number}; use 1 to {len(switches)}")
    command = [
        *(str(python), "-m", "p4runtime_sh", "--grpc-addr", switches[number - 1]["address"]),
        # Controllers bid in the low half, or one above the last shell, so this outranks both.
        *("--election-id", f"{time.time_ns()},0"),
    ]
    loaded = config_file.load(file)
    if isinstance(loaded, config.RemoteConfig):
        switch = loaded.switch[number - 1]
        command += ["--device-id", str(switch.device_id)]
        if switch.ca:
            command += ["--ssl", f"--cacert={switch.ca}", f"--cert={switch.certificate}"]
            command += [f"--private-key={switch.key}"]
    try:
        os.execv(python, command)
    except OSError as error:
        raise LeveeError(
            f"{python}: {error.strerror}; run `python3 -m venv .venv-shell && "
            ".venv-shell/bin/pip install p4runtime-shell`, or name its Python with --python"
        ) from None
