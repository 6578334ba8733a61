"""Signing keys, made by OpenSSL's own command as a user would."""

from pathlib import Path

from support.commands import run


def make_key(path: Path, algorithm: str, *options: str) -> Path:
    """Also writes the public key, to `public_half(path)`."""
    settings = [word for option in options for word in ("-pkeyopt", option)]
    run("openssl", "genpkey", "-algorithm", algorithm, *settings, "-out", path, timeout=3600)
    run("openssl", "pkey", "-in", path, "-pubout", "-out", public_half(path))
    return path


def public_half(path: Path) -> Path:
    return path.with_suffix(".pub")
