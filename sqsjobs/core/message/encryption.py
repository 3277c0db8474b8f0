"""Encrypting payloads with AES-256-GCM.

The first key in `SQSJOBS_KEYS` encrypts. Any of them can decrypt, so a key can be replaced while
jobs that used it are still queued.
"""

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
_HOW_TO_MAKE_A_KEY = "Make one with: openssl rand -base64 32"


def encrypt(content: bytes, associated_data: bytes) -> tuple[str, bytes]:
    """Return the id of the key that was used, and a nonce followed by the encrypted content.

    Raises:
        ConfigurationError: `SQSJOBS_KEYS` is empty, or one of its keys is not valid.
    """
    key_id, cipher = next(iter(_ciphers().items()))
    nonce = os.urandom(NONCE_BYTES)
    return key_id, nonce + cipher.encrypt(nonce, content, associated_data)


def decrypt(key_id: str, encrypted: bytes, associated_data: bytes) -> bytes:
    """Return the content that `encrypt` was given.

    Raises:
        ConfigurationError: The key is not in `SQSJOBS_KEYS`.
        UnreadableMessage: The content or its associated data has been changed.
    """
    cipher = _ciphers().get(key_id)
    if not cipher:
        raise ConfigurationError("The payload's key is not in SQSJOBS_KEYS. Add it there.")
    try:
        return bytes(
            cipher.decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], associated_data)
        )
    except InvalidTag:
        raise UnreadableMessage("The encrypted payload was altered.") from None


def _ciphers() -> dict[str, Any]:
    """Return a cipher for each key, by the key's id, in the order of the setting."""
    if not settings.current().keys:
        raise ConfigurationError(f"Encrypted jobs need a key in SQSJOBS_KEYS. {_HOW_TO_MAKE_A_KEY}")
    keys = [_read_key(text, number) for number, text in enumerate(settings.current().keys, 1)]
    return {hashlib.sha256(key).hexdigest()[:8]: AESGCM(key) for key in keys}


def _read_key(text: str, number: int) -> bytes:
    """Decode a key that is written in base64, URL-safe base64 or hexadecimal."""
    try:
        standard = text.replace("-", "+").replace("_", "/") + "=="
        key = bytes.fromhex(text) if len(text) == 64 else b64decode(standard)
    except ValueError:
        key = b""
    if len(key) != 32:
        raise ConfigurationError(
            f"Key {number} in SQSJOBS_KEYS is not 32 bytes in base64. {_HOW_TO_MAKE_A_KEY}"
        )
    return key
