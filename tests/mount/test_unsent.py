"""What a stop in an outage leaves on this machine alone is never lost, and never unmentioned."""

import json
import os
import signal

import pytest

from support.commands import strewfs, wait_until
from support.trees import MiB, assert_same_tree, flip_byte, manifest, noise, write_synced


@pytest.fixture
def laptop(new_volume):
    return new_volume(timeout="1s", commit_interval="1h").init().mount()


def make_and_delete_files(volume):
    """SQLite frees their pages without ever writing them."""
    paths = [volume / f"{number:0200}" for number in range(400)]
    for path in paths:
        path.touch()
    for path in paths:
        path.unlink()


def stop_in_an_outage(volume):
    with volume.without(*volume.backends):
        volume.kill(signal.SIGTERM)
    assert (volume.state_dir / "spool").exists()


def write_elsewhere(new_volume, volume, commits=1):
    other = new_volume(volume.config["backends"]).mount()
    for number in range(commits):
        write_synced(other / "theirs", b"%d" % number)
    return other


def mount_the_unsent_snapshot(volume):
    volume.mount()
    wait_until(lambda: not list(volume.state_dir.glob("spool*")), "the spool is a snapshot", 10)
    [snapshot] = json.loads(volume.command("snapshot list", "--json").stdout)["snapshots"]
    volume.command("gc", "--grace", "0s")
    volume.cold_remount("--snapshot", snapshot["name"])


def test_a_warm_mount_reads_no_catalog_though_files_were_deleted(laptop):
    for number in range(1000):
        (laptop / noise(100, number).hex()).touch()
    make_and_delete_files(laptop)
    laptop.sync()
    write_synced(laptop / "last", b"a small commit")
    laptop.remount()
    warm = laptop.counter("bytes_read")
    laptop.cold_remount()
    assert warm < laptop.counter("bytes_read") - 80_000


@pytest.mark.parametrize("catalog", ["whole", "missing", "damaged"])
def test_an_overtaken_spool_becomes_a_snapshot_whatever_its_catalog(laptop, new_volume, catalog):
    write_synced(laptop / "common", noise(MiB))
    make_and_delete_files(laptop)
    (laptop / "unsent").write_bytes(noise(MiB, "unsent"))
    unsent = manifest(laptop.path)
    stop_in_an_outage(laptop)
    if catalog == "missing":
        (laptop.state_dir / "spool.catalog").unlink()
    elif catalog == "damaged":
        flip_byte(laptop.state_dir / "spool.catalog", 100)
    write_elsewhere(new_volume, laptop).unmount()

    mount_the_unsent_snapshot(laptop)
    assert_same_tree(laptop.path, unsent)


def test_a_spools_files_are_saved_when_its_catalog_and_its_commit_are_gone(laptop, new_volume):
    for folder in ("kept/deep", "deleted"):
        (laptop / folder).mkdir(parents=True)
    write_synced(laptop / "diary", b"monday ")
    (laptop / "kept/deep/new").write_bytes(noise(MiB))
    (laptop / "deleted/orphan").write_bytes(b"orphan")
    with open(laptop / "diary", "ab") as diary:
        diary.write(b"tuesday")
    stop_in_an_outage(laptop)
    (laptop.state_dir / "spool.catalog").unlink()
    base = set(laptop.objects("b0", "log"))
    other = write_elsewhere(new_volume, laptop, commits=100)
    (other / "deleted").rmdir()
    other.unmount()
    for path in base:
        assert not path.exists()

    mount_the_unsent_snapshot(laptop)
    assert (laptop / "kept/deep/new").read_bytes() == noise(MiB)
    assert (laptop / "diary.partial").read_bytes() == b"monday tuesday"
    assert [path.read_bytes() for path in laptop.path.glob("inode-*/orphan")] == [b"orphan"]
    laptop.command("scrub")
