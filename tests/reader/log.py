"""Commits, runs and leases."""

import contextlib
import io

import zstandard

from reader import objects
from reader.crypto import hkdf, open_envelope
from reader.errors import Unreadable, expect
from reader.markers import FEATURES, volume_id
from reader.signatures import digest
from reader.wire import (
    boolean,
    decode,
    encode_string,
    encode_uint,
    list_of,
    signed,
    sized,
    string,
    structure,
    time_ns,
    trailing,
    tuple_of,
    uint,
)

COMMIT_ID = tuple_of(uint, uint)
MEMBER = structure(member=uint, name=string, places=list_of(uint))
SLICE = tuple_of(uint, uint, string)
NO_SLICE = (0, 0, b"")


def run_of(later):
    """`later` reads a field that only a run with a size has room for."""
    return structure(
        is_commit=boolean,
        epoch=uint,
        number=uint,
        last_sequence=uint,
        part_count=uint,
        record_bytes=uint,
        digest=string,
        root=later(SLICE, NO_SLICE),
        salt=later(string, b""),
    )


RUN = run_of(lambda _kind, default: lambda _stream: default)
FORMAT_2_START = b"\xff" * 9 + b"\x02"
UNDER_KEY_0 = b"strewkey" + bytes(8)


def commit_of(nested, run, before, after):
    """The formats differ in how a structure is nested, and in the fields at both ends."""
    former = structure(record=nested(MEMBER), replacement=uint, inherits=boolean, drained=boolean)
    membership = structure(
        members=list_of(nested(MEMBER)), quorum=uint, former=list_of(nested(former))
    )
    return structure(
        **before,
        id=COMMIT_ID,
        time=time_ns,
        last_change=COMMIT_ID,
        membership=nested(membership),
        lineage=list_of(COMMIT_ID),
        runs=list_of(run),
        fallback=list_of(run),
        kept=list_of(run),
        absorbed=list_of(COMMIT_ID),
        **after,
    )


FORMAT_1_COMMIT = commit_of(lambda kind: kind, RUN, {}, {})
FORMAT_2_COMMIT = commit_of(
    sized,
    sized(run_of(trailing)),
    {"features": FEATURES},
    {"parents": list_of(COMMIT_ID), "first_of_format_2": COMMIT_ID},
)
SEGMENT = structure(
    commit=string,
    part_digests=list_of(string),
    records=string,
    key_ranges=trailing(list_of(tuple_of(string, string)), []),
    columns=trailing(list_of(string), []),
)
LEASE = structure(host=string, state=string, process=string, ends=signed)


def decode_commit(data):
    if data.startswith(FORMAT_2_START):
        commit = decode(FORMAT_2_COMMIT, data.removeprefix(FORMAT_2_START))
        sequences = [sequence + 1 for _, sequence in commit.parents] or [1]
        expect(sequences == [commit.id[1]], f"the parents of {commit.id}")
    else:
        commit = decode(FORMAT_1_COMMIT, data)
        commit.features = decode(FEATURES, bytes(2))
    vars(commit).update(vars(commit.membership))
    return commit


def records_in(columns):
    keys, forms, values, *numbers = streams = [io.BytesIO(column) for column in columns]
    records, key, last = [], b"", [0] * len(numbers)
    while keys.tell() < len(columns[0]):
        shared, form = uint(keys), uint(forms)
        expect(shared <= len(key) and form <= 1 + len(numbers), "a record does not fit its columns")
        key = key[:shared] + string(keys)
        records += [encode_string(key), encode_uint(min(form, 1))]
        if form == 1:
            records.append(encode_string(string(values)))
        elif form > 1:
            for i in range(form - 1):
                last[i] = (last[i] + signed(numbers[i])) % 2**64
            records.append(encode_string(b"".join(map(encode_uint, last[: form - 1]))))
    expect(not any(stream.read() for stream in streams), "bytes are left in a column")
    return b"".join(records)


def unpack(padded):
    frame = zstandard.ZstdDecompressor().decompressobj()
    content = frame.decompress(padded)
    expect(zstandard.frame_content_size(padded) == len(content), "a frame states no size")
    size = 32 + len(padded) - len(frame.unused_data) + 16
    step = max(4096, 2 ** (size.bit_length() - 1) // 8)
    expect(frame.unused_data == bytes(-size % step), "the padding is not zeros up to a step")
    segment = decode(SEGMENT, content)
    if segment.columns:
        expect(not segment.records, "a segment has records beside its columns")
        segment.records = records_in(segment.columns)
    return segment


def apply(catalog, records):
    stream, keys = io.BytesIO(records), []
    while stream.tell() < len(records):
        keys.append(string(stream))
        if boolean(stream):
            catalog[keys[-1]] = string(stream)
        else:
            catalog.pop(keys[-1], None)
    expect(keys == sorted(set(keys)), "records are out of order")
    return keys


class Log:
    def __init__(self, backends, volume_key, signer):
        self.backends = backends
        self.key = hkdf(volume_key, None, "strewfs metadata")
        self.volume_id = volume_id(volume_key)
        self.signer = signer

    def newest_first(self, folder):
        found = {name for backend in self.backends for name in objects.names(backend, folder, 2)}
        return sorted(found, reverse=True)

    def segment(self, name, wanted_digest=None):
        for envelope in objects.copies(self.backends, name):
            with contextlib.suppress(Unreadable):
                if name.startswith("log/"):
                    envelope = self.signer.envelope_of(self.volume_id, name, envelope)
                if wanted_digest in (None, digest(self.signer.hash_number, envelope)):
                    segment = unpack(open_envelope(self.key, name, envelope))
                    if segment.commit.startswith(FORMAT_2_START):
                        expect(envelope.startswith(UNDER_KEY_0), f"{name} names no key")
                    return segment
        raise Unreadable(f"no backend has an authentic {name}")

    def newest_commit(self):
        """With its own records as one more field."""
        for name in self.newest_first("log"):
            with contextlib.suppress(Unreadable):
                segment = self.segment(name)
                commit = decode_commit(segment.commit)
                expect(name == objects.name_of("log", *commit.id), name)
                commit.records = segment.records
                return commit
        raise Unreadable("no commit is authentic")

    def records_of(self, run):
        if run.is_commit:
            return self.segment(objects.name_of("log", run.epoch, run.number), run.digest).records

        def part(index, wanted_digest):
            return self.segment(objects.name_of("run", run.epoch, run.number, index), wanted_digest)

        first = part(0, run.digest)
        parts = [*(part(i, wanted) for i, wanted in enumerate(first.part_digests, 1)), first]
        expect(len(parts) == run.part_count, f"{len(parts)} parts in {run}")
        for each, stated in zip(parts, first.key_ranges):
            keys = apply({}, each.records)
            expect((keys[0], keys[-1]) == stated, f"a wrong key range in {run}")
        return b"".join(each.records for each in parts)

    def lay(self, runs):
        catalog = {}
        for run in runs:
            records = self.records_of(run)
            expect(len(records) == run.record_bytes, f"{len(records)} bytes in {run}")
            apply(catalog, records)
        return catalog

    def catalog_of(self, commit):
        try:
            catalog = self.lay(commit.runs)
        except Unreadable:
            if not commit.fallback:
                raise
            catalog = self.lay(commit.fallback + commit.runs[1:])
        apply(catalog, commit.records)
        return catalog

    def lease(self):
        name = self.newest_first("lease")[0]
        envelope = next(objects.copies(self.backends, name))
        return decode(LEASE, open_envelope(self.key, name, envelope))
