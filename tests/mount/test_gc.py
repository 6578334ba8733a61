"""Reclaiming space: gc, compaction, and what a mount does by itself."""

import contextlib
import errno
import json
import os
import random
import shutil
import subprocess
import time

import pytest

from support.commands import STREWFS, wait_until
from support.mounts import mount_tmpfs
from support.needs import need_root
from support.trees import (
    KiB,
    MiB,
    assert_same_tree,
    fails_with,
    manifest,
    noise,
    opened,
    write_synced,
)


def gc(volume, *flags):
    return json.loads(volume.command("gc", "--grace", "0s", "--json", *flags).stdout)


def shares(volume):
    return {path for name in volume.backends for path in volume.objects(name, "data")}


def write_small_files(volume, count, size=4000):
    for number in range(count):
        (volume / f"{number}").write_bytes(noise(size, number))
    volume.sync()


def delete_nine_in_ten(volume):
    for path in list(volume.path.iterdir()):
        if int(path.name) % 10 != 0:
            path.unlink()


def scatter_writes(path, content, count):
    chance = random.Random(0)
    with opened(path) as descriptor:
        for number in range(count):
            offset = chance.randrange(len(content) // (4 * KiB)) * 4 * KiB
            content[offset : offset + 4 * KiB] = noise(4 * KiB, number)
            os.pwrite(descriptor, noise(4 * KiB, number), offset)
        os.fsync(descriptor)


@pytest.mark.parametrize("mounted", [True, False])
def test_deleting_nine_files_in_ten_frees_their_space(new_volume, mounted):
    volume = new_volume(policies={"default": {"stripe_size": "1MiB"}}).init().mount()
    empty = volume.stored_bytes()
    write_small_files(volume, 1500)
    full = volume.stored_bytes()
    delete_nine_in_ten(volume)
    volume.sync()
    kept = manifest(volume.path)
    status = volume.status()
    assert (status["live_bytes"], status["dead_bytes"]) == (150 * 4000, 1350 * 4000)
    if not mounted:
        volume.unmount()

    before = shares(volume)
    forecast = gc(volume, "--dry-run")
    assert shares(volume) == before
    assert gc(volume)["freed_bytes"] == forecast["freed_bytes"]
    assert full - volume.stored_bytes() > 0.98 * 0.9 * (full - empty)
    assert volume.status()["dead_bytes"] == 0
    assert gc(volume)["moved_bytes"] == 0
    volume.cold_remount()
    assert_same_tree(volume.path, kept)


def test_shares_outlast_their_file_by_the_grace(volume):
    write_synced(volume / "file", noise(MiB))
    (volume / "file").unlink()
    before = shares(volume)
    volume.command("gc")
    volume.cold_remount()
    volume.command("gc")
    assert shares(volume) == before
    assert volume.status()["condemned_bytes"] == volume.stored_bytes("data")
    gc(volume)
    assert not shares(volume)
    assert "--grace" in volume.command("gc", "--grace", "soon", expect=2).stderr


def test_open_files_and_snapshots_keep_their_data(volume):
    write_synced(volume / "snapped", noise(MiB, 1))
    volume.command("snapshot create", "kept")
    (volume / "snapped").unlink()
    write_synced(volume / "open", noise(MiB, 2))
    before = shares(volume)
    with opened(volume / "open"):
        (volume / "open").unlink()
        gc(volume)
        assert shares(volume) == before

    volume.cold_remount("--snapshot", "kept")
    assert (volume / "snapped").read_bytes() == noise(MiB, 1)
    volume.unmount()
    volume.command("snapshot delete", "kept")
    gc(volume)
    assert not shares(volume)


@pytest.mark.parametrize(
    "policy",
    [
        {"dedup": True, "chunk_size": "8KiB"},
        {"dedup": True, "chunk_size": "8KiB", "compression": "zstd"},
        {"scheme": "caont-rs", "chunk_size": "8KiB"},
    ],
    ids=["dedup", "compressed", "caont-rs"],
)
def test_compaction_keeps_chunks_shared_and_known(new_volume, policy):
    volume = new_volume(policies={"default": policy}).init().mount()
    content = noise(MiB).hex().encode()
    (volume / "junk").write_bytes(noise(3 * MiB, 1))
    (volume / "first").write_bytes(content)
    write_synced(volume / "second", b"shifted" + content)
    (volume / "junk").unlink()
    unique = volume.status()["unique_bytes"]

    assert gc(volume)["compacted_stripes"] > 0
    stored = volume.stored_bytes("data")
    assert volume.status()["unique_bytes"] == unique
    volume.cold_remount()
    write_synced(volume / "third", content)
    assert volume.stored_bytes("data") < 1.05 * stored
    volume.cold_remount()
    assert (volume / "first").read_bytes() == (volume / "third").read_bytes() == content
    assert (volume / "second").read_bytes() == b"shifted" + content


def leave_orphans(volume):
    """Crashes once shares are stored that no commit names, and returns those."""
    before = shares(volume)
    # Closing the file would commit it, and the journal would bring it back.
    with contextlib.suppress(OSError), open(volume / "lost", "wb", buffering=0) as file:
        file.write(noise(9 * MiB))
        wait_until(
            lambda: len([p for p in shares(volume) - before if "." not in p.name]) == 3, "stored"
        )
        volume.kill()
    shutil.rmtree(volume.state_dir / "journal", ignore_errors=True)
    return shares(volume) - before


def test_orphans_go_only_on_a_complete_view_and_foreign_files_stay(new_volume):
    volume = new_volume(commit_interval="1h").init().mount()
    write_synced(volume / "file", noise(MiB))
    live = shares(volume)
    orphans = leave_orphans(volume)
    share = min(live)
    foreign = {share.parent / "notes", share.with_suffix(".bak"), share.parent / f"{share.name}-1"}
    for path in foreign | {volume.directory("b0") / "README"}:
        path.write_text("not ours")

    with volume.without("b2"):
        assert "away" in gc(volume)["notes"][0]
    assert shares(volume) == live | orphans | foreign
    assert gc(volume)["orphans"] == 3
    assert shares(volume) == live | foreign
    assert (volume.directory("b0") / "README").exists()
    volume.command("scrub")


def test_nothing_is_swept_when_a_listing_is_cut(new_volume):
    volume = new_volume(commit_interval="1h", timeout="1s").init().mount()
    write_synced(volume / "file", noise(MiB))
    leave_orphans(volume)
    before = shares(volume)
    folders = (volume.directory("b1") / f"data/{byte:02x}" for byte in range(256))
    unlistable = next(folder for folder in folders if not folder.exists())
    unlistable.symlink_to(unlistable.name)

    assert "listing" in gc(volume)["notes"][0]
    assert shares(volume) == before
    unlistable.unlink()
    assert gc(volume)["orphans"] == 3
    volume.command("scrub")


def test_a_backend_that_was_away_is_cleared_on_its_return(volume):
    write_synced(volume / "kept", noise(MiB))
    live = shares(volume)
    write_synced(volume / "gone", noise(MiB, 1))
    (volume / "gone").unlink()
    volume.unmount()
    with volume.without("b0"):
        report = gc(volume)
        assert report["removed_objects"] == 2 and report["waiting_bytes"] > 0
    assert gc(volume)["removed_objects"] == 1
    assert shares(volume) == live


@pytest.mark.parametrize("size", [MiB, 20 * KiB], ids=["whole stripes", "parts of stripes"])
def test_rm_and_gc_make_room_on_full_backends(new_volume, size):
    need_root()
    volume = new_volume(timeout="2s", policies={"default": {"stripe_size": "1MiB"}})
    for name in volume.backends:
        mount_tmpfs(volume.directory(name), 8 * MiB)
    volume.init().mount()
    with fails_with(errno.ENOSPC):
        for number in range(20 * MiB // size):
            (volume / f"{number}").write_bytes(noise(size, number))
    delete_nine_in_ten(volume)
    kept = manifest(volume.path)

    gc(volume)
    assert volume.stored_bytes("data") < 4 * MiB
    write_synced(volume / "new", noise(6 * MiB))
    (volume / "new").unlink()
    volume.cold_remount()
    assert_same_tree(volume.path, kept)


def test_gc_can_be_killed_and_run_again(new_volume):
    volume = new_volume(policies={"default": {"stripe_size": "64KiB"}}).init().mount()
    write_small_files(volume, 1000)
    delete_nine_in_ten(volume)
    kept = manifest(volume.path)
    volume.unmount()

    for delay in (0.03, 0.06, 0.1, 0.15, 0.25):
        with subprocess.Popen([STREWFS, "gc", volume.config_file, "--grace", "0s"]) as process:
            time.sleep(delay)
            process.kill()
        assert not json.loads(volume.command("scrub", "--json", expect=(0, 3)).stdout)["bad_shares"]
    gc(volume)
    assert volume.stored_bytes("data") < 1.7 * 100 * 4000
    volume.cold_remount()
    assert_same_tree(volume.path, kept)


def test_deleted_space_comes_back_by_itself_and_then_the_mount_rests(new_volume):
    volume = new_volume(gc_grace="1s", commit_interval="200ms").init().mount()
    write_small_files(volume, 500)
    delete_nine_in_ten(volume)
    wait_until(lambda: volume.stored_bytes("data") < 1.6 * 50 * 4000, "the space is back")
    volume.sync()
    log = volume.objects("b0", "log")[-1]
    time.sleep(2)
    assert volume.objects("b0", "log")[-1] == log


@pytest.mark.parametrize("by", ["gc", "mount"])
def test_a_fragmented_file_is_put_back_in_order(new_volume, by):
    volume = new_volume(gc_grace="1h" if by == "gc" else "1s").init().mount()
    content = bytearray(noise(16 * MiB))
    write_synced(volume / "image", content)
    scatter_writes(volume / "image", content, 400 if by == "gc" else 4000)
    scattered = shares(volume)
    written = (volume / "image").stat()

    if by == "gc":
        assert gc(volume)["defragmented_files"] == 1
    wait_until(lambda: not shares(volume) & scattered, "the old stripes are gone")
    volume.cold_remount()
    assert (volume / "image").read_bytes() == content
    assert volume.counter("share_gets") < 100
    after = (volume / "image").stat()
    assert (after.st_mtime_ns, after.st_ctime_ns) == (written.st_mtime_ns, written.st_ctime_ns)


def test_compaction_keeps_copies_sharing_their_bytes(volume):
    (volume / "junk").write_bytes(noise(2 * MiB, 1))
    write_synced(volume / "original", noise(2 * MiB))
    with opened(volume / "original") as source, opened(volume / "copy") as target:
        assert os.copy_file_range(source, target, MiB, 12345) == MiB
    (volume / "junk").unlink()

    assert gc(volume)["moved_bytes"] == 2 * MiB
    volume.cold_remount()
    assert (volume / "original").read_bytes() == noise(2 * MiB)
    assert (volume / "copy").read_bytes() == noise(2 * MiB)[12345:][:MiB]
