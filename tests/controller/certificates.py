"""Certificates for servers on loopback."""

import subprocess
from pathlib import Path


def identity(folder: Path, name: str, signer: str | None = None) -> tuple[Path, Path]:
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-noenc", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-CA", f"{signer}.pem", "-CAkey", f"{signer}.key"] if signer else []
    command += ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return certificate, key
