"""A daemon's key and its other secrets, each in a file that only its owner can read."""

import base64
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gpumarket.client.home import write_private
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import Identity


def load_identity(path: Path) -> Identity:
    """A damaged key is never replaced, since leases and money belong to it."""
    try:
        key = serialization.load_pem_private_key(_load_or_create(path, _new_key), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(
            f"{path} is not an Ed25519 key in PEM. Restore it. For a new one, move it away and start with --afresh."
        )
    return Identity(key.private_bytes_raw())


def load_token(path: Path) -> str:
    """Nothing belongs to it, so one that is damaged is made again."""
    with suppress(BadInput):
        return _load_text(path, lambda: secrets.token_urlsafe(32))
    path.unlink()
    return _load_text(path, lambda: secrets.token_urlsafe(32))


def load_webhook_secret(path: Path) -> str:
    secret = _load_text(path, lambda: "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode())
    try:
        if base64.b64decode(secret.removeprefix("whsec_"), validate=True):
            return secret
    except ValueError:
        pass
    raise BadInput(f'{path} must hold "whsec_" and base64. Delete it to have a new secret made.')


def _new_key() -> bytes:
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return Ed25519PrivateKey.generate().private_bytes(encoding, layout, serialization.NoEncryption())


def _load_text(path: Path, create: Callable[[], str]) -> str:
    text = _load_or_create(path, lambda: f"{create()}\n".encode()).decode(errors="replace").strip()
    if not (text and text.isascii() and text.isprintable()):
        raise BadInput(f"{path} is empty or damaged. Delete it to have a new secret made.")
    return text


def _load_or_create(path: Path, create: Callable[[], bytes]) -> bytes:
    if not path.exists():
        write_private(path, create())
    elif path.stat().st_mode & 0o077:  # As after a copy from a backup.
        path.chmod(0o600)
    return path.read_bytes()
