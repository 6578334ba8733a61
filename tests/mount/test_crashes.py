"""Killed daemons, second writers, rolled-back backends and spoiled state directories."""

import concurrent.futures
import itertools
import os
import random
import shutil
import subprocess
import time

import pytest

from support.commands import run, strewfs, wait_until
from support.mounts import mount_points
from support.trees import MiB, assert_same_tree, manifest, noise, opened, write_synced


class Writer:
    """Writes until the mount dies, and remembers what fsync has acknowledged."""

    def __init__(self, folder, seed):
        self.folder = folder
        self.chance = random.Random(seed)
        self.sizes = {}
        self.journal = b""
        self.saved = []

    def write_until_killed(self):
        with opened(self.folder / "journal") as journal:
            for number in itertools.count():
                name, size = f"file{number}", int(2 ** self.chance.uniform(0, 21))
                (self.folder / f"unsynced{number}").write_bytes(noise(size // 2))
                write_synced(self.folder / name, noise(size, name))
                self.sizes[name] = size

                os.write(journal, noise(100, number))
                os.fsync(journal)
                self.journal += noise(100, number)

                write_synced(self.folder / "document.new", noise(5000, number))
                self.saved.append(noise(5000, number))
                os.rename(self.folder / "document.new", self.folder / "document")

    def check(self):
        for name, size in self.sizes.items():
            assert (self.folder / name).read_bytes() == noise(size, name), name
        assert (self.folder / "journal").read_bytes().startswith(self.journal)
        if len(self.saved) > 1:  # the last rename may not have been committed
            assert (self.folder / "document").read_bytes() in self.saved[-2:]
        manifest(self.folder)  # what was not synced may be short, but never unreadable


def test_kill_9_loses_nothing_that_was_fsynced(volume, scaled):
    writers = []
    for number in range(scaled(6, soak=100)):
        (volume / f"round{number}").mkdir()
        writer = Writer(volume / f"round{number}", seed=number)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            writing = pool.submit(writer.write_until_killed)
            try:
                wait_until(lambda: writer.sizes, "a file is synced")  # noqa: B023
                time.sleep(random.Random(number).uniform(0, 0.5))
                assert not writing.done(), writing.exception()
            finally:
                volume.kill()
        assert isinstance(writing.exception(), OSError)
        if number % 3 == 2:
            volume.cold_remount("--break-lease")
        else:
            volume.mount()
        writer.check()
        writers.append(writer)

    volume.cold_remount()
    for writer in writers:
        writer.check()


@pytest.mark.on_disk
def test_after_kill_9_during_a_copy_the_next_mount_needs_no_manual_step(volume, tree):
    run("cp", "-a", tree, volume / "synced")
    volume.sync()
    puts = volume.counter("puts")
    script = 'for n in $(seq 200); do cp -a "$0" "copy$n" || exit; done'
    with subprocess.Popen(["sh", "-c", script, tree], cwd=volume.path, stderr=subprocess.DEVNULL):
        try:
            wait_until(lambda: volume.counter("puts") > puts, "the copy is being stored")
        finally:
            volume.kill()

    strewfs("mount", volume.config_file, volume.path)
    assert mount_points().count(volume.path) == 1
    assert_same_tree(volume / "synced", tree)
    manifest(volume.path)
    strewfs("unmount", volume.path)


def test_changes_are_committed_without_fsync_and_an_idle_volume_writes_no_log(new_volume):
    volume = new_volume(commit_interval="200ms").init().mount()
    reader = new_volume(volume.config["backends"])
    (volume / "file").write_text("never synced")

    def is_committed():
        reader.cold_remount("-o", "ro")
        return (reader / "file").exists() and (reader / "file").read_text() == "never synced"

    wait_until(is_committed, "another machine sees the file")
    volume.sync()
    log = volume.objects("b0", "log")
    time.sleep(1)
    assert volume.objects("b0", "log") == log


def test_a_second_writer_is_refused_until_the_first_has_unmounted(volume, new_volume):
    second = new_volume(volume.config["backends"])
    assert "--break-lease" in second.refused_mount()
    write_synced(volume / "file", b"first")
    volume.unmount()
    assert (second.mount() / "file").read_text() == "first"


def test_a_writer_whose_lease_was_broken_acknowledges_nothing_more(volume, new_volume):
    write_synced(volume / "before", b"first")
    second = new_volume(volume.config["backends"]).mount("--break-lease")
    write_synced(second / "after", b"second")

    with pytest.raises(OSError):
        write_synced(volume / "late", b"first")
    assert volume.status()["problems"]
    volume.kill()
    second.cold_remount()
    assert sorted(os.listdir(second.path)) == ["after", "before"]


def test_a_reader_follows_the_writer(volume, new_volume):
    write_synced(volume / "changed", b"old")
    write_synced(volume / "deleted", b"old")
    reader = new_volume(volume.config["backends"], commit_interval="200ms").mount("-o", "ro")
    assert (reader / "changed").read_text() == (reader / "deleted").read_text() == "old"
    assert not (reader / "added").exists()

    (volume / "changed").write_text("new")
    (volume / "deleted").unlink()
    write_synced(volume / "added", noise(MiB))
    wait_until(lambda: manifest(reader.path) == manifest(volume.path), "the reader has caught up")


def roll_back(volume, backends, scratch):
    """Commits "old" and "new", then returns these backends to the state between the two."""
    write_synced(volume / "old", b"old")
    volume.unmount()
    for name in backends:
        shutil.copytree(volume.directory(name), scratch / name)
    write_synced(volume.mount() / "new", b"new")
    volume.unmount()
    for name in backends:
        shutil.rmtree(volume.directory(name))
        (scratch / name).rename(volume.directory(name))


def test_one_rolled_back_backend_hides_nothing(volume, scratch):
    roll_back(volume, ["b0"], scratch)
    volume.cold_remount()
    assert (volume / "new").read_text() == "new"


def test_a_rolled_back_volume_needs_accept_rollback(volume, scratch):
    roll_back(volume, volume.backends, scratch)
    assert "--accept-rollback" in volume.refused_mount()
    volume.mount("--accept-rollback")
    volume.remount()
    assert os.listdir(volume.path) == ["old"]


STATE_DAMAGE = {
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: noise(len(content)),
    "scratched": lambda content: content[:5000] + noise(len(content[5000:])),
}


@pytest.mark.parametrize("damage", STATE_DAMAGE)
def test_a_damaged_state_directory_loses_nothing(volume, tree, damage):
    run("cp", "-a", tree, volume / "tree")
    volume.unmount()
    for path in volume.state_dir.rglob("*"):
        if path.is_file():
            path.write_bytes(STATE_DAMAGE[damage](path.read_bytes()))

    volume.mount()
    assert_same_tree(volume / "tree", tree)
    write_synced(volume / "more", b"more")


def test_a_stale_state_directory_catches_up(volume, new_volume):
    write_synced(volume / "file", b"from the laptop")
    volume.unmount()
    desktop = new_volume(volume.config["backends"]).mount()
    write_synced(desktop / "file", b"from the desktop")
    desktop.unmount()
    assert (volume.mount() / "file").read_text() == "from the desktop"
