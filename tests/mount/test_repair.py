"""Finding damage and mending it: scrub, repair, and what a mount does by itself."""

import errno
import json
import os
import shutil
import time

import pytest

from support.commands import run, strewfs, wait_until
from support.trees import KiB, MiB, assert_same_tree, fails_with, flip_byte, noise, write_synced

SMALL_STRIPES = {"default": {"stripe_size": "256KiB"}}


def report(volume, verb, *flags, expect=0):
    return json.loads(volume.command(verb, "--json", *flags, expect=expect).stdout)


def contents(volume):
    return {path: path.read_bytes() for name in volume.backends for path in volume.objects(name)}


def shares_of(volume, name):
    """The objects of the file's first stripe, data shares first."""
    shares = volume.explain(name)["stripes"][0]["shares"]
    return [volume.directory(share["backend"]) / share["object"] for share in shares]


def flip(path):
    flip_byte(path, path.stat().st_size // 2)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.fixture
def filled(new_volume, tree):
    """Unmounted, with `tree` in several stripes."""
    volume = new_volume(policies=SMALL_STRIPES).init().mount()
    run("cp", "-a", tree, volume / "tree")
    volume.unmount()
    return volume


@pytest.mark.parametrize("harm", [flip, cut, os.unlink])
@pytest.mark.parametrize(
    "folders", [["data"], ["log"], ["marker"], ["data", "log", "run", "marker"]], ids="+".join
)
def test_damage_on_one_backend_is_found_and_mended(filled, tree, harm, folders):
    filled.command("scrub")
    victims = [path for folder in folders for path in filled.objects("b1", folder)]
    if len(folders) > 1:
        victims.remove(filled.objects("b1", "data")[0])  # by which it is known without its marker
    for path in victims:
        harm(path)

    found = report(filled, "scrub", expect=3)
    assert not found["unreadable_files"]
    assert all(problem.startswith("b1") for problem in found["problems"])
    filled.command("repair")
    filled.command("scrub")
    assert filled.status()["state"] == "healthy"

    filled.take_away("b0")
    filled.cold_remount()
    assert_same_tree(filled / "tree", tree)


@pytest.mark.parametrize("scheme", ["rs", "ssms", "aont-rs", "caont-rs", "shamir", "secure-raid"])
def test_a_mounted_volume_is_repaired_under_new_names(new_volume, scheme):
    volume = new_volume(4, policies={"default": {"scheme": scheme}}).init().mount()
    write_synced(volume / "file", noise(MiB))
    damaged = shares_of(volume, "file")[0]
    flip(damaged)
    before = damaged.read_bytes()

    assert report(volume, "scrub", expect=3)["damaged_files"] == ["/file"]
    assert volume.status()["damaged_stripes"] == 1
    assert report(volume, "repair")["repaired"]["shares"] == 1
    assert volume.status()["state"] == "healthy"
    assert damaged.read_bytes() == before
    volume.command("gc", "--grace", "0s")
    assert not damaged.exists()

    shares_of(volume, "file")[1].unlink()
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)


def test_damage_beyond_parity_names_the_files_and_spares_the_rest(volume):
    for number in range(8):
        (volume / f"{number}").write_bytes(noise(32 * KiB, number))  # a row each
    volume.sync()
    volume.command("snapshot create", "before")
    for path in shares_of(volume, "0")[:2]:
        flip_byte(path, 100)
    volume.unmount()

    assert report(volume, "scrub", expect=4)["unreadable_files"] == ["/0", "before:/0"]
    assert "/0" in volume.command("scrub", expect=4).stdout
    assert volume.status()["state"] == "unavailable"
    assert report(volume, "repair", expect=4)["repaired"]["salvaged_bytes"] == 7 * 32 * KiB

    with volume.without("b2"):
        volume.cold_remount()
        assert all((volume / f"{n}").read_bytes() == noise(32 * KiB, n) for n in range(1, 8))
        with fails_with(errno.EIO):
            (volume / "0").read_bytes()
        (volume / "0").unlink()
        volume.unmount()
    volume.command("snapshot delete", "before")
    volume.command("repair")
    volume.command("scrub")


def test_scrub_and_a_dry_run_change_nothing(filled):
    flip(filled.objects("b0", "data")[0])
    before = contents(filled)
    filled.command("scrub", expect=3)
    filled.command("repair", "--dry-run", expect=3)
    assert contents(filled) == before


