"""What a config file may say of the gate."""

from ipaddress import ip_address
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from levee.addresses.prefixes import Prefix
from levee.config_types import Address, LocalPath, Many, Name, Seconds, Some, Table, Word
from levee.errors import LeveeError
from levee.gate.users import Users, read
from levee.text import is_one_line


def _path(value: str) -> str:
    value = value.strip()
    if not value.startswith("/") or not is_one_line(value):
        raise ValueError(f'{value!r} is not a path; write it from the first slash, like "/feed"')
    return value


def _path_pattern(value: str) -> str:
    if "?" in value or "#" in value:
        raise ValueError(f"{value!r} goes past the path; leave out the ? or # and what follows")
    return _path(value)


def endpoint(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.port and not parts.path:
            return str(ip_address(parts.hostname or "")), parts.port
    except ValueError:
        pass
    raise ValueError(f'{text!r} is not ADDRESS:PORT; write it like "127.0.0.1:9180"')


def _endpoint(value: str) -> str:
    endpoint(value)
    return value


def _single(prefix: Prefix) -> Prefix:
    if prefix.num_addresses > 1:
        raise ValueError(f"{prefix} is a network; give one address")
    return prefix


Port = Annotated[StrictInt, Field(ge=1, le=65535)]
Count = Annotated[StrictInt, Field(ge=1, le=1_000_000_000)]


class Gate(Table):
    """A service's `gate` key."""

    always: StrictBool = False
    probe_path: Annotated[str, AfterValidator(_path)] = "/"
    probe_host: Name | None = None
    normal_below: Seconds | None = None
    attack_above: Seconds | None = None
    probe_from: Many[Annotated[Address, AfterValidator(_single)]] = Field(default_factory=list)
    grace: Seconds = 30.0

    ports: Some[Port] | None = None
    tls_ports: Some[Port] | None = None
    certificate: LocalPath | None = None
    key: LocalPath | None = None
    auth_request: Annotated[str, AfterValidator(_endpoint)] | None = None
    proxies: Many[Address] = Field(default_factory=list)
    exempt_addresses: Many[Address] = Field(default_factory=list)
    exempt_paths: Many[Annotated[str, AfterValidator(_path_pattern)]] = Field(default_factory=list)

    challenge: Word[Literal["proof-of-work", "captcha", "digest"]] = "proof-of-work"
    difficulty: Annotated[StrictInt, Field(ge=1, le=26)] = 16
    without_javascript: StrictBool = True
    users: LocalPath | None = None
    max_failures: Count = 5
    lock_out: Seconds = 900.0

    pass_lasts: Seconds = 3600.0
    pass_requests: Count = 5000
    pass_rate: Annotated[StrictInt, Field(ge=1, le=1_000_000)] = 50
    pass_outstanding: Count = 128
    bind_address: StrictBool = False

    ban_rate: Count = 20
    ban_lasts: Seconds = 900.0

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError('key needs its certificate; add certificate = "fullchain.pem"')
        if self.tls_ports and not self.certificate:
            raise ValueError('tls_ports need a certificate; add certificate = "fullchain.pem"')
        if self.certificate and self.auth_request:
            raise ValueError("with auth_request, nginx holds the certificate; remove one of them")
        if self.challenge == "digest" and not self.users:
            raise ValueError('digest needs users = "FILE"; `levee gate user` writes that file')
        if self.users and self.challenge != "digest":
            raise ValueError('users are for digest only; add challenge = "digest"')
        if self.normal_below and self.attack_above and self.normal_below >= self.attack_above:
            raise ValueError("normal_below must be shorter than attack_above")
        if not 1 <= self.pass_lasts <= 7 * 86400:
            raise ValueError("pass_lasts is out of range; give from 1s to 7d")
        return self

    @model_validator(mode="after")
    def _files_will_do(self) -> Self:
        """So that a reload with a bad file is refused, and the running gate stays."""
        try:
            self.read_pem()
            self.read_users()
        except LeveeError as error:
            raise ValueError(str(error)) from None
        return self

    def read_users(self) -> Users:
        users = read(self.users) if self.users else Users()
        if self.users and not users.hashes:
            raise LeveeError(f"{self.users} has no users; add one with `levee gate user`")
        return users

    def read_pem(self) -> bytes:
        """The certificate chain and its key, or nothing."""
        if not self.certificate:
            return b""
        import ssl

        try:
            pem = b"\n".join(file.read_bytes() for file in (self.certificate, self.key) if file)
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, "")
        except ssl.SSLError:
            raise LeveeError(
                f"{self.certificate} and {self.key or 'its key'} are no matching pair; give the "
                "chain as certificate and its key, without a passphrase, as key, both in PEM"
            ) from None
        except OSError as error:
            raise LeveeError(f"{error.filename}: {error.strerror}; correct the path") from None
        return pem
