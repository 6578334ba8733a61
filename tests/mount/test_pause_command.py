"""`pause` stops what a mount sends by itself, and neither loses anything nor lets anything hang."""

import errno
import time

import pytest

from support.commands import strewfs, wait_until
from support.trees import MiB, fails_with, noise, write_synced

EITHER_DURABILITY = pytest.mark.parametrize("durability", ["backends", "local"])


@pytest.fixture
def paused(new_volume):
    def make(**settings):
        volume = new_volume(commit_interval="200ms", gc_grace="0s", **settings).init().mount()
        write_synced(volume / "old", noise(MiB, "old"))
        volume.sync()
        strewfs("pause", volume.path)
        return volume

    return make


def stored(volume):
    """All that is on the backends but the lease, which a paused mount keeps."""
    folders = [path for name in volume.backends for path in volume.directory(name).iterdir()]
    return {path for folder in folders if folder.name != "lease" for path in folder.rglob("*")}


def outlast_the_timers():
    """Only time can show that nothing happens. A slow machine sees less, and still passes."""
    time.sleep(1.5)


def assert_on_the_backends(volume, name, content):
    volume.kill()
    volume.cold_remount("--break-lease")
    assert (volume / name).read_bytes() == content


@EITHER_DURABILITY
def test_nothing_is_sent_or_tidied_until_resume(paused, durability):
    volume = paused(durability=durability)
    garbage = volume.objects("b0", "data")
    (volume / "old").unlink()
    volume.sync()
    before = stored(volume)
    (volume / "new").write_bytes(noise(20 * MiB))
    outlast_the_timers()
    assert garbage and set(garbage) <= before == stored(volume)
    assert volume.status()["pending_bytes"] >= 20 * MiB

    strewfs("resume", volume.path)
    wait_until(lambda: volume.status()["pending_bytes"] == 0, "it is uploaded")
    wait_until(lambda: not any(path.exists() for path in garbage), "the garbage is removed")
    assert_on_the_backends(volume, "new", noise(20 * MiB))


def test_status_says_so_until_resume_or_the_next_mount(paused):
    volume = paused()
    status = volume.status()
    assert status["paused"] and status["state"] == "healthy"
    assert "fsync still uploads" in strewfs("pause", volume.path).stdout
    assert volume.status()["paused_since"] == status["paused_since"]
    assert "paused    since" in volume.command("status").stdout
    metrics = volume.command("status", "--prometheus").stdout.splitlines()
    assert [line.split()[1] for line in metrics if line.startswith("strewfs_paused")] == ["1"]
    for _ in range(2):
        strewfs("resume", volume.path)
        assert not volume.status()["paused"]
    strewfs("pause", volume.path)
    volume.remount()
    assert volume.status()["paused_since"] is None


@EITHER_DURABILITY
def test_a_closed_file_outlasts_kill_9_during_a_pause(paused, durability):
    volume = paused(durability=durability)
    (volume / "new").write_bytes(noise(20 * MiB))
    volume.kill()
    volume.mount()
    assert (volume / "new").read_bytes() == noise(20 * MiB)


def test_fsync_still_means_the_backends_unless_durability_is_local(paused):
    volume = paused()
    write_synced(volume / "new", noise(10 * MiB))
    assert volume.status()["paused"] and "uploading during the pause" in volume.log
    assert_on_the_backends(volume, "new", noise(10 * MiB))


def test_a_write_that_finds_memory_full_uploads_and_says_so(paused):
    volume = paused(memory="16MiB")
    (volume / "new").write_bytes(noise(40 * MiB))
    assert volume.status()["paused"] and "uploading during the pause" in volume.log
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(40 * MiB)


def test_under_local_durability_only_a_full_journal_ends_the_writes(paused):
    volume = paused(durability="local", memory="16MiB", journal="64MiB")
    before = stored(volume)
    write_synced(volume / "new", noise(30 * MiB))
    with fails_with(errno.ENOSPC):
        write_synced(volume / "too much", noise(50 * MiB))
    assert stored(volume) == before and "strewfs resume" in volume.log

    strewfs("resume", volume.path)
    write_synced(volume / "too much", noise(50 * MiB))
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(30 * MiB)


@EITHER_DURABILITY
def test_sync_and_unmount_still_mean_on_the_backends(paused, durability):
    volume = paused(durability=durability)
    (volume / "first").write_bytes(noise(10 * MiB, 1))
    assert "paused" in strewfs("sync", volume.path).stderr
    status = volume.status()
    assert status["paused"] and status["pending_bytes"] == 0
    (volume / "second").write_bytes(noise(10 * MiB, 2))
    volume.cold_remount()
    assert (volume / "second").read_bytes() == noise(10 * MiB, 2)


def test_unmount_later_sends_nothing_during_a_pause(paused):
    volume = paused(durability="local")
    before = stored(volume)
    write_synced(volume / "new", noise(10 * MiB))
    strewfs("unmount", "--later", volume.path)
    assert volume.wait_for_exit() == 0 and stored(volume) == before
    volume.mount()
    assert (volume / "new").read_bytes() == noise(10 * MiB)


def test_a_job_that_is_asked_for_runs_during_a_pause(paused):
    volume = paused()
    (volume / "old").unlink()
    volume.command("gc", "--grace", "0s")
    assert volume.stored_bytes("data") == 0 and volume.status()["paused"]


def test_pins_fetch_only_when_told_during_a_pause(paused):
    volume = paused()
    (volume / "kept").mkdir()
    strewfs("pin", volume / "kept")
    (volume / "old").rename(volume / "kept/old")
    wait_until(lambda: volume.status()["pinned_missing_bytes"] == MiB, "the move is noticed")
    outlast_the_timers()
    assert volume.counter("share_gets") == 0
    strewfs("pin", volume / "kept")
    assert volume.status()["pinned_missing_bytes"] == 0