def test_a_dry_run_prints_the_repairs_that_the_real_run_makes(filled):
    for share in filled.objects("b0", "data")[:2]:
        flip(share)
    assert "to rebuild  2 shares" in filled.command("repair", "--dry-run", expect=3).stdout
    dry_run = report(filled, "repair", "--dry-run", expect=3)
    assert not any(dry_run["repaired"].values())
    assert report(filled, "repair")["repaired"] == dry_run["planned"]


def test_a_quick_scrub_finds_what_is_missing_or_cut_but_not_what_is_altered(filled):
    first, second, third = filled.objects("b2", "data")[:3]
    flip(first)
    filled.command("scrub", "--quick")
    cut(second)
    third.unlink()
    assert report(filled, "scrub", "--quick", expect=3)["bad_shares"] == {"b2": 2}


def test_a_sample_checks_that_share_of_the_stripes(filled):
    stripes = report(filled, "scrub")["stripes"]
    assert stripes > 4
    assert abs(report(filled, "scrub", "--sample", "50%")["stripes"] - stripes / 2) <= 0.5
    assert report(filled, "scrub", "--sample", "0.001")["stripes"] == 1
    for bad in ("0", "101", "half", "nan"):
        assert "percentage" in filled.command("scrub", "--sample", bad, expect=2).stderr


def test_an_absent_or_empty_backend_is_not_taken_for_damage(filled):
    filled.take_away("b0")
    found = report(filled, "repair", expect=3)
    assert found["unreachable_stripes"] == found["stripes"] and not found["bad_shares"]
    assert not filled.directory("b0").exists()

    filled.directory("b0").mkdir()  # as the mount point of a disk that is not mounted
    filled.command("repair", expect=3)
    assert not filled.objects("b0")

    filled.take_away("b1")
    filled.command("scrub", expect=4)


def test_scrub_says_when_a_new_machine_could_not_mount(volume):
    write_synced(volume / "file", b"content")
    write_synced(volume / "later", b"content")
    volume.sync()
    for name in volume.backends:
        flip(volume.objects(name, "log")[-2])
    assert "could not mount" in volume.command("scrub", expect=4).stdout


def test_a_snapshots_damaged_tree_is_stored_anew(filled, tree):
    filled.command("snapshot create", "kept")
    for path in filled.objects("b0", "run"):
        flip(path)
    filled.command("scrub", expect=3)
    filled.command("repair")
    filled.command("scrub")
    filled.cold_remount("--snapshot", "kept")
    assert_same_tree(filled / "tree", tree)


def test_damage_met_by_a_read_is_mended_in_the_background(volume):
    write_synced(volume / "file", noise(MiB))
    damaged = shares_of(volume, "file")[0]
    volume.remount()
    flip(damaged)
    assert (volume / "file").read_bytes() == noise(MiB)
    wait_until(lambda: damaged not in shares_of(volume, "file"), "the share is rebuilt")
    volume.command("scrub")


@pytest.mark.parametrize("by", ["mount", "repair"])
def test_narrow_stripes_are_made_regular_after_a_remount(new_volume, by):
    volume = new_volume().init()
    with volume.without("b0"):
        write_synced(volume.mount() / "file", noise(MiB))
        volume.unmount()
    volume.forget_state()
    status = volume.status()
    assert (status["state"], status["irregular_stripes"]) == ("degraded", 1)

    if by == "repair":
        volume.command("repair")
    volume.mount()
    wait_until(lambda: volume.status()["state"] == "healthy", "the stripe is regular")
    assert len(shares_of(volume, "file")) == 3
    volume.unmount()
    shutil.rmtree(volume.directory("b1"))
    assert (volume.mount() / "file").read_bytes() == noise(MiB)


def test_a_rewritten_stripe_is_not_cleared_away_with_discarded_ones(new_volume):
    volume = new_volume(timeout="1s").init()
    with volume.without("b0"):
        write_synced(volume.mount() / "file", noise(MiB))
    wait_until(lambda: len(shares_of(volume, "file")) == 3, "the stripe is regular")
    time.sleep(2.5)  # they go a timeout later
    volume.command("scrub")


def test_status_speaks_prometheus(new_volume):
    volume = new_volume().init().mount()
    write_synced(volume / "file", noise(1000))
    volume.take_away("b2")
    text = strewfs("status", volume.path, "--prometheus", expect=3).stdout
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    label = f'volume="{volume.status()["volume"]}"'
    assert samples[f"strewfs_live_bytes{{{label}}}"] == "1000"
    assert samples[f'strewfs_state{{{label},state="degraded"}}'] == "1"
    assert samples[f'strewfs_backend_up{{{label},backend="b1"}}'] == "1"
    assert samples[f'strewfs_backend_up{{{label},backend="b2"}}'] == "0"
