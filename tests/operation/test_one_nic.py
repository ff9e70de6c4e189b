"""An operator's first minutes on a server with one interface, over a real SSH connection."""

import json
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from levee.control_client import ask
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee_lab import plan
from levee_lab.network import SERVER_INTERFACE, Network
from levee_lab.protection import START_SECONDS
from levee_lab.waiting import wait_until

OPERATOR, COLLEAGUE, STRANGER, GUEST = plan.VISITORS[:4]
NETWORK = "198.51.100.0/24"
SSHD = Path(__file__).resolve().parents[2] / "build/sshd/usr/sbin/sshd"
# In mounts of its own, so that it has the accounts and folders that it needs and leaves no trace.
SERVE = """
mount --bind passwd /etc/passwd
mount -t tmpfs none /run
mount -t tmpfs none /var/log
mkdir -m 755 /run/sshd
cp key.pub /run/keys
chmod 644 /run/keys
exec unshare --pid --fork --kill-child --mount-proc "$0" -De -f /dev/null -h "$PWD/key" \
    -o AuthorizedKeysFile=/run/keys -o StrictModes=no
"""
ACCOUNTS = "root:*:0:0::/:/bin/sh\nsshd:*:99:99::/:/bin/false\ngit:*:98:98::/:/bin/sh\n"


class Site:
    def __init__(self, network, folder, cleanup):
        self.network, self.folder, self.cleanup = network, folder, cleanup
        self.config, self.state = folder / "levee.toml", StateDir(folder / "state")
        self.levee = shlex.join([sys.executable, "-Pm", "levee", "-c", str(self.config)])

    def start_sshd(self):
        assert SSHD.exists(), "run: make build/sshd"
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", "key"], cwd=self.folder)
        (self.folder / "passwd").write_text(ACCOUNTS)
        server, quiet = self.network.server, {"stderr": subprocess.DEVNULL, "cwd": self.folder}
        command = ("unshare", "--mount", "sh", "-ec", SERVE, SSHD)
        self.cleanup.enter_context(server.running(*command, **quiet))
        wait_until(lambda: ":22" in server.run("ss", "-Hlnt"), "sshd")

    def log_in(self, source, user="root"):
        """Gives a function that runs a line there, and returns its output."""
        options = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "ConnectTimeout=30")
        command = ["ssh", "-qF", "none", "-i", self.folder / "key", "-b", source, "-l", user]
        command += [*(f"-o{each}" for each in options), plan.SERVER.ipv4, "sh"]
        ssh = self.cleanup.enter_context(
            self.network.client.running("timeout", 300, *command, stdin=subprocess.PIPE)
        )
        self.cleanup.callback(ssh.wait)  # Or `timeout` is killed before it has ended ssh.
        self.cleanup.callback(ssh.terminate)

        def run(line):
            print(f"({line}) 2>&1; echo done", file=ssh.stdin, flush=True)
            said = []
            while (heard := ssh.stdout.readline()) != "done\n":
                assert heard, "the connection has ended"
                said.append(heard)
            return "".join(said)

        assert run("echo here") == "here\n"
        return run

    def why(self, address):
        return verdicts.why(self.state, address)

    def dial(self, source, patience):
        end = self.cleanup.enter_context(self.network.client.socket())
        end.settimeout(patience)
        end.bind((source, 0))
        end.connect((plan.SERVER.ipv4, 22))
        return end


@pytest.fixture
def site(tmp_path_factory):
    with Network() as network, ExitStack() as cleanup:
        network.bridge()
        network.server.run("ethtool", "-K", SERVER_INTERFACE, "tx", "on", "tso", "on", "gso", "on")
        site = Site(network, tmp_path_factory.mktemp("o"), cleanup)
        site.start_sshd()
        yield site


def test_from_init_to_protection_with_nobody_locked_out(site):
    shell, levee, folder = site.log_in(OPERATOR), site.levee, site.folder
    assert "ssh: server-eth0, TCP 22" in shell(f"{levee} init")
    text = site.config.read_text().replace("# floods", "floods")
    text = text.replace('# mode = "observe"', 'mode = "always"')
    site.config.write_text(f'state_dir = "state"\n{text}')
    assert "would protect ssh" in shell(f"{levee} check")

    # As under sudo, it has none of the session's variables.
    systemd = site.cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(folder / "notify"))
    systemd.settimeout(START_SECONDS)
    bare = f"env -u SSH_CONNECTION -u SSH_CLIENT NOTIFY_SOCKET={folder}/notify"
    shell(f"{bare} {levee} run --json </dev/null >{folder}/log 2>&1 &")
    while not systemd.recv(4096).startswith(b"READY=1"):
        pass
    assert ask(site.state, "status")["protected"]
    assert "source  login" in shell(f"{levee} why {OPERATOR}")

    # A later login counts. Knocking does not, nor does a user of git.
    assert site.dial(STRANGER, 10).recv(4) == b"SSH-"
    site.log_in(GUEST, "git")
    colleague = site.log_in(COLLEAGUE)
    wait_until(lambda: site.why(COLLEAGUE)["verdict"] == "allowed", "the later login")
    assert [site.why(each)["verdict"] for each in (STRANGER, GUEST)] == ["none", "none"]
    assert ask(site.state, "status")["services"][0]["spliced"] == 3

    (folder / "feed.txt").write_text(f"{NETWORK}\n{OPERATOR}\n")
    with site.config.open("a") as config:
        config.write('[[feed]]\nfile = "feed.txt"\nkeep_local = true\n')
    [change] = json.loads(shell(f"{levee} check --json"))["changes"]
    assert change["key"] == ["feed", str(folder / "feed.txt")]
    shell(f"{levee} reload")
    wait_until(lambda: site.why(STRANGER)["verdict"] == "blocked", "the feed")
    assert f"{OPERATOR} still passes" in shell(f"{levee} block {NETWORK}")
    assert "would lock it out" in shell(f"{levee} block {OPERATOR}")
    assert "is logged in over SSH" in shell(f"{levee} disallow {COLLEAGUE}")
    assert colleague("echo here") == "here\n"
    site.log_in(OPERATOR)

    assert shell(f"{levee} block --force {COLLEAGUE}") == f"blocked {COLLEAGUE}\n"
    for source in (STRANGER, COLLEAGUE):
        with pytest.raises(TimeoutError):
            site.dial(source, 0.3)
    assert "off the wire" in shell(f"{levee} stop")
    assert site.why(COLLEAGUE)["verdict"] == "blocked"
    entries = [json.loads(line) for line in (folder / "log").read_text().splitlines()]
    assert not [entry for entry in entries if entry["level"] == "error"]


def test_the_starter_is_found_through_a_parent_that_stripped_the_variables():
    program = "from levee import ssh_sessions; print(*map(bytes.hex, ssh_sessions.starters()))"
    command = ["sh", "-c", 'env -u SSH_CONNECTION "$@"; true', "-", sys.executable, "-c", program]
    environment = {"SSH_CONNECTION": "::ffff:198.51.100.7 50000 192.0.2.10 22"}
    assert subprocess.check_output(command, env=environment) == b"c633640720\n"
