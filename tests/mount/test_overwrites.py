"""An overwrite leaves the old contents or the new, never a part of either."""

import contextlib
import errno
import os
import shutil
import signal
import sqlite3
import subprocess

import pytest

from support.commands import run, wait_until
from support.mounts import mount_tmpfs
from support.needs import need_root
from support.trees import MiB, fails_with, make_scattered, noise, opened, write_synced

OLD = noise(MiB, "old")
EVERY_BACKEND = ("b0", "b1", "b2")


@pytest.fixture
def mounted(new_volume):
    volume = new_volume(timeout="1s").init().mount()
    write_synced(volume / "doc", OLD)
    return volume


@contextlib.contextmanager
def noticed_outage(volume):
    with volume.without(*EVERY_BACKEND):
        with fails_with(errno.EIO):
            write_synced(volume / "other", b"other")
        yield
    wait_until(lambda: volume.status()["state"] == "healthy", "the backends are back")


def test_cp_in_an_outage_is_refused_before_it_truncates(mounted, scratch):
    (scratch / "new").write_bytes(b"new")
    with noticed_outage(mounted):
        assert "Input/output error" in run("cp", scratch / "new", mounted / "doc", expect=1).stderr
        assert (mounted / "doc").stat().st_size == len(OLD)
    mounted.cold_remount()
    assert (mounted / "doc").read_bytes() == OLD


def test_an_open_that_is_refused_leaves_a_running_program_whole(volume):
    program = shutil.copy(shutil.which("sleep"), volume / "sleep")
    whole = program.read_bytes()
    with subprocess.Popen([program, "60"]) as running:
        try:
            for access in (os.O_RDONLY, os.O_WRONLY, os.O_RDWR):
                with fails_with(errno.ETXTBSY):
                    os.open(program, access | os.O_TRUNC)
                assert program.read_bytes() == whole
        finally:
            running.kill()

    def is_truncated():
        with contextlib.suppress(OSError):
            os.close(os.open(program, os.O_RDONLY | os.O_TRUNC))
        return program.read_bytes() == b""

    wait_until(is_truncated, "the program's release")


def test_old_contents_come_back_if_the_first_write_after_ftruncate_is_refused(mounted):
    before = (mounted / "doc").stat()
    with noticed_outage(mounted), opened(mounted / "doc") as descriptor:
        os.ftruncate(descriptor, 0)
        with fails_with(errno.EIO):
            os.write(descriptor, b"new")
    assert (mounted / "doc").read_bytes() == OLD
    mounted.cold_remount()
    assert (mounted / "doc").read_bytes() == OLD
    assert (mounted / "doc").stat().st_mtime_ns == before.st_mtime_ns
    assert sorted(os.listdir(mounted.path)) == ["doc", "other"]


def test_an_outage_in_the_middle_keeps_both_the_old_contents_and_what_was_accepted(mounted):
    with opened(mounted / "doc", os.O_WRONLY | os.O_TRUNC) as descriptor:
        os.write(descriptor, b"first half")
        mounted.sync()
        mounted.command("gc", "--grace", "0s")
        with noticed_outage(mounted), fails_with(errno.EIO):
            os.write(descriptor, b", second half")
    for _ in range(2):
        assert (mounted / "doc").read_bytes() == OLD
        assert (mounted / "doc.1.strewfs-partial").read_bytes() == b"first half"
        mounted.cold_remount()


def test_a_program_that_outlasts_the_outage_keeps_its_new_contents(mounted):
    with opened(mounted / "doc", os.O_WRONLY | os.O_TRUNC) as descriptor:
        with noticed_outage(mounted), fails_with(errno.EIO):
            os.write(descriptor, b"new")
        os.write(descriptor, b"new")
    mounted.cold_remount()
    assert (mounted / "doc").read_bytes() == b"new"
    assert mounted.status()["live_bytes"] == len(b"new" + b"other")


