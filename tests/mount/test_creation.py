"""`init` beside another, killed at any point, and on places that are not empty."""

import contextlib
import os
import shutil
import subprocess
import time

import pytest

from support.commands import STREWFS, strewfs
from support.trees import write_synced


def start_init(config, places):
    return subprocess.Popen(
        [STREWFS, "init", config, *places],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def holds_anything(folder):
    with contextlib.suppress(FileNotFoundError):
        return bool(os.listdir(folder))
    return False


def test_of_two_inits_at_once_one_succeeds_and_its_volume_opens(scratch):
    for turn in range(20):
        root = scratch / str(turn)
        root.mkdir()
        configs = [root / "one.yaml", root / "other.yaml"]
        inits = [start_init(config, [root / place for place in "abc"]) for config in configs]
        codes = [init.wait(60) for init in inits]
        assert sorted(codes) == [0, 1]
        strewfs("scrub", configs[codes.index(0)])
        assert not configs[codes.index(1)].exists()


@pytest.mark.parametrize("sign", ["data", "marker", "log", "ballast"])
@pytest.mark.parametrize("place", "ac")
def test_a_killed_init_can_be_run_again(scratch, sign, place):
    config, places = scratch / "volume.yaml", [scratch / name for name in "abc"]
    init = start_init(config, places)
    deadline = time.monotonic() + 60
    while init.poll() is None and time.monotonic() < deadline:
        if holds_anything(scratch / place / sign):
            break
    init.kill()
    init.wait()
    if not config.exists() or not config.read_text():  # writing it is the last step
        strewfs("init", config, *places)
    strewfs("snapshot", "create", config)
    strewfs("scrub", config)


@pytest.mark.parametrize("late", [("log", "run", "lease"), ("marker", "log")])
def test_init_leaves_alone_a_volume_that_has_not_all_arrived(volume, new_volume, late):
    write_synced(volume / "file", b"contents")
    volume.unmount()
    for backend in volume.backends:
        for folder in late:
            shutil.rmtree(volume.directory(backend) / folder, ignore_errors=True)
    before = [volume.objects(backend) for backend in volume.backends]
    other = new_volume(volume.config["backends"])
    assert "already holds a volume" in strewfs("init", other.config_file, expect=1).stderr
    assert [volume.objects(backend) for backend in volume.backends] == before


def test_a_known_volume_whose_backends_are_away_is_not_said_to_need_init(new_volume):
    volume = new_volume(timeout="1s").init()
    volume.take_away(*volume.backends)
    assert "strewfs init" not in volume.refused_mount()
    for backend in volume.backends:
        volume.directory(backend).mkdir()  # as a mount point with nothing mounted on it
    assert "strewfs init" not in volume.refused_mount()


def test_backends_that_do_not_answer_are_not_said_to_need_init(new_volume):
    places = {f"b{i}": f"http://127.0.0.1:1/vault{i}" for i in range(3)}
    assert "strewfs init" not in new_volume(places, timeout="1s").refused_mount()


def test_empty_backends_are_said_to_need_init(new_volume):
    volume = new_volume(timeout="1s")
    for backend in volume.backends:
        volume.directory(backend).mkdir()
    assert "strewfs init" in volume.refused_mount()
