"""A config that names no state directory finds its volume's, wherever the config is."""

import hashlib
import json
import os
import shutil
import signal

import pytest

from support.commands import strewfs, wait_until
from support.trees import MiB, noise, write_synced

QUICK = {"timeout": "1s", "commit_interval": "1h"}


@pytest.fixture
def by_default(new_volume):
    """Like `new_volume`, with the default state directory. Each config has another path."""

    def make(backends=3, **settings):
        volume = new_volume(backends, **QUICK, **settings)
        del volume.config["state_dir"]
        return volume

    return make


@pytest.fixture
def states(scratch):
    return scratch / "xdg-state/strewfs"


def move_config(by_default, volume, **settings):
    volume.config_file.unlink()
    return by_default(volume.config["backends"], **settings)


def leave_unsent(volume, name):
    (volume / name).write_bytes(noise(MiB, name))
    with volume.without(*volume.backends):
        volume.kill(signal.SIGTERM)


def use_release_1_name(volume, states):
    """Its daemon then leaves a directory as release 1 would."""
    digest = hashlib.sha256(bytes(volume.config_file)).hexdigest()
    volume.config["state_dir"] = str(states / f"volume-{digest[:12]}")
    return volume


def copy_backends(volume, suffix):
    copies = {name: f"{volume.directory(name)}{suffix}" for name in volume.backends}
    for name, copy in copies.items():
        shutil.copytree(volume.directory(name), copy)
    return copies


def test_unsent_data_follows_a_moved_config(by_default):
    volume = by_default().init().mount()
    leave_unsent(volume, "unsent")
    moved = move_config(by_default, volume)
    with moved.without(*moved.backends):
        assert moved.status()["pending_bytes"] >= MiB
        assert "strewfs init" not in moved.refused_mount()

    moved.mount().sync()
    assert (moved / "unsent").read_bytes() == noise(MiB, "unsent")
    assert moved.status()["state"] == "healthy"


def test_unsent_data_follows_a_config_that_is_moved_with_its_backends(by_default):
    volume = by_default().init().mount()
    leave_unsent(volume, "unsent")
    volume.config_file.unlink()
    moved = by_default()
    for name in volume.backends:
        volume.directory(name).rename(moved.directory(name))
    assert (moved.mount() / "unsent").read_bytes() == noise(MiB, "unsent")


def test_the_cache_and_the_memory_of_commits_follow_a_moved_config(by_default, states):
    volume = by_default(disk_cache="16MiB").init()
    old = copy_backends(volume, ".old")
    write_synced(volume.mount() / "file", noise(MiB))
    volume.unmount()
    moved = move_config(by_default, volume, disk_cache="16MiB").mount()
    assert (moved / "file").read_bytes() == noise(MiB)
    moved.unmount()
    [state] = states.iterdir()
    assert (state / "cache/strewfs-cache.blocks").exists()
    report = json.loads(strewfs("check-config", moved.config_file, "--json").stdout)
    assert report["state_dir"] == str(state)

    for name, copy in old.items():
        shutil.rmtree(volume.directory(name))
        os.rename(copy, volume.directory(name))
    assert "rolled back" in move_config(by_default, moved).refused_mount()


def test_another_volume_is_refused_until_init_makes_one_and_the_first_keeps_its_data(
    by_default, new_volume
):
    volume = by_default().init().mount()
    leave_unsent(volume, "unsent")
    first = volume.config["backends"]
    volume.config["backends"] = new_volume().init().config["backends"]
    assert "is expected" in volume.refused_mount()

    volume.config["backends"] = new_volume().config["backends"]
    assert os.listdir(volume.init().mount().path) == []
    assert volume.status()["state"] == "healthy"
    assert os.listdir(by_default(first).mount().path) == ["unsent"]


def test_two_configs_of_one_volume_share_its_mount(by_default):
    volume = by_default().init().mount()
    second = by_default(volume.config["backends"])
    assert second.status()["pid"] == volume.daemon.pid
    second.command("gc")
    assert "already being written on this machine" in second.refused_mount()


def test_a_copy_of_the_backends_has_a_state_of_its_own(by_default):
    volume = by_default().init()
    copy = by_default(copy_backends(volume, ".copy"))
    write_synced(volume.mount() / "original", b"original")
    assert os.listdir(copy.mount().path) == []
    assert copy.status(copy.config_file)["pid"] == copy.daemon.pid
    copy.unmount()

    leave_unsent(volume, "unsent")
    assert os.listdir(copy.mount().path) == []
    assert "other places" in " ".join(copy.status()["problems"])
    assert sorted(os.listdir(volume.mount().path)) == ["original", "unsent"]


def test_the_directories_of_release_1_are_taken_over_with_their_journals(by_default, states):
    first = use_release_1_name(by_default(), states).init().mount()
    leave_unsent(first, "first")
    second = use_release_1_name(move_config(by_default, first), states).mount("--break-lease")
    leave_unsent(second, "second")
    moved = move_config(by_default, second)
    assert moved.status()["pending_bytes"] >= 2 * MiB

    moved.mount()
    wait_until(lambda: not list(states.glob("*/spool*")), "both journals are stored", 10)
    assert (moved / "second").read_bytes() == noise(MiB, "second")
    [snapshot] = json.loads(moved.command("snapshot list", "--json").stdout)["snapshots"]
    moved.remount("--snapshot", snapshot["name"])
    assert (moved / "first").read_bytes() == noise(MiB, "first")


def test_a_daemon_in_a_directory_of_release_1_is_found_by_a_moved_config(by_default, states):
    volume = use_release_1_name(by_default(), states).init().mount()
    moved = move_config(by_default, volume)
    assert moved.status()["pid"] == volume.daemon.pid
    assert "already being written on this machine" in moved.refused_mount()


def test_a_state_dir_that_is_given_is_left_to_its_config(by_default, states):
    volume = by_default()
    volume.config["state_dir"] = str(states / "mine")
    leave_unsent(volume.init().mount(), "unsent")
    other = by_default(volume.config["backends"]).mount("--break-lease")
    assert os.listdir(other.path) == [] and (volume.state_dir / "spool").exists()
