"""The reader that follows docs/format.md agrees with the program, so the page is right."""

import itertools
import os
import stat

import pytest

from formats.recipes import DEDUP_SECRET, RECIPES
from formats.samples import Sample, as_this_user_sees, sha256
from reader import Reader, Unreadable, chunks
from reader.objects import name_of
from support.trees import flip_byte, noise, write_synced


def reader_of(volume, snapshot=None, without=()):
    passphrase, public_key = volume.root / "passphrase", volume.root / "signing.pub"
    return Reader(
        [volume.directory(name) for name in volume.backends if name not in without],
        passphrase.read_bytes().removesuffix(b"\n") if passphrase.exists() else b"",
        public_key.read_bytes() if public_key.exists() else None,
        snapshot,
    )


def describe(reader, number):
    inode = reader.tree.inodes[number]
    facts = {
        "mode": stat.filemode(inode.mode),
        "owner": [inode.uid, inode.gid],
        "mtime_ns": inode.mtime_ns,
    }
    if stat.S_ISLNK(inode.mode):
        facts["target"] = os.fsdecode(inode.target)
    elif stat.S_ISREG(inode.mode):
        digest = sha256(reader.content(number))
        facts |= {"size": inode.size, "links": inode.links, "sha256": digest}
    if attributes := reader.attributes(number):
        facts["attributes"] = {key.decode(): sha256(value) for key, value in attributes.items()}
    return facts


def assert_recovers(volume, without=()):
    for snapshot, expected in volume.expected.items():
        reader = reader_of(volume, snapshot, without)
        found = {path: describe(reader, number) for path, number in reader.walk()}
        assert as_this_user_sees(found) == as_this_user_sees(expected)


def test_it_recovers_a_stored_volume_with_or_without_any_one_backend(stored, archive):
    volume = stored(archive)
    assert_recovers(volume)
    for backend in volume.backends:
        assert_recovers(volume, without=[backend])


def test_it_recovers_every_scheme_and_cipher_without_any_two_backends(stored):
    volume = stored("v1/schemes")
    codings = [stripe.coding for stripe in reader_of(volume).catalog.stripes.values()]
    assert len({(coding.scheme, coding.cipher) for coding in codings}) == 67
    for pair in itertools.combinations(volume.backends, 2):
        assert_recovers(volume, without=pair)


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_recovers_what_this_build_writes(scratch, recipe):
    RECIPES[recipe](scratch)
    volume = Sample(scratch)
    assert_recovers(volume)
    assert_recovers(volume, without=["b0"])


def test_it_recovers_what_was_written_while_a_backend_was_away(new_volume):
    policies = {"default": {"scheme": "aes"}, "chunked": {"scheme": "caont-rs"}}
    volume = new_volume(4, policies=policies, directories={"/chunked": "chunked"}).init()
    volume.take_away("b1")
    volume.mount()
    (volume / "chunked").mkdir()
    for path in ("file", "chunked/file"):
        write_synced(volume / path, noise(50_000))
    volume.unmount()

    reader = reader_of(volume, without=["b1"])
    files, stripes = dict(reader.walk()), reader.catalog.stripes.values()
    assert any(stripe.coding.k < stripe.asked_coding.k for stripe in stripes)
    assert any(share.member == 0 for stripe in stripes for share in stripe.shares)
    assert reader.content(files["file"]) == reader.content(files["chunked/file"]) == noise(50_000)


def test_it_follows_the_index_of_a_run_and_of_a_commit(new_volume):
    volume = new_volume().init().mount()
    wanted = {}
    for count in 50, 5:
        for number in range(count):
            name = f"{count}-{number}"
            wanted[name] = {b"user.bulk": noise(60_000, name)}
            (volume / name).touch()
            os.setxattr(volume / name, "user.bulk", wanted[name][b"user.bulk"])
        volume.sync()
    volume.command("snapshot create", "kept")
    volume.unmount()

    reader = reader_of(volume)
    runs = reader.commit.runs + reader.commit.fallback + reader.commit.kept
    assert any(run.part_count > 1 and run.salt for run in runs)
    assert any(run.is_commit and run.salt for run in runs)
    for each in reader, reader_of(volume, "kept"):
        files = {name: number for name, number in each.walk() if name in wanted}
        assert {name: each.attributes(number) for name, number in files.items()} == wanted