def test_a_second_try_is_not_undone_when_the_first_is_closed(mounted):
    first = os.open(mounted / "doc", os.O_WRONLY | os.O_TRUNC)
    with noticed_outage(mounted), fails_with(errno.EIO):
        os.write(first, b"new")
    with opened(mounted / "doc", os.O_WRONLY | os.O_TRUNC) as second:
        os.close(first)
        mounted.sync()
        os.write(second, b"new contents")
    mounted.cold_remount()
    assert (mounted / "doc").read_bytes() == b"new contents"


def test_a_second_try_that_fails_as_it_truncates_keeps_the_old_contents(new_volume):
    volume = new_volume(memory="16MiB", timeout="1s").init().mount()
    write_synced(volume / "doc", OLD)
    make_scattered(volume / "source", 24_000)
    with opened(volume / "doc", os.O_WRONLY | os.O_TRUNC) as first:
        with opened(volume / "source") as source:
            while os.copy_file_range(source, first, MiB):
                pass
        os.write(first, b"end")
        with volume.without(*EVERY_BACKEND):
            with fails_with(errno.EIO):
                os.fsync(first)
            with opened(volume / "doc") as second, fails_with(errno.EIO):
                os.ftruncate(second, 0)
    wait_until(lambda: volume.status()["state"] == "healthy", "the backends are back")
    volume.cold_remount()
    assert (volume / "doc").read_bytes() == OLD


def test_a_sync_that_fails_halfway_keeps_the_old_contents(mounted, scratch):
    (scratch / "new").write_bytes(noise(MiB))
    with mounted.without(*EVERY_BACKEND):
        run("dd", f"if={scratch}/new", f"of={mounted.path}/doc", "bs=64k", "oflag=dsync", expect=1)
    wait_until(lambda: mounted.status()["state"] == "healthy", "the backends are back")
    mounted.cold_remount()
    assert (mounted / "doc").read_bytes() == OLD


def test_a_signal_to_the_daemon_halfway_keeps_the_old_contents(mounted):
    descriptor = os.open(mounted / "doc", os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, b"first half")
        assert mounted.kill(signal.SIGTERM) == 0
    finally:
        os.closerange(descriptor, descriptor + 1)  # unlike close, this minds no error
    assert (mounted.mount() / "doc").read_bytes() == OLD
    assert (mounted / "doc.1.strewfs-partial").read_bytes() == b"first half"


def test_a_copy_that_fills_the_backends_spares_the_old_file(new_volume, scratch):
    need_root()
    volume = new_volume(timeout="2s")
    for name in volume.backends:
        mount_tmpfs(volume.directory(name), 16 * MiB)
    write_synced(volume.init().mount() / "doc", OLD)
    (scratch / "new").write_bytes(noise(48 * MiB))

    assert "No space" in run("cp", scratch / "new", volume / "doc", expect=1).stderr
    assert (volume / "doc").read_bytes() == OLD
    (volume / "doc.1.strewfs-partial").unlink()
    volume.cold_remount()
    assert (volume / "doc").read_bytes() == OLD


def test_a_database_journal_that_was_emptied_does_not_come_back(mounted):
    with contextlib.closing(sqlite3.connect(mounted / "db", isolation_level=None)) as database:
        database.executescript(
            "PRAGMA journal_mode = TRUNCATE; PRAGMA locking_mode = EXCLUSIVE;"
            "PRAGMA synchronous = OFF; CREATE TABLE t (x); INSERT INTO t VALUES (1);"
        )
        with noticed_outage(mounted), pytest.raises(sqlite3.OperationalError):
            database.execute("INSERT INTO t VALUES (2)")
    with contextlib.closing(sqlite3.connect(mounted / "db")) as database:
        assert database.execute("SELECT x FROM t").fetchall() == [(1,)]


def test_one_call_shares_no_more_than_a_count_of_32_bits_can_tell(volume):
    size = 5 << 30
    with opened(volume / "image") as source, opened(volume / "copy") as target:
        os.pwrite(source, b"end", size - 3)
        counts = list(iter(lambda: os.copy_file_range(source, target, 2**62), 0))
        assert max(counts) <= 1 << 30 and sum(counts) == size
        assert os.pread(target, 10, size - 3) == b"end"
