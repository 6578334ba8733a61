"""From the markers to the volume key."""

import hashlib
import hmac

from reader import field, objects
from reader.crypto import argon2id, hkdf, open_envelope
from reader.errors import Unreadable, expect
from reader.wire import boolean, decode, list_of, raw, string, structure, uint

MAGIC = b"strewfs\n"
MARKER = structure(
    magic=raw(8),
    format=uint,
    volume=raw(16),
    generation=uint,
    secrecy=uint,
    has_passphrase=boolean,
    salt=raw(16),
    memory=uint,
    passes=uint,
    lanes=uint,
    share_digests=list_of(raw(32)),
    public_key=string,
    member=uint,
    share_index=uint,
    share=string,
    mac=raw(32),
    checksum=raw(32),
)


def read_markers(backend):
    for name in objects.names(backend, "marker", 2):
        data = (backend / name).read_bytes()
        if not data.startswith(MAGIC) or hashlib.sha256(data[:-32]).digest() != data[-32:]:
            continue
        if data[len(MAGIC)] != 1:
            raise Unreadable(f"{name} is not of format 1")
        marker = decode(MARKER, data)
        expect(name == objects.name_of("marker", marker.generation, marker.member), name)
        if hashlib.sha256(marker.share).digest() == marker.share_digests[marker.share_index]:
            marker.backend, marker.authenticated = backend, data[:-64]
            yield marker


def newest_joinable_generation(markers):
    for generation in sorted({marker.generation for marker in markers}, reverse=True):
        by_index = {m.share_index: m for m in markers if m.generation == generation}
        peers = list(by_index.values())
        if len(peers) > peers[0].secrecy:
            return peers[: peers[0].secrecy + 1]
    raise Unreadable("too few shares of the volume key")


def volume_id(key):
    return hkdf(key, None, "strewfs volume id")[:16]


def unlock(backends, passphrase, public_key):
    """Gives the volume key, and each member's backend."""
    markers = [marker for backend in backends for marker in read_markers(backend)]
    peers = newest_joinable_generation([m for m in markers if m.public_key == public_key])
    key, first = field.join({m.share_index: m.share for m in peers}), peers[0]
    if first.has_passphrase:
        stretched = argon2id(passphrase, first.salt, first.memory, first.passes, first.lanes)
        key = open_envelope(stretched, "volume key", key)
    expect(volume_id(key) == first.volume, "the key does not give the volume id")
    marker_key = hkdf(key, None, "strewfs marker")
    return key, {
        marker.member: marker.backend
        for marker in markers
        if hmac.digest(marker_key, marker.authenticated, "sha256") == marker.mac
    }
