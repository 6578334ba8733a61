"""The verbs' output, errors and exit codes."""

import errno
import json
import os
import re
import signal
import socket

import pytest

from support.commands import STREWFS, run, strewfs
from support.mounts import is_mounted, mount_points
from support.needs import need_root
from support.trees import MiB, fails_with, noise, opened, write_synced

VERBS = ["init", "mount", "unmount", "sync", "check-config", "status", "explain"]


def test_help_lists_the_verbs_and_version_gives_a_number():
    assert all(verb in strewfs("--help").stdout for verb in VERBS)
    assert re.search(r"\d+\.\d+", strewfs("--version").stdout)


@pytest.mark.parametrize("verb", VERBS)
def test_a_verb_explains_itself_and_refuses_bad_usage(verb):
    assert verb in strewfs(verb, "--help").stdout
    assert strewfs(verb, expect=2).stderr
    assert "--no-such-flag" in strewfs(verb, "x", "y", "--no-such-flag", expect=2).stderr


def test_an_unknown_or_missing_verb_is_bad_usage():
    assert "frobnicate" in strewfs("frobnicate", expect=2).stderr
    strewfs(expect=2)


def test_init_writes_a_config_for_the_backends_it_is_given(new_volume, scratch):
    volume = new_volume()
    told = strewfs("init", "vault.yaml", "a", "deep/b", "c c", cwd=scratch).stdout
    assert "surviv" in told.lower() and "1.5" in told

    strewfs("mount", scratch / "vault.yaml", volume.path, cwd="/")
    write_synced(volume / "file", noise(MiB))
    assert volume.status(volume.path)["volume"] in told
    strewfs("unmount", volume.path)
    assert all(list((scratch / name / "data").iterdir()) for name in ["a", "deep/b", "c c"])


def test_init_never_overwrites_a_volume_or_a_config(volume, scratch):
    (volume / "file").write_text("content")
    volume.unmount()
    config = volume.config_file.read_text()

    strewfs("init", volume.config_file, *(scratch / name for name in "xyz"), expect=(1, 2))
    assert (volume.root / "volume.yaml").read_text() == config
    assert "already" in strewfs("init", volume.config_file, expect=1).stderr
    volume.forget_state()
    with volume.without("b0", "b1"):
        assert "b2" in strewfs("init", volume.config_file, expect=1).stderr
        assert not volume.objects("b0")
        for name in "b0", "b1":
            run("rm", "-rf", volume.directory(name))
    assert (volume.mount() / "file").read_text() == "content"


def test_mount_never_initialises(new_volume):
    volume = new_volume()
    for name in volume.backends:
        volume.directory(name).mkdir()
    assert "init" in volume.refused_mount()
    assert not any(os.listdir(volume.directory(name)) for name in volume.backends)


def test_a_background_mount_is_usable_on_return_and_gone_after_unmount(new_volume):
    volume = new_volume().init()
    for number in range(3):
        strewfs("mount", volume.config_file, volume.path)
        assert is_mounted(volume.path)
        assert len(os.listdir(volume.path)) == number
        (volume / f"{number}").write_text("not synced")
        strewfs("unmount", volume.path)
        assert not is_mounted(volume.path)
        volume.forget_state()


def test_relative_paths_and_trailing_slashes_work(new_volume):
    volume = new_volume().init()
    strewfs("mount", "volume.yaml", "mnt/", cwd=volume.root)
    (volume / "file").write_text("content")
    strewfs("sync", ".", cwd=volume.path)
    assert "aes" in strewfs("explain", "file", cwd=volume.path).stdout
    strewfs("unmount", "./mnt/", cwd=volume.root)
    assert not is_mounted(volume.path)


def test_it_mounts_as_fstab_calls_it(new_volume):
    volume = new_volume().init()
    options = "rw,relatime,nofail,_netdev,noexec"
    run(STREWFS, volume.config_file, volume.path, "-o", options, env={})
    assert is_mounted(volume.path)
    assert os.statvfs(volume.path).f_flag & os.ST_NOEXEC
    strewfs("unmount", volume.path)


def test_it_tells_systemd_when_it_is_ready_and_drains_when_stopped(new_volume, monkeypatch):
    volume = new_volume(commit_interval="1h").init()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0strewfs-test-{os.getpid()}")
        manager.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@strewfs-test-{os.getpid()}")
        volume.mount()
        assert manager.recv(100) == b"READY=1"
    (volume / "file").write_text("not synced")
    assert volume.kill(signal.SIGTERM) == 0
    volume.cold_remount()
    assert (volume / "file").read_text() == "not synced"


def test_a_bad_mount_point_or_option_is_named(new_volume):
    volume = new_volume().init()
    for place in volume.root / "missing", volume.root / "log", volume.directory("b0"), volume.root:
        reason = strewfs("mount", volume.config_file, place, expect=(1, 2)).stderr
        assert str(place) in reason and not is_mounted(place)
    assert "nonsense" in volume.refused_mount("-o", "nonsense", expect=(1, 2))
    volume.cold_remount()  # none of these has left a lease behind


