"""Lack of space never stops a deletion, or the commit that frees it."""

import errno
import os
import shutil

import pytest

from support.commands import wait_until
from support.full_volume import assert_freeing_makes_room, assert_holds, fill
from support.mounts import mount_tmpfs, resize_tmpfs, umount
from support.needs import need_root
from support.trees import MiB, fails_with, noise, write_synced


def empty(path):
    os.truncate(path, 0)


@pytest.mark.parametrize("free", [os.unlink, empty])
def test_gc_frees_what_was_deleted_behind_data_that_does_not_fit(limited, free):
    volume = limited()
    write_synced(volume / "large", noise(16 * MiB))
    assert_freeing_makes_room(volume, free, "large")


def test_deleting_a_snapshot_frees_space_behind_data_that_does_not_fit(limited):
    volume = limited()
    write_synced(volume / "large", noise(16 * MiB))
    volume.command("snapshot create", "old")
    (volume / "large").unlink()
    accepted = fill(volume)

    volume.command("snapshot delete", "old")
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert_holds(volume, accepted)


def test_a_journal_that_does_not_fit_goes_out_after_a_deletion(limited):
    volume = limited()
    write_synced(volume / "large", noise(16 * MiB))
    accepted = fill(volume)
    umount(volume.path)
    assert volume.wait_for_exit() == 1

    (volume.mount() / "large").unlink()
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert_holds(volume, accepted)
    assert volume.status()["state"] == "healthy"


def test_a_crash_after_an_early_deletion_keeps_what_was_written_before_it(limited):
    volume = limited()
    write_synced(volume / "large", noise(16 * MiB))
    accepted = fill(volume)
    (volume / "large").unlink()
    assert "still waiting" in volume.command("gc").stdout
    volume.kill()

    volume.mount()
    assert not (volume / "large").exists()
    assert_holds(volume, accepted)
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert_holds(volume, accepted)


def test_a_replaced_file_stays_on_the_backends_until_its_successor_is_there(limited):
    volume = limited(commit_interval="1h")
    write_synced(volume / "doc", noise(16 * MiB))
    (volume / "doc.new").write_bytes(noise(7_900_000, 1))  # less than a stripe, so all is taken
    (volume / "doc.new").rename(volume / "doc")
    assert "still waiting" in volume.command("gc", "--grace", "0s").stdout
    volume.kill()

    volume.cold_remount()
    assert (volume / "doc").read_bytes() == noise(16 * MiB)


def test_a_rename_over_a_file_is_not_split_by_early_deletions(limited):
    volume = limited(commit_interval="1h")
    write_synced(volume / "doc", noise(8 * MiB))
    write_synced(volume / "doc.new", noise(8 * MiB, 1))
    fill(volume)
    (volume / "doc.new").rename(volume / "doc")
    volume.command("gc")
    volume.kill()

    volume.cold_remount()
    assert (volume / "doc").read_bytes() == noise(8 * MiB)


def test_a_journal_from_a_backup_is_not_laid_over_later_commits(limited, scratch):
    volume = limited()
    write_synced(volume / "large", noise(16 * MiB))
    write_synced(volume / "doc", b"v1")
    fill(volume)
    (volume / "doc").chmod(0o600)
    (volume / "large").unlink()
    volume.command("gc")
    shutil.copytree(volume.state_dir / "journal", scratch / "backup")
    (volume / "small0").unlink()
    volume.command("gc", "--grace", "0s")
    write_synced(volume / "doc", b"version two")
    volume.unmount()

    shutil.copytree(scratch / "backup", volume.state_dir / "journal", dirs_exist_ok=True)
    assert (volume.mount() / "doc").read_bytes() == b"version two"
    assert not (volume / "small0").exists()


def test_early_deletions_wait_for_room_on_the_local_disk_and_say_so(limited, scratch):
    need_root()
    disk = mount_tmpfs(scratch / "disk", 128 * 1024)
    volume = limited(state_dir=str(disk / "state"))
    write_synced(volume / "large", noise(16 * MiB))
    accepted = fill(volume)
    (volume / "large").unlink()
    assert f"{disk}/state/journal" in volume.command("gc", "--grace", "0s").stdout

    resize_tmpfs(disk, 64 * MiB)
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert_holds(volume, accepted)


def test_garbage_frees_itself_once_the_grace_has_passed(limited):
    volume = limited(gc_grace="3s")
    with fails_with(errno.ENOSPC):
        for version in range(40):
            write_synced(volume / "doc", noise(5 * MiB, version))

    wait_until(lambda: volume.status()["pending_bytes"] == 0, "the data has gone out", 40)
    write_synced(volume / "doc", noise(5 * MiB, "last"))
    volume.cold_remount()
    assert (volume / "doc").read_bytes() == noise(5 * MiB, "last")


def test_more_files_than_one_commit_holds_can_be_deleted_from_a_full_volume(limited):
    volume = limited(memory="16MiB")
    names = [noise(24, number).hex() for number in range(12_000)]
    for name in names:
        (volume / name).write_bytes(noise(1000, name))
    volume.sync()
    accepted = fill(volume)

    for name in names:
        (volume / name).unlink()
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert_holds(volume, accepted)
    assert not set(names) & set(os.listdir(volume.path))


def test_gc_frees_parts_of_stripes_behind_data_that_does_not_fit(limited):
    volume = limited()
    for number in range(64):
        (volume / f"part{number}").write_bytes(noise(256 * 1024, number))
    volume.sync()
    accepted = fill(volume)

    for number in range(64):
        if number % 32:
            (volume / f"part{number}").unlink()
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert_holds(volume, accepted | {f"part{n}": noise(256 * 1024, n) for n in (0, 32)})
