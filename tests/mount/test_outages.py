"""Backends that go, come back and fill up, and unmounting with data pending."""

import errno
import os
import signal

import pytest

from support.commands import strewfs, wait_until
from support.mounts import is_mounted, mount_tmpfs, resize_tmpfs, umount
from support.needs import need_root
from support.trees import MiB, fails_with, files_containing, noise, opened, write_synced


def wait_for_state(volume, state):
    wait_until(lambda: volume.status()["state"] == state, f"the volume is {state}", 60)


def test_reads_and_writes_go_on_when_a_backend_goes_while_mounted(volume):
    write_synced(volume / "old", noise(10 * MiB))
    volume.remount()
    volume.take_away("b0")

    assert (volume / "old").read_bytes() == noise(10 * MiB)
    write_synced(volume / "new", noise(MiB, 1))
    wait_for_state(volume, "degraded")
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(MiB, 1)


def test_writes_go_to_a_spare_backend_first(new_volume):
    volume = new_volume(4, policies={"default": {"data": 2, "parity": 1}}).init()
    volume.take_away("b0")
    volume.mount()
    for number in range(4):
        write_synced(volume / f"{number}", noise(MiB, number))
        assert volume.explain(f"{number}")["survives"] == 1
    assert volume.stored_bytes("data") < 1.6 * 4 * MiB


def test_without_a_spare_stripes_narrow_and_keep_their_parity(new_volume):
    volume = new_volume().init()
    with volume.without("b0"):
        write_synced(volume.mount() / "file", noise(MiB))
        assert volume.explain("file")["survives"] == 1
        volume.unmount()

    volume.take_away("b1")
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)


def test_parity_is_given_up_before_secrecy_and_restored_on_return(new_volume):
    policy = {"scheme": "secure-raid", "data": 1, "parity": 1, "secrecy": 1, "cipher": "none"}
    volume = new_volume(policies={"default": policy}).init()
    content = b"plain as the day" * 20_000
    with volume.without("b0"):
        write_synced(volume.mount() / "file", content)
        assert volume.explain("file")["survives"] == 0
        assert not any(files_containing(volume.directory(b), b"plain as") for b in ("b1", "b2"))

    wait_until(lambda: volume.explain("file")["survives"] == 1, "the stripe is regular", 60)
    wait_for_state(volume, "healthy")
    volume.unmount()
    volume.take_away("b1")
    volume.cold_remount()
    assert (volume / "file").read_bytes() == content


def test_a_policy_that_cannot_be_stored_refuses_writes_while_others_go_on(new_volume):
    secret = {"scheme": "shamir", "parity": 1, "secrecy": 1, "backends": ["b0", "b1", "b2"]}
    volume = new_volume(
        5,
        policies={"default": {"parity": 2}, "secret": secret},
        directories={"/secret": "secret"},
        timeout="2s",
    ).init()
    volume.take_away("b0", "b1")
    (volume.mount() / "secret").mkdir()

    with fails_with(errno.EIO, errno.EROFS):
        write_synced(volume / "secret/file", noise(MiB))
    write_synced(volume / "file", noise(MiB))
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)


def test_without_a_quorum_it_mounts_read_only_and_says_why(new_volume):
    volume = new_volume(4, policies={"default": {"parity": 2}}).init().mount()
    write_synced(volume / "file", noise(MiB))
    volume.unmount()
    volume.take_away("b0", "b3")
    volume.forget_state()

    assert "read-only" in strewfs("mount", volume.config_file, volume.path).stderr
    assert (volume / "file").read_bytes() == noise(MiB)
    with fails_with(errno.EROFS):
        (volume / "new").touch()
    status = volume.status(volume.path)
    assert status["read_only"] and "quorum" in " ".join(status["problems"])


PENDING = b"accepted but not stored " * 50_000


@pytest.fixture
def cut_off(new_volume):
    """A mount that has accepted the file "pending", and has lost two of its three backends."""
    volume = new_volume(timeout="1s", commit_interval="1h").init().mount()
    write_synced(volume / "stored", noise(MiB))
    (volume / "pending").write_bytes(PENDING)
    volume.take_away("b0", "b1")
    return volume


def assert_nothing_was_lost(volume):
    volume.cold_remount()
    assert (volume / "stored").read_bytes() == noise(MiB)
    assert (volume / "pending").read_bytes() == PENDING