def test_mounting_twice_is_refused_and_harmless(volume):
    assert strewfs("mount", volume.config_file, volume.path, expect=(1, 2)).stderr
    assert mount_points().count(volume.path) == 1
    write_synced(volume / "file", b"still works")


@pytest.mark.parametrize("verb", ["unmount", "sync", "explain", "status"])
def test_a_directory_that_is_no_mount_is_named(verb, scratch):
    assert str(scratch) in strewfs(verb, scratch, expect=(1, 2)).stderr


def test_unmount_refuses_while_a_file_is_open(volume):
    with opened(volume / "file") as descriptor:
        assert re.search("busy|in use", strewfs("unmount", volume.path, expect=1).stderr)
        os.write(descriptor, b"still works")
    volume.cold_remount()
    assert (volume / "file").read_text() == "still works"


def test_unmount_says_when_a_bind_mount_keeps_the_daemon(volume):
    need_root()
    elsewhere = volume.root / "elsewhere"
    elsewhere.mkdir()
    run("mount", "--bind", volume.path, elsewhere)
    assert "bind mount" in strewfs("unmount", volume.path, expect=1).stderr
    assert not is_mounted(volume.path)
    (elsewhere / "file").write_text("still works")
    strewfs("unmount", elsewhere)
    assert volume.wait_for_exit() == 0
    assert (volume.mount() / "file").read_text() == "still works"


def test_unmount_clears_a_dead_mount(volume):
    volume.kill()
    strewfs("unmount", volume.path, expect=(0, 1))
    assert not is_mounted(volume.path)


@pytest.mark.parametrize("verb", ["check-config", "init", "status"])
def test_a_bad_config_is_refused_with_file_line_and_cause(verb, scratch):
    config = scratch / "vault.yaml"
    assert "vault.yaml" in strewfs(verb, config, expect=(1, 2)).stderr
    config.write_text("backends: {a: a, b: b, c: c}\npolicies:\n  default: {parrity: 1}\n")
    reason = strewfs(verb, config, expect=2).stderr
    assert "vault.yaml:3" in reason and "parrity" in reason
    assert os.listdir(scratch) == ["vault.yaml"]


def test_check_config_describes_each_directory_and_touches_no_backend(new_volume):
    volume = new_volume(
        policies={"default": {"scheme": "aes"}, "open": {"scheme": "rs"}},
        directories={"/public": "open"},
    )
    result = strewfs("check-config", volume.config_file)
    assert "/public" in result.stdout and "1.5" in result.stdout
    assert "not secret" in result.stdout + result.stderr
    assert json.loads(strewfs("check-config", volume.config_file, "--json").stdout)
    assert not volume.directory("b0").exists() and not volume.state_dir.exists()


def test_status_counts_what_is_stored(volume):
    write_synced(volume / "kept", noise(2 * MiB))
    status = volume.status()
    assert (status["state"], status["mounted"], status["read_only"]) == ("healthy", True, False)
    assert (status["pid"], status["problems"]) == (volume.daemon.pid, [])
    assert (status["live_bytes"], status["pending_bytes"]) == (2 * MiB, 0)
    assert [entry["name"] for entry in status["backends"]] == volume.backends
    for entry in status["backends"]:
        assert (entry["state"], entry["errors"]) == ("online", 0)
        assert entry["puts"] > 0 and entry["bytes_written"] > MiB
    assert volume.status(volume.config_file)["pid"] == volume.daemon.pid


def test_status_of_an_unmounted_volume_gives_its_health_in_the_exit_code(new_volume):
    volume = new_volume().init()
    assert "healthy" in volume.command("status").stdout
    assert volume.status()["mounted"] is False
    volume.take_away("b0")
    assert "degraded" in volume.command("status", expect=3).stdout
    volume.take_away("b1")
    assert json.loads(volume.command("status", "--json", expect=4).stdout)["state"] == "unavailable"


def test_a_read_only_mount_refuses_changes_and_writes_nothing(volume):
    (volume / "file").write_text("content")
    volume.remount("-o", "ro")
    assert (volume / "file").read_text() == "content"
    with fails_with(errno.EROFS):
        (volume / "file").unlink()
    assert volume.status()["read_only"]
    assert volume.counter("puts") == volume.counter("removes") == 0


def test_control_characters_in_a_name_never_reach_the_terminal(volume):
    name = "evil\x1b[2J\udcff"
    write_synced(volume / name, b"content")
    assert "\x1b" not in strewfs("explain", volume / name).stdout
    assert "\x1b" not in strewfs("explain", volume / f"{name}2", expect=(1, 2)).stderr
    assert volume.explain(name)["scheme"] == "aes"
