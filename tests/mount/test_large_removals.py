"""A file of very many extents is removed, truncated and overwritten in bounded steps."""

import errno
import os
import signal

import pytest

from reader import Reader
from support.commands import run, wait_until
from support.full_volume import assert_freeing_makes_room
from support.memory import memory_growth
from support.trees import MiB, fails_with, inode_count, make_scattered, noise, opened, write_synced


def punch(path):
    run("fallocate", "--punch-hole", "--length", "1G", path)


REMOVALS = {
    "unlink": (os.unlink, None),
    "truncate": (lambda path: os.truncate(path, 3), b"x\0x"),
    "overwrite": (lambda path: path.write_bytes(b"new"), b"new"),
    "punch": (punch, bytes(200_000)),
}


@pytest.mark.parametrize("how", REMOVALS)
def test_a_file_of_many_extents_goes_within_the_budget(new_volume, how):
    remove, left = REMOVALS[how]
    volume = new_volume(memory="16MiB").init().mount()
    # An overwrite changes each extent three times, so the log is merged meanwhile.
    scale = 2 if how == "overwrite" else 1
    make_scattered(volume / "file", scale * 100_000)
    volume.remount()
    with memory_growth(volume) as growth:
        remove(volume / "file")
        wait_until(lambda: inode_count(volume.path) == (2 if left else 1), "it is freed", 120)
        volume.sync()
    assert growth.size_bytes < scale * 16 * MiB
    volume.cold_remount()
    assert [path.read_bytes() for path in volume.path.iterdir()] == ([left] if left else [])


def test_the_next_mount_frees_the_rest_of_a_deleted_file(new_volume):
    volume = new_volume(memory="16MiB").init().mount()
    make_scattered(volume / "file", 50_000)
    (volume / "file").unlink()
    write_synced(volume / "other", b"")
    assert inode_count(volume.path) == 3
    volume.kill()

    volume.cold_remount()
    assert os.listdir(volume.path) == ["other"]
    volume.command("gc", "--grace", "0s")
    assert inode_count(volume.path) == 2 and volume.stored_bytes("data") == 0


def test_an_overwrite_that_cannot_commit_between_its_steps_is_undone(new_volume):
    volume = new_volume(memory="16MiB", timeout="1s").init().mount()
    content = make_scattered(volume / "file", 20_000)
    with volume.without(*volume.backends), opened(volume / "file") as file, fails_with(errno.EIO):
        os.ftruncate(file, 0)
    wait_until(lambda: volume.status()["state"] == "healthy", "the backends are back")
    assert (volume / "file").stat().st_size == len(content)
    volume.cold_remount()
    assert (volume / "file").read_bytes() == content
    assert os.listdir(volume.path) == ["file"]


@pytest.mark.parametrize("size", [0, 3])
def test_a_crash_amid_the_steps_of_a_truncation_leaves_all_of_it(new_volume, size):
    volume = new_volume(memory="16MiB", timeout="1s", commit_interval="1h").init().mount()
    kept = make_scattered(volume / "file", 60_000)[:size]
    with volume.without(*volume.backends):
        os.truncate(volume / "file", size)  # its first commit fails, so most extents are left
    wait_until(lambda: volume.status()["state"] == "healthy", "the backends are back")
    write_synced(volume / "other", b"")
    volume.kill()

    volume.forget_state()
    reader = Reader([volume.directory(name) for name in volume.backends])
    file = dict(reader.walk())["file"]
    assert reader.tree.inodes[file].has_leftovers and reader.content(file) == kept
    volume.mount("-o", "ro")
    assert (volume / "file").read_bytes() == kept
    volume.remount()
    os.truncate(volume / "file", 120_000)
    assert (volume / "file").read_bytes() == kept.ljust(120_000, b"\0")


def test_what_an_outage_leaves_of_a_truncation_is_freed(new_volume):
    volume = new_volume(memory="16MiB", timeout="1s").init().mount()
    make_scattered(volume / "file", 40_000)
    with volume.without(*volume.backends):
        os.truncate(volume / "file", 0)
        volume.kill(signal.SIGTERM)
    volume.mount().command("gc", "--grace", "0s")
    assert (volume / "file").read_bytes() == b"" and volume.stored_bytes("data") == 0


def test_a_stripe_of_very_many_extents_is_compacted(volume):
    with opened(volume / "file") as file:
        os.write(file, noise(MiB))  # it shares the stripe, and is then deleted
        content = make_scattered(volume / "scattered", 40_000)
    (volume / "file").unlink()
    volume.sync()
    assert volume.stored_bytes("data") > MiB
    volume.command("gc", "--grace", "0s")
    assert volume.stored_bytes("data") < MiB / 16
    volume.cold_remount()
    assert (volume / "scattered").read_bytes() == content


def test_a_refused_overwrite_brings_many_extents_back(limited):
    volume = limited()
    content = make_scattered(volume / "file", 5000)
    with fails_with(errno.ENOSPC):
        write_synced(volume / "file", noise(40 * MiB))
    wait_until(lambda: (volume / "file").stat().st_size == len(content), "it is undone")
    assert (volume / "file").read_bytes() == content


@pytest.mark.parametrize("free", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_file_of_many_extents_frees_its_space_on_a_full_volume(limited, free):
    volume = limited(memory="16MiB")
    make_scattered(volume / "large", 20_000)
    with opened(volume / "large") as large:
        os.pwrite(large, noise(16 * MiB), MiB)
        os.fsync(large)
    assert_freeing_makes_room(volume, free, "large")
