"""The certificates of the link, and the controller's roll of agents.

The controller signs its own certificate and each agent's. An agent counts only while the roll
holds its fingerprint, so certificates need no end date.
"""

import hashlib
import json
import os
import ssl
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from levee.errors import LeveeError
from levee.state_dir import StateDir

CONTROLLER_NAME = "controller.levee.invalid"


@dataclass(frozen=True)
class Member:
    name: str
    fingerprint: str
    services: Sequence[str]


class Roll:
    """Files in the state directory, so that an edit needs no running controller."""

    def __init__(self, state: StateDir) -> None:
        self.folder = state.path / "agents"

    def enrol(self, name: str, services: Sequence[str], credentials: Path) -> None:
        """Writes an agent's credentials. Any earlier ones of that name stop working."""
        pem = _issue(name, self._identity().read_bytes())
        certificate = pem[pem.index(ssl.PEM_HEADER) : pem.index(ssl.PEM_FOOTER)] + ssl.PEM_FOOTER
        member = Member(name, _fingerprint(ssl.PEM_cert_to_DER_cert(certificate)), services)
        _private_draft(credentials.parent, pem).replace(credentials)
        _private_draft(self.folder, json.dumps(asdict(member))).replace(self._file(name))

    def revoke(self, name: str) -> None:
        if name not in (names := sorted(member.name for member in self.members())):
            raise LeveeError(f"no agent is named {name!r}; enrolled: {', '.join(names) or 'none'}")
        self._file(name).unlink()

    def members(self) -> list[Member]:
        return [each for file in self.folder.glob("*.json") if (each := _read_member(file))]

    def find(self, link: ssl.SSLObject) -> Member | None:
        """Who is at the other end. Its name can be trusted, since the controller has signed it."""
        signed: Any = link.getpeercert()
        member = _read_member(self._file(dict(signed["subject"][0])["commonName"]))
        is_current = member and member.fingerprint == _fingerprint(link.getpeercert(True) or b"")
        return member if is_current else None

    def holds(self, member: Member) -> bool:
        return _read_member(self._file(member.name)) == member

    def context(self) -> ssl.SSLContext:
        return _context(ssl.PROTOCOL_TLS_SERVER, self._identity())

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _identity(self) -> Path:
        file = self.folder / "controller.pem"
        if not file.exists():
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.mkdir(0o700, exist_ok=True)
            draft = _private_draft(self.folder, _issue(CONTROLLER_NAME, None))
            with suppress(FileExistsError):  # `levee run` and `levee agent enrol` may both try.
                file.hardlink_to(draft)
            draft.unlink()
        return file


def agent_context(credentials: Path) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, credentials)


def _context(protocol: int, file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_mode = ssl.CERT_REQUIRED
    context.hostname_checks_common_name = False
    try:
        context.load_cert_chain(file)
        context.load_verify_locations(file)
    except OSError as error:
        cause = "not a key with its certificates" if isinstance(error, ssl.SSLError) else None
        fix = "`levee agent enrol` on the controller makes credentials"
        raise LeveeError(f"{file}: {cause or error.strerror}; {fix}") from None
    return context


def _read_member(file: Path) -> Member | None:
    try:
        return Member(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def _private_draft(folder: Path, text: str) -> Path:
    with tempfile.NamedTemporaryFile("w", dir=folder, suffix=".draft", delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    return Path(file.name)


def _issue(name: str, controller: bytes | None) -> str:
    """A new key, its certificate and the controller's. Without one, they are the controller's."""
    # A running agent needs none of this, and saves its memory.
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer = forms.load_pem_private_key(controller, None) if controller else key
    assert isinstance(signer, Ed25519PrivateKey)
    chain = x509.load_pem_x509_certificates(controller) if controller else []
    extensions: list[x509.ExtensionType] = [
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ]
    if controller:
        extensions.append(x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.CLIENT_AUTH]))
    else:
        signs_data_and_certificates = (use in (0, 5) for use in range(9))
        extensions.append(x509.KeyUsage(*signs_data_and_certificates))
        extensions.append(x509.SubjectAlternativeName([x509.DNSName(name)]))
    builder = x509.CertificateBuilder(
        issuer_name=chain[0].subject if chain else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(1970, 1, 2, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
    ).add_extension(x509.BasicConstraints(not controller, None), critical=True)
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    for certificate in (builder.sign(signer, None), *chain):
        pem += certificate.public_bytes(forms.Encoding.PEM)
    return pem.decode()
