"""Where a writer cuts chunks, and what it calls them."""

import hashlib
import hmac
import struct

from reader.crypto import argon2id, hkdf, mask
from reader.wire import encode_string, encode_uint


def group_key(dedup_secret):
    return argon2id(dedup_secret, b"strewfs dedup secret", 64 * 1024, 3, 4)


def cut(policy, dedup_key, data):
    gear = struct.unpack(
        ">256Q", mask(hkdf(policy.group or dedup_key, None, "strewfs chunker"), 2048)
    )
    mean = policy.chunk_size
    threshold = (2**64 - 1) // (7 * mean // 8)
    start = state = 0
    for end, byte in enumerate(data, 1):
        state = (2 * state + gear[byte]) % 2**64
        size = end - start
        if (size > mean // 4 and state < threshold) or size == 2 * mean or end == len(data):
            yield data[start:end]
            start = end


def fingerprint(policy, dedup_key, chunk):
    c = policy.coding
    coding = b"".join(
        map(encode_uint, [c.scheme, c.cipher, 2 * c.k, 2 * c.r, 2 * c.z, c.cell_size])
    )
    key = hkdf(dedup_key, encode_string(policy.name) + coding, "strewfs fingerprints")
    return hmac.digest(key, hashlib.sha256(chunk).digest(), "sha256")
