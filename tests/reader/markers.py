"""From the markers to the volume key."""

import contextlib
import hashlib
import hmac

from reader import field, objects
from reader.crypto import argon2id, hkdf, open_envelope, open_sealed, public_half_of
from reader.errors import Unreadable, expect
from reader.wire import (
    boolean,
    decode,
    list_of,
    raw,
    sized,
    string,
    structure,
    trailing,
    tuple_of,
    uint,
)

MAGIC = b"strewfs\n"
COST = tuple_of(uint, uint, uint)
FEATURES = structure(to_read=list_of(string), to_write=list_of(string))
GENERATIONS = {
    1: structure(
        number=uint,
        secrecy=uint,
        has_passphrase=boolean,
        salt=raw(16),
        cost=COST,
        share_digests=list_of(raw(32)),
        public_key=string,
    ),
    2: sized(
        structure(
            features=FEATURES,
            number=uint,
            secrecy=uint,
            has_passphrase=boolean,
            slots_id=raw(16),
            share_digests=list_of(raw(32)),
            public_key=string,
            holders=trailing(list_of(list_of(uint)), []),
        )
    ),
}
SLOT = structure(
    name=string, salt=raw(16), cost=COST, private_half=string, public_half=string, key=string
)
WRAPPED_KEY = structure(slots=list_of(sized(SLOT)), bare=string)


def marker_of(format_number):
    return structure(
        magic=raw(8),
        format=uint,
        volume=raw(16),
        generation=GENERATIONS[format_number],
        member=uint,
        share_index=uint,
        share=string,
        mac=raw(32),
        checksum=raw(32),
    )


def expect_readable(features):
    expect(not features.to_read, f"unknown features {features.to_read}")


def read_markers(backend):
    for name in objects.names(backend, "marker", 2):
        data = (backend / name).read_bytes()
        if not data.startswith(MAGIC) or hashlib.sha256(data[:-32]).digest() != data[-32:]:
            continue
        if data[len(MAGIC)] not in GENERATIONS:
            raise Unreadable(f"{name} is of a newer format")
        marker = decode(marker_of(data[len(MAGIC)]), data)
        generation = marker.generation
        expect(name == objects.name_of("marker", generation.number, marker.member), name)
        if hashlib.sha256(marker.share).digest() == generation.share_digests[marker.share_index]:
            marker.backend, marker.authenticated = backend, data[:-64]
            yield marker


def newest_joinable_generation(markers):
    for number in sorted({marker.generation.number for marker in markers}, reverse=True):
        by_index = {m.share_index: m for m in markers if m.generation.number == number}
        peers = list(by_index.values())
        if len(peers) > peers[0].generation.secrecy:
            return peers[: peers[0].generation.secrecy + 1]
    raise Unreadable("too few shares of the volume key")


def volume_id(key):
    return hkdf(key, None, "strewfs volume id")[:16]


def open_slot(slot, volume, passphrase):
    stretched = argon2id(passphrase, slot.salt, *slot.cost)
    private_half = open_envelope(stretched, f"slot of {volume.hex()}", slot.private_half)
    key = open_sealed(private_half, "volume key", slot.key)
    stored = open_envelope(hkdf(key, None, "strewfs slots"), slot.name.decode(), slot.public_half)
    expect(stored == public_half_of(private_half), f"the halves of {slot.name} differ")
    return key


def unwrap(joined, marker, passphrase):
    """Gives the volume key and the slots."""
    generation = marker.generation
    if marker.format == 1:
        if not generation.has_passphrase:
            return joined, []
        stretched = argon2id(passphrase, generation.salt, *generation.cost)
        return open_envelope(stretched, "volume key", joined), []
    expect_readable(generation.features)
    wrapped = decode(WRAPPED_KEY, joined)
    expect(generation.has_passphrase == bool(wrapped.slots) != bool(wrapped.bare), "slots or none")
    if wrapped.bare:
        return wrapped.bare, []
    for slot in wrapped.slots:
        with contextlib.suppress(Unreadable):
            return open_slot(slot, marker.volume, passphrase), wrapped.slots
    raise Unreadable("no slot opens")


def unlock(backends, passphrase, public_key):
    """Gives the volume key, its slots, and each member's backend."""
    markers = [marker for backend in backends for marker in read_markers(backend)]
    peers = newest_joinable_generation(
        [marker for marker in markers if marker.generation.public_key == public_key]
    )
    key, slots = unwrap(field.join({m.share_index: m.share for m in peers}), peers[0], passphrase)
    expect(volume_id(key) == peers[0].volume, "the key does not give the volume id")
    marker_key = hkdf(key, None, "strewfs marker")
    backend_of = {
        marker.member: marker.backend
        for marker in markers
        if hmac.digest(marker_key, marker.authenticated, "sha256") == marker.mac
    }
    return key, slots, backend_of
