"""One volume on several machines: one writes, and the others follow."""

import os
import signal
import socket

import pytest

from support.commands import strewfs, wait_until
from support.trees import MiB, noise, opened, write_synced


def test_a_second_writer_is_told_the_holders_host_name(volume, new_volume):
    second = new_volume(volume.config["backends"])
    assert socket.gethostname() in second.refused_mount()
    assert socket.gethostname() in second.command("snapshot create", expect=1).stderr
    write_synced(volume / "file", b"the first writer goes on")


def test_a_writer_that_was_suspended_and_overtaken_acknowledges_no_fsync(new_volume):
    volume = new_volume(commit_interval="1h", timeout="2s").init().mount()
    write_synced(volume / "before", b"first")
    (volume / "late").write_bytes(noise(MiB))
    volume.daemon.send_signal(signal.SIGSTOP)
    try:
        second = new_volume(volume.config["backends"]).mount("--break-lease")
        write_synced(second / "after", b"second")
        second.unmount()
    finally:
        volume.daemon.send_signal(signal.SIGCONT)

    with opened(volume / "late", os.O_RDONLY) as late:
        for _ in range(2):
            with pytest.raises(OSError):
                os.fsync(late)
    assert "taken the volume over" in " ".join(volume.status()["problems"])
    volume.kill()
    second.cold_remount()
    assert sorted(os.listdir(second.path)) == ["after", "before"]
    assert second.status()["problems"] == []


def test_a_reader_follows_within_ten_seconds_also_past_a_change_of_members(volume, new_volume):
    reader = new_volume(dict(volume.config["backends"])).mount("-o", "ro")
    assert not (reader / "file").exists()
    volume.config["backends"]["b0"] = str(volume.root / "new")
    strewfs("backend", "replace", volume.config_file, "b0")

    write_synced(volume / "file", noise(MiB))
    wait_until((reader / "file").exists, "the reader sees the file", timeout=10)
    assert (reader / "file").read_bytes() == noise(MiB)
    assert "read-only" in reader.command("snapshot create", expect=1).stderr
