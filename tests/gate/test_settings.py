"""The gate's keys, the files that they name, and `levee gate user`."""

import re
import shutil

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from gate.visitor import certify
from levee.errors import LeveeError
from levee.gate import commands, site, users
from levee_lab import yard

ADA = f"ada:Levee:{'0' * 32}"


def load(folder, service_ports=(80, 443), **gate):
    return site.load(yard.web_service(gate, folder, ports=list(service_ports)), b"secret")


@pytest.mark.parametrize(
    ("gate", "fix"),
    [
        ({"challenge": "digest"}, "levee gate user"),
        ({"users": "users"}, 'add challenge = "digest"'),
        ({"key": "key.pem"}, "add certificate"),
        ({"auth_request": "localhost:9180"}, "ADDRESS:PORT"),
        ({"auth_request": "127.0.0.1:99999"}, "ADDRESS:PORT"),
        ({"exempt_paths": ["feed"]}, "from the first slash"),
        ({"exempt_paths": ["/feed?a=b"]}, "leave out the ?"),
        ({"exempt_paths": ["/a\nb"]}, "not a path"),
        ({"normal_below": "2s", "attack_above": "1s"}, "shorter"),
        ({"pass_lasts": "30d"}, "1s to 7d"),
        ({"ports": [81]}, "add port 81"),
        ({"certificate": "absent.pem"}, "absent.pem: No such file"),
        ({"certificate": "cert.pem"}, "no matching pair"),
    ],
)
def test_a_fault_is_named_with_its_fix(folder, gate, fix):
    with pytest.raises((ValidationError, LeveeError), match=re.escape(fix)):
        load(folder, **gate)


def test_a_key_of_another_certificate_is_refused(folder, tmp_path):
    certify(tmp_path)
    shutil.copy(folder / "key.pem", tmp_path)
    with pytest.raises(ValidationError, match="no matching pair"):
        load(tmp_path, certificate="cert.pem", key="key.pem")


def test_which_ports_take_the_certificate(folder):
    def tls(ports, **gate):
        loaded = load(folder, ports, certificate="cert.pem", key="key.pem", **gate)
        return [port for port, protocol in loaded.ports.items() if protocol == "tls"]

    assert tls([80, 443, 8080]) == [443]
    assert tls([80, 9000]) == [9000]
    assert tls([80, 443, 9000], tls_ports=9000) == [9000]


def test_users_are_added_changed_and_removed(tmp_path):
    file = tmp_path / "users"

    def user(*arguments, password=""):
        return CliRunner().invoke(commands.app, ["user", str(file), *arguments], input=password)

    for name, password in (("ada", "one\n"), ("zoë", "two\r\n"), ("ada", "three")):
        assert user(name, password=password).exit_code == 0
    assert users.read(file).hashes["ada"]["MD5"] == users.hashed("MD5", "ada:Levee:three")
    assert file.stat().st_mode & 0o777 == 0o600
    for refused in (user("a:b", password="x"), user("bob"), user("bob", "--remove")):
        assert isinstance(refused.exception, LeveeError)
    assert user("ada", "--remove").exit_code == 0
    assert users.read(file).hashes.keys() == {"zoë"}


def test_a_file_of_users_may_come_from_any_editor(tmp_path):
    file = tmp_path / "users"
    file.write_bytes(f"\ufeff# staff\r\n\r\n  {ADA}  \r\n".encode())
    assert users.read(file) == users.Users("Levee", {"ada": {"MD5": "0" * 32}})
    for second in ("bob:secret", f"bob:Other:{'0' * 32}"):
        file.write_text(f"{ADA}\n{second}\n")
        with pytest.raises(LeveeError, match="users:2: "):
            users.read(file)


def test_comments_in_the_users_file_stay_in_place(tmp_path):
    file, digest = tmp_path / "users", "0" * 32
    file.write_text(f"# Staff\nada:Levee:{digest}\n\n  # Guests\nbo:Levee:{digest}\n")
    registered = users.read(file)
    registered.set_password("ada", "new")
    registered.set_password("cy", "new")
    del registered.hashes["bo"]
    users.write(file, registered)
    starts = [line.partition(":")[0] for line in file.read_text().splitlines()]
    assert starts == ["# Staff", "ada", "ada", "", "  # Guests", "cy", "cy"]
    assert users.read(file) == registered