def test_it_reads_the_fallback_when_the_checkpoint_is_lost(stored):
    volume = stored("v1/history")
    checkpoint = reader_of(volume).commit.runs[0]
    for backend in volume.backends:
        (
            volume.directory(backend) / name_of("run", checkpoint.epoch, checkpoint.number, 1)
        ).unlink()
    assert_recovers(volume)


def test_it_cuts_and_names_chunks_as_the_program_did(stored):
    reader = reader_of(stored("v1/backups"), "monday")
    files = dict(reader.walk())
    policies = {p.name.decode(): p for p in reader.catalog.settings[b"policies"].policies}
    assert policies["group"].group == chunks.group_key(DEDUP_SECRET.encode())
    for name in ("dedup", "both", "group"):
        for chunk in chunks.cut(
            policies[name], reader.dedup_key, reader.content(files[f"{name}/text"])
        ):
            fingerprint = chunks.fingerprint(policies[name], reader.dedup_key, chunk)
            assert reader.bytes_of(reader.catalog.chunks[fingerprint]) == chunk


def test_the_stored_volumes_have_what_they_are_kept_for(stored):
    history = reader_of(stored("v1/history"))
    commit, stripes = history.commit, history.catalog.stripes.values()
    assert commit.former and commit.fallback and len(commit.lineage) > 1
    assert {run.is_commit for run in commit.runs} == {True, False}
    assert commit.runs[0].part_count > 2 and history.catalog.condemned
    assert any(share.revision for stripe in stripes for share in stripe.shares)
    assert (history.log.lease().host, history.log.lease().ends) == (b"writer", 0)

    (former,) = commit.former
    assert (former.replacement, former.inherits) == (commit.members[-1].member, True)
    assert former.drained and former.record.places == commit.members[-1].places != []

    backups = reader_of(stored("v1/backups"))
    recorded, members = backups.catalog.settings[b"policies"], backups.commit.members
    (convergent,) = [policy for policy in recorded.policies if policy.slots]
    (slots,) = recorded.slot_histories
    assert convergent.slots == [record.member for record in members]
    assert (slots.group, slots.k) == (convergent.group, convergent.coding.k)
    assert slots.holders == [[record.member] for record in members]

    extents = backups.tree.extents.values()
    assert any(extent.skip for extent in extents)
    assert len({(extent.stripe, extent.stripe_offset) for extent in extents}) < len(extents)


@pytest.mark.parametrize("key", ["ed25519", "p256", "p384", "rsa"])
def test_it_accepts_no_commit_whose_signature_is_altered(stored, key):
    volume = stored(f"v1/signed-{key}")
    for backend in volume.backends:
        for commit in volume.objects(backend, "log"):
            flip_byte(commit, commit.stat().st_size - 3)
    with pytest.raises(Unreadable, match="no commit is authentic"):
        reader_of(volume)


def test_it_accepts_no_share_whose_table_is_not_the_signed_one(stored):
    volume = stored("v1/signed-ed25519")
    for share in volume.objects("b0", "data") + volume.objects("b1", "data"):
        flip_byte(share, share.stat().st_size - 30)
    with pytest.raises(Unreadable, match="too few good cells"):
        assert_recovers(volume)


def test_it_takes_a_damaged_cell_for_an_erasure_in_that_row_alone(stored):
    volume = stored("v1/signed-ed25519")
    for backend, offset in (("b0", 40), ("b1", 340)):
        for share in volume.objects(backend, "data"):
            if not share.read_bytes().endswith(b"strewcel"):
                flip_byte(share, offset)
    assert_recovers(volume)
    with pytest.raises(Unreadable, match="too few good cells"):
        assert_recovers(volume, without=["b2"])
