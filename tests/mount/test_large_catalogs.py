"""A large catalog is read where it lies: by `status`, `export`, snapshots and a cold mount."""

import errno
import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import strewfs, wait_until
from support.trees import KiB, fails_with, noise, write_synced

FOLDERS, FILES = 10, 20
FIGURES = [
    "state",
    "survives",
    "inodes",
    "live_bytes",
    "unique_bytes",
    "snapshot_bytes",
    "dead_bytes",
    "condemned_bytes",
    "stripes",
    "irregular_stripes",
    "damaged_stripes",
    "lost_stripes",
    "packed_bytes",
]


def fill(volume):
    """Attributes that do not compress make 12 MB of metadata out of a few files."""
    for folder in range(FOLDERS):
        (volume / f"{folder}").mkdir()
        for number in range(FILES):
            path = volume / f"{folder}/{number}"
            path.write_bytes(noise(1000, (folder, number)))
            os.setxattr(path, "user.bulk", noise(60 * KiB, (folder, number)))
        volume.sync()


@pytest.fixture
def large(new_volume):
    volume = new_volume().init().mount()
    fill(volume)
    volume.unmount()
    return volume


def figures(volume):
    status = volume.status()
    return {name: status[name] for name in FIGURES}


def metadata_bytes(volume):
    return (volume.stored_bytes("log") + volume.stored_bytes("run")) / len(volume.backends)


def fetched_by_status(volume):
    return volume.counter("bytes_read") / metadata_bytes(volume)


def test_status_of_an_unmounted_volume_fetches_little_and_stays_true(large):
    changes = [
        lambda: shutil.rmtree(large / "1"),
        lambda: (large / "2/3").write_bytes(b"shorter"),
        lambda: (large.command("snapshot create", "kept"), shutil.rmtree(large / "3")),
        lambda: large.command("gc"),
    ]
    for change in changes:
        large.mount()
        change()
        large.unmount()
        stored = figures(large)
        assert fetched_by_status(large) < 0.15
        large.mount("-o", "ro")
        large.command("gc", "--dry-run")  # loads the catalog, so that `status` walks the extents
        assert stored == figures(large)
        large.unmount()


def test_figures_that_a_crash_has_outdated_are_not_reported(large):
    before = figures(large)
    large.mount()
    (large / "0/0").unlink()
    large.sync()
    large.kill()
    after = large.status(large.config_file)
    assert after["unique_bytes"] == before["unique_bytes"] - 1000
    assert after["dead_bytes"] == before["dead_bytes"] + 1000


def test_status_does_not_flatter_a_catalog_that_has_lost_a_part(large):
    for backend in large.backends:
        for path in large.objects(backend, "run"):
            if path.name.endswith("2"):
                path.unlink()
    assert large.status()["state"] == "unavailable"


@pytest.mark.parametrize("flags", [[], ["--snapshot", "kept"]])
def test_the_export_of_one_file_fetches_little(large, flags):
    large.command("snapshot create", "kept")
    copy = large.root / "copy"
    report = strewfs("export", large.config_file, "/4/5", copy, "--json", *flags)
    assert copy.read_bytes() == noise(1000, (4, 5))
    assert os.getxattr(copy, "user.bulk") == noise(60 * KiB, (4, 5))
    assert 0 < json.loads(report.stdout)["fetched_bytes"] < 0.15 * metadata_bytes(large)


def block_a_part(volume):
    """Tears a part of each run, which only the loading needs, everywhere. Returns the mend."""
    saved = {}
    for backend in volume.backends:
        for path in volume.objects(backend, "run"):
            if path.name.endswith("0003"):
                saved[path] = path.read_bytes()
                path.unlink()
                path.write_bytes(b"torn")
    return lambda: [path.write_bytes(content) for path, content in saved.items()]


@pytest.mark.parametrize("flags", [[], ["-o", "ro"]])
def test_a_cold_mount_reads_before_its_catalog_is_loaded(large, flags):
    block_a_part(large)
    large.cold_remount(*flags)
    assert sorted(os.listdir(large.path)) == [f"{folder}" for folder in range(FOLDERS)]
    assert (large / "7/8").read_bytes() == noise(1000, (7, 8))
    assert (large / "7/8").stat().st_size == 1000
    wait_until(lambda: large.status()["state"] == "degraded", "the failed load is reported")
    large.unmount()


def test_changes_to_a_cold_mount_wait_for_its_catalog(large):
    large.cold_remount()
    assert not large.status()["read_only"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: write_synced(large / f"{n}/0", b"changed"), range(FOLDERS)))
    large.cold_remount()
    (large / "9/1").unlink()
    assert [(large / f"{n}/0").read_bytes() for n in range(FOLDERS)] == [b"changed"] * FOLDERS
    assert len(os.listdir(large / "9")) == FILES - 1
    large.command("scrub")


def test_a_cold_mount_takes_changes_once_a_failed_load_passes(large):
    mend = block_a_part(large)
    large.cold_remount()
    with fails_with(errno.EIO):
        (large / "new").mkdir()
    mend()
    write_synced(large / "new", b"stored")
    assert large.status()["state"] == "healthy"
    large.cold_remount()
    assert (large / "new").read_bytes() == b"stored"


def test_a_signal_as_the_load_ends_leaves_no_half_of_an_overwrite(large):
    mend = block_a_part(large)
    large.config["policies"] = {"default": {"scheme": "shamir", "secrecy": 1, "parity": 1}}
    large.cold_remount()  # the new policy makes the load end with a commit
    old = (large / "7/8").read_bytes()
    log = large.directory("b0") / "log"
    before = set(os.listdir(log))
    mend()
    with subprocess.Popen(["timeout", "20", "sh", "-c", 'echo new > "$0"', large / "7/8"]):
        deadline = time.monotonic() + 10
        while set(os.listdir(log)) <= before and time.monotonic() < deadline:
            pass
        large.kill(signal.SIGTERM)
    assert (large.mount() / "7/8").read_bytes() in (old, b"new\n")
