"""A second encoder, which follows docs/format.md and shares no code with strewfs.

It prints the digests that the C++ tests must match, and needs the `cryptography` package:

    python3 tests/unit/coding/reference_encoder.py > tests/unit/coding/format_digests.txt
"""

import hashlib
import hmac
from functools import reduce

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

K, R, Z, CELL_SIZE, ROW = 4, 3, 2, 64, 0x0102030405
STRIPE_KEY, CONVERGENCE_KEY, DATA_SEED, RANDOM_SEED = (bytes([i]) * 32 for i in (1, 2, 3, 4))
CIPHERS = [f"aes-{bits}-{mode}" for mode in ("ctr", "gcm", "cbc") for bits in (128, 192, 256)]
CIPHERS += ["chacha20"]
SCHEMES = {  # name: (secrecy, ciphers)
    "rs": (0, ["none"]),
    "aes": (0, CIPHERS),
    "chacha": (0, CIPHERS),
    "ssms": (Z, ["none", *CIPHERS]),
    "aont-rs": (K - 1, ["none", *CIPHERS]),
    "caont-rs": (K - 1, ["none", "aes-256-ctr"]),
    "shamir": (Z, ["none", *CIPHERS]),
    "secure-raid": (Z, ["none", *CIPHERS]),
}


def times(a, b):
    product = 0
    for bit in range(8):
        product ^= a if b >> bit & 1 else 0
        a = a << 1 ^ (0x11D if a & 0x80 else 0)
    return product


def inverse(a):
    return next(b for b in range(256) if times(a, b) == 1)


def xor(left, right):
    return bytes(a ^ b for a, b in zip(left, right, strict=True))


def combine(factors, cells):
    return reduce(xor, (bytes(times(f, b) for b in cell) for f, cell in zip(factors, cells)))


def evaluate(coefficients, x):
    return combine([reduce(times, [x] * j, 1) for j in range(len(coefficients))], coefficients)


def interpolate(values, x):
    points = range(len(values))
    factors = [
        reduce(times, (times(x ^ m, inverse(j ^ m)) for m in points if m != j), 1) for j in points
    ]
    return combine(factors, values)


def with_parity(cells):
    return cells + [combine([inverse(i ^ j) for j in range(K)], cells) for i in range(K, K + R)]


def hkdf(key, info, salt=b""):
    return hmac.digest(hmac.digest(salt, key, "sha256"), info + b"\x01", "sha256")


def aes(key, mode, data):
    return Cipher(algorithms.AES(key), mode).encryptor().update(data)


def mask(key, data):
    return aes(key, modes.CTR(bytes(16)), data)


def cut(data, size):
    return [data[j * size : (j + 1) * size] for j in range(K)]


def encrypt(cipher, key, padded, stride):
    if cipher == "none":
        return cut(padded, stride)
    if cipher == "chacha20":
        chacha = algorithms.ChaCha20(key, bytes(4) + ROW.to_bytes(12, "big"))
        return cut(Cipher(chacha, None).encryptor().update(padded), stride)
    _, bits, mode = cipher.split("-")
    short_key = key[: int(bits) // 8]
    if mode == "ctr":
        return cut(aes(short_key, modes.CTR(ROW.to_bytes(8, "big") + bytes(8)), padded), stride)
    pieces = []
    for j, part in enumerate(cut(padded, stride)):
        place = j.to_bytes(4, "big") + ROW.to_bytes(8, "big")
        if mode == "gcm":
            pieces.append(AESGCM(short_key).encrypt(place, part, None))
        else:
            iv = aes(hkdf(key, b"strewfs cbc iv"), modes.ECB(), place + bytes(4))
            pieces.append(aes(short_key, modes.CBC(iv), part))
    return pieces


def package(pieces, mask_key, secret):
    masked = mask(mask_key, b"".join(pieces))
    return with_parity(cut(masked + xor(secret, hashlib.sha256(masked).digest()), len(pieces[0])))


def encode(scheme, cipher, row):
    """The key cells, if there are any, and then the cells."""
    stream = Cipher(algorithms.AES(RANDOM_SEED), modes.CTR(bytes(16))).encryptor()

    def draw(count, size):
        return [stream.update(bytes(size)) for _ in range(count)]

    trailer = 32 if "aont" in scheme else 0
    stride = max(trailer, -(-(len(row) + trailer) // (16 * K)) * 16)
    padded = row.ljust(K * stride - trailer, b"\0")
    if scheme == "ssms":
        coefficients = draw(1 + Z, 32)
        key = coefficients[0]
        if cipher == "none":
            cipher = "aes-256-ctr"
        else:
            key = hkdf(STRIPE_KEY, b"strewfs ssms", salt=key)
        key_cells = [evaluate(coefficients, i + 1) for i in range(K + R)]
        return key_cells + with_parity(encrypt(cipher, key, padded, stride))
    if scheme == "caont-rs":
        digest = hashlib.sha256(row).digest()
        key = digest if cipher == "none" else hmac.digest(CONVERGENCE_KEY, digest, "sha256")
        return package(cut(padded, stride), key, digest)

    pieces = encrypt(cipher, STRIPE_KEY, padded, stride)
    if scheme == "aont-rs":
        (key,) = draw(1, 32)
        return package(pieces, key, key)
    if scheme == "shamir":
        coefficients = pieces + draw(Z, len(pieces[0]))
        return [evaluate(coefficients, i + 1) for i in range(K + Z + R)]
    if scheme == "secure-raid":
        keys = draw(Z, len(pieces[0]))
        cells = keys + [xor(piece, interpolate(keys, Z + j)) for j, piece in enumerate(pieces)]
        return cells + [interpolate(cells, i) for i in range(Z + K, Z + K + R)]
    return with_parity(pieces)


def main():
    for scheme, (secrecy, ciphers) in SCHEMES.items():
        sizes = (1, 100, K * CELL_SIZE - (32 if "aont" in scheme else 0))
        for cipher in ciphers:
            rows = (encode(scheme, cipher, mask(DATA_SEED, bytes(size))) for size in sizes)
            digest = hashlib.sha256(b"".join(b"".join(cells) for cells in rows)).hexdigest()
            print(f"{scheme} {cipher} k={K} r={R} z={secrecy} {digest[:32]}")


if __name__ == "__main__":
    main()
