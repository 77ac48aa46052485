"""Ed25519 identities. libsodium does the work, since it verifies twice as fast as OpenSSL."""

import re

from nacl import bindings
from nacl.exceptions import BadSignatureError

from gpumarket.records.errors import BadInput, quoted

KEY_PREFIX = "ed25519:"
_KEY = re.compile(KEY_PREFIX + "[0-9a-f]{64}")


class Identity:
    """A node's one key, which is both its OpenSwarm identity and its libp2p peer id."""

    def __init__(self, seed: bytes) -> None:
        public, self._secret = bindings.crypto_sign_seed_keypair(seed)
        self.seed = seed
        self.key = KEY_PREFIX + public.hex()

    def sign(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self._secret)[: bindings.crypto_sign_BYTES]


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None


def read_key(text: str) -> str:
    if not is_key(text):
        raise BadInput(f'{quoted(text)} is not a key: "{KEY_PREFIX}" and 64 lower-case hex digits.')
    return text


def typed_key(text: str) -> str:
    """A whole key as people paste it, with or without its prefix."""
    key = KEY_PREFIX + text.strip().lower().removeprefix(KEY_PREFIX)
    if not _KEY.fullmatch(key):
        raise BadInput(f"{quoted(text)} is not a whole key, as `gpumarket status` shows it on that node.")
    return key


def key_bytes(key: str) -> bytes:
    return bytes.fromhex(key.removeprefix(KEY_PREFIX))


def short_id(key_or_id: str) -> str:
    """The first digits of a key or a record's id, as tables and messages show them."""
    return key_or_id.partition(":")[2][:8]


def is_signed(key: str, message: bytes, signature: bytes) -> bool:
    if len(signature) != bindings.crypto_sign_BYTES:
        return False
    try:
        bindings.crypto_sign_open(signature + message, key_bytes(key))
    except BadSignatureError:
        return False
    return True
