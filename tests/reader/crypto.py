"""The page's names for what libraries compute."""

from argon2.low_level import Type, hash_secret_raw
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from reader.errors import Unreadable


def hkdf(key, salt, info):
    return HKDF(hashes.SHA256(), 32, salt, info.encode()).derive(key)


def mask(key, size):
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(size))


def argon2id(secret, salt, memory_kib, passes, lanes):
    return hash_secret_raw(secret, salt, passes, memory_kib, lanes, 32, Type.ID, version=0x13)


def open_gcm(key, nonce, sealed, associated):
    try:
        return AESGCM(key).decrypt(nonce, sealed, associated)
    except InvalidTag:
        raise Unreadable("a tag does not verify") from None


def open_envelope(key, label, envelope):
    salt, sealed = envelope[:32], envelope[32:]
    return open_gcm(hkdf(key, salt, "strewfs envelope"), bytes(12), sealed, label.encode())


def decrypt_within(key, salt, offset, encrypted):
    """Of the bytes that lie `offset` bytes after an envelope's salt."""
    counter = (2 + offset // 16).to_bytes(16, "big")
    cipher = Cipher(algorithms.AES(hkdf(key, salt, "strewfs envelope")), modes.CTR(counter))
    return cipher.decryptor().update(bytes(offset % 16) + encrypted)[offset % 16 :]


def public_half_of(private_half):
    pair = X25519PrivateKey.from_private_bytes(private_half)
    return pair.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


def open_sealed(private_half, label, sealed):
    sender, pair = sealed[:32], X25519PrivateKey.from_private_bytes(private_half)
    shared = pair.exchange(X25519PublicKey.from_public_bytes(sender))
    key = hkdf(shared, sender + public_half_of(private_half), "strewfs sealed")
    return open_envelope(key, label, sealed[32:])
