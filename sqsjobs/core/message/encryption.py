"""AES-256-GCM under `SQSJOBS_KEYS`. The first key seals; any of them opens."""

import hashlib
import os
from base64 import b64decode
from typing import Any

from sqsjobs import settings
from sqsjobs.errors import ConfigurationError, UnreadableMessage

try:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
except ImportError:
    raise ConfigurationError("Encrypted jobs need sqsjobs's [encryption] extra.") from None

NONCE_BYTES = 12
_HOW = "Make one with: openssl rand -base64 32"


def seal(content: bytes, identity: bytes) -> tuple[str, bytes]:
    """The id of the key that was used, and the sealed content."""
    key_id, cipher = next(iter(_ciphers().items()))
    nonce = os.urandom(NONCE_BYTES)
    return key_id, nonce + cipher.encrypt(nonce, content, identity)


def unseal(key_id: str, sealed: bytes, identity: bytes) -> bytes:
    if not (cipher := _ciphers().get(key_id)):
        raise ConfigurationError("The payload's key is not in SQSJOBS_KEYS. Add it there.")
    try:
        return bytes(cipher.decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], identity))
    except InvalidTag:
        raise UnreadableMessage("The encrypted payload was altered.") from None


def _ciphers() -> dict[str, Any]:
    if not settings.current().keys:
        raise ConfigurationError(f"Encrypted jobs need a key in SQSJOBS_KEYS. {_HOW}")
    keys = [_key(text, number) for number, text in enumerate(settings.current().keys, 1)]
    return {hashlib.sha256(key).hexdigest()[:8]: AESGCM(key) for key in keys}


def _key(text: str, number: int) -> bytes:
    try:
        standard = text.replace("-", "+").replace("_", "/") + "=="
        key = bytes.fromhex(text) if len(text) == 64 else b64decode(standard)
    except ValueError:
        key = b""
    if len(key) != 32:
        raise ConfigurationError(f"Key {number} in SQSJOBS_KEYS is not 32 bytes in base64. {_HOW}")
    return key