def test_a_failed_upload_reaches_the_user_and_goes_out_on_return(cut_off):
    with opened(cut_off / "pending") as descriptor, fails_with(errno.EIO):
        os.fsync(descriptor)
    status = cut_off.status()
    assert status["state"] == "unavailable" and status["problems"]
    assert status["pending_bytes"] >= len(PENDING)
    assert "b0" in strewfs("sync", cut_off.path, expect=1).stderr
    assert "b0" in strewfs("unmount", cut_off.path, expect=1).stderr
    assert is_mounted(cut_off.path)
    assert (cut_off / "pending").read_bytes() == PENDING

    cut_off.put_back("b0", "b1")
    wait_until(lambda: cut_off.status()["pending_bytes"] == 0, "the data has gone out", 60)
    write_synced(cut_off / "more", b"more")
    assert_nothing_was_lost(cut_off)


def stop(volume, how):
    if how == "umount":
        umount(volume.path)
    else:
        volume.daemon.send_signal(signal.Signals[how])
    code = volume.wait_for_exit()
    assert not is_mounted(volume.path)
    return code


@pytest.mark.parametrize("how", ["umount", "SIGTERM", "SIGINT"])
def test_stopping_with_data_pending_drains_it(cut_off, how):
    cut_off.put_back("b0", "b1")
    assert stop(cut_off, how) == 0
    assert_nothing_was_lost(cut_off)


def test_sigterm_keeps_what_was_written_to_a_file_that_is_still_open(volume):
    descriptor = os.open(volume / "file", os.O_WRONLY | os.O_CREAT)
    try:
        os.write(descriptor, b"written, not closed")
        stop(volume, "SIGTERM")
    finally:
        with fails_with(errno.ENOTCONN, errno.ECONNABORTED, errno.EIO):
            os.fsync(descriptor)
        os.closerange(descriptor, descriptor + 1)  # unlike close, this minds no error
    volume.cold_remount()
    assert (volume / "file").read_text() == "written, not closed"


@pytest.mark.parametrize("how", ["umount", "SIGTERM"])
def test_stopping_while_cut_off_leaves_a_journal_for_the_next_mount(cut_off, how):
    assert stop(cut_off, how) >= 0
    assert not files_containing(cut_off.state_dir, b"accepted but", b"pending")
    cut_off.refused_mount()  # a failed attempt must leave the journal alone

    cut_off.put_back("b0", "b1")
    assert (cut_off.mount() / "pending").read_bytes() == PENDING
    assert_nothing_was_lost(cut_off)


@pytest.fixture
def small(new_volume):
    """A mount on three disks of 16 MiB, which holds the file "old"."""
    need_root()
    volume = new_volume(timeout="2s")
    for name in volume.backends:
        mount_tmpfs(volume.directory(name), 16 * MiB)
    write_synced(volume.init().mount() / "old", noise(MiB))
    return volume


def fill(volume):
    """Gives the numbers of the files that fitted."""
    fitted = []
    with fails_with(errno.ENOSPC):
        for number in range(50):
            write_synced(volume / f"{number}", noise(2 * MiB, number))
            fitted.append(number)
    assert fitted
    return fitted


def test_full_backends_give_enospc_and_the_volume_still_mounts(small):
    fitted = fill(small)
    assert (small / "old").read_bytes() == noise(MiB)
    small.kill()

    small.mount()
    assert (small / "old").read_bytes() == noise(MiB)
    assert all((small / f"{n}").read_bytes() == noise(2 * MiB, n) for n in fitted)


def test_files_can_be_removed_from_a_full_volume(small):
    fill(small)
    for name in set(os.listdir(small.path)) - {"old"}:
        (small / name).unlink()
    small.sync()
    small.cold_remount()
    assert os.listdir(small.path) == ["old"]


def test_writes_resume_when_the_backends_have_room_again(small):
    fill(small)
    for name in small.backends:
        resize_tmpfs(small.directory(name), 64 * MiB)
    wait_for_state(small, "healthy")
    write_synced(small / "new", noise(4 * MiB))
    small.cold_remount()
    assert (small / "new").read_bytes() == noise(4 * MiB)


def test_df_shows_the_room_that_is_left_after_parity(small):
    small.remount()
    space = os.statvfs(small.path)
    assert 20 * MiB < space.f_bavail * space.f_frsize < 32 * MiB
    assert space.f_namemax == 255
