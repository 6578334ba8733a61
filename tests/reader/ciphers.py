"""Undoes step 2 of a row: from pieces to the padded bytes."""

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from reader.crypto import hkdf, open_gcm
from reader.wire import be32, be64

NONE, AES_256_CTR, CHACHA20 = 0, 3, 10
CTR, GCM, CBC = range(1, 4), range(4, 7), range(7, 10)


def run(algorithm, mode, data):
    return Cipher(algorithm, mode).decryptor().update(data)


def cbc_iv(key, row, part):
    cipher = Cipher(algorithms.AES(hkdf(key, None, "strewfs cbc iv")), modes.ECB())
    return cipher.encryptor().update(be32(part) + be64(row) + bytes(4))


def decrypt(cipher, key, row, pieces):
    if cipher == NONE:
        return b"".join(pieces)
    if cipher == CHACHA20:
        block_and_nonce = bytes(4) + bytes(4) + be64(row)
        return run(algorithms.ChaCha20(key, block_and_nonce), None, b"".join(pieces))
    aes = algorithms.AES(key[: (16, 24, 32)[(cipher - 1) % 3]])
    if cipher in CTR:
        return run(aes, modes.CTR(be64(row) + bytes(8)), b"".join(pieces))
    if cipher in GCM:
        parts = (open_gcm(aes.key, be32(j) + be64(row), p, None) for j, p in enumerate(pieces))
    else:
        parts = (run(aes, modes.CBC(cbc_iv(key, row, j)), p) for j, p in enumerate(pieces))
    return b"".join(parts)
