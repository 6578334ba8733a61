"""Two machines write apart, on copies of the backends that a sync client then joins."""

import os
import random
import shutil
from pathlib import Path

import pytest

from support.commands import strewfs, wait_until
from support.trees import noise, write_synced

MANY = 150  # fsyncs enough for several checkpoints


def names_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


class Pair:
    """Two machines whose backends are copies of each other's, as of the last `sync`."""

    def __init__(self, first, new_volume):
        self.first, self.second = first, new_volume()
        self.folders = [(first.directory(b), self.second.directory(b)) for b in first.backends]
        for one, other in self.folders:
            shutil.copytree(one, other)
        self.synced = [names_in(one) for one, _ in self.folders]

    def sync(self, is_late=lambda name: False, deletes=True):
        """Carries new objects and deletions both ways, but for the new ones that are late."""
        for (one, other), synced in zip(self.folders, self.synced, strict=True):
            for source, target in ((one, other), (other, one)):
                there = names_in(source)
                for name in there - synced - names_in(target):
                    if not is_late(str(name)):
                        (target / name).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy(source / name, target / name)
                for name in synced - there if deletes else ():
                    (target / name).unlink(missing_ok=True)
            if deletes:
                synced.clear()
            synced |= names_in(one) & names_in(other)


@pytest.fixture
def pair(volume, new_volume):
    (volume / "folder").mkdir()
    for name in ("untouched", "shared", "folder/inner"):
        write_synced(volume / name, noise(5000, name))
    volume.unmount()
    return Pair(volume, new_volume)


def write_many(volume):
    for number in range(MANY):
        write_synced(volume / f"many{number}", noise(100, number))
        if number % 40 == 39:
            volume.remount()  # an unmount merges and trims what is due


def raise_epoch(volume, mounts=8):
    for _ in range(mounts):
        volume.command("gc")


def append_synced(path, data):
    with open(path, "ab", buffering=0) as file:
        file.write(data)
        os.fsync(file.fileno())


def files_under(root: Path):
    return {str(name): (root / name).read_bytes() for name in names_in(root)}


def snapshots_of(volume):
    """Mounts for long enough to take in another history, and gives each snapshot's files."""
    volume.mount()
    wait_until(lambda: "is the snapshot" in " ".join(volume.status()["problems"]), "it is kept")
    volume.unmount()
    found = {}
    for line in volume.command("snapshot list").stdout.splitlines():
        name = line.split()[-1]
        volume.mount("--snapshot", name)
        found[name] = files_under(volume.path)
        volume.unmount()
    return found


def everything_in(volume):
    """The name and contents of each file in the volume or a snapshot."""
    trees = list(snapshots_of(volume).values())
    volume.command("gc", "--grace", "0s")
    volume.cold_remount("-o", "ro")
    trees.append(files_under(volume.path))
    volume.unmount()
    return {item for tree in trees for item in tree.items()}


@pytest.mark.parametrize("opener", ["first", "second"])
@pytest.mark.parametrize("higher", ["first", "second"])
def test_every_file_is_kept_though_one_side_trimmed_the_others_base(pair, higher, opener):
    write_many(pair.first.mount())
    pair.first.unmount()
    if higher == "second":
        raise_epoch(pair.second)
    write_synced(pair.second.mount() / "one", b"a single commit")
    pair.second.unmount()
    pair.sync()

    volume = getattr(pair, opener)
    assert "two machines wrote at once" in " ".join(volume.status()["problems"])
    found = everything_in(volume)
    assert ("one", b"a single commit") in found
    assert ("untouched", noise(5000, "untouched")) in found
    assert {(f"many{number}", noise(100, number)) for number in range(MANY)} <= found
    volume.command("scrub")


def test_changes_to_what_the_other_side_deleted_are_kept_whole(pair):
    first, second = pair.first.mount(), pair.second.mount()
    shutil.rmtree(first / "folder")
    write_synced(first / "shared", b"replaced")
    write_many(first)
    write_synced(second / "folder/new", b"in a deleted folder")
    for name in ("shared", "folder/inner"):
        append_synced(second / name, b"appended")
    first.unmount()
    second.unmount()
    pair.sync()

    assert everything_in(first) >= {
        ("shared", b"replaced"),
        ("shared", noise(5000, "shared") + b"appended"),
        ("folder/inner", noise(5000, "folder/inner") + b"appended"),
        ("folder/new", b"in a deleted folder"),
    }


def test_an_append_to_a_file_of_many_extents_is_kept_whole(volume, new_volume):
    for number in range(40):
        append_synced(volume / "log", noise(100, number))
    whole = (volume / "log").read_bytes() + b"more"
    volume.unmount()
    pair = Pair(volume, new_volume)
    write_synced(volume.mount() / "log", b"rotated")
    write_many(volume)
    volume.unmount()
    append_synced(pair.second.mount() / "log", b"more")
    pair.second.unmount()
    pair.sync()
    assert everything_in(volume) >= {("log", whole), ("log", b"rotated")}


def test_only_the_first_append_of_a_mount_repeats_the_extents(volume):
    def append_and_measure():
        before = set(volume.objects("b0", "log"))
        append_synced(volume / "log", b"more")
        volume.command("sync")
        return max(path.stat().st_size for path in set(volume.objects("b0", "log")) - before)

    # Extents that do not compress away, in too few commits to swell the next one's header.
    chance = random.Random(0)
    with open(volume / "log", "wb", buffering=0) as file:
        for _ in range(2000):
            file.seek(chance.randrange(1, 60_000), os.SEEK_CUR)
            file.write(noise(chance.randrange(1, 250)))
    volume.remount()
    first = append_and_measure()
    assert append_and_measure() <= first / 2


def test_a_history_is_kept_though_the_other_side_mounted_more_often_than_a_commit_recalls(pair):
    write_synced(pair.second.mount() / "one", b"long ago")
    pair.second.unmount()
    raise_epoch(pair.first, 70)
    pair.sync()
    assert ("one", b"long ago") in everything_in(pair.first)


def test_the_losing_side_keeps_its_snapshots(pair):
    write_synced(pair.second.mount() / "deleted", b"only in a snapshot")
    pair.second.command("snapshot create", "monday")
    (pair.second / "deleted").unlink()
    pair.second.unmount()
    raise_epoch(pair.first)
    pair.sync()
    assert snapshots_of(pair.first)["monday"]["deleted"] == b"only in a snapshot"


KEPT = noise(50_000, "kept")
ARRIVALS = {
    "at once": {},
    "deletions last": {"deletes": False},
    "shares last": {"is_late": lambda name: name.startswith("data/")},
}


@pytest.fixture
def packed(volume, new_volume):
    """A pair whose files `kept` and `dropped` share a stripe."""
    (volume / "kept").write_bytes(KEPT)
    write_synced(volume / "dropped", noise(900_000))
    volume.unmount()
    return Pair(volume, new_volume)


def compact(volume):
    (volume.mount() / "dropped").unlink()
    volume.command("gc", "--grace", "0s")
    volume.unmount()


def join(pair, arrival):
    """Lets the first machine win, and absorb the other history before all has arrived."""
    raise_epoch(pair.first)
    pair.sync(**ARRIVALS[arrival])
    pair.first.command("gc")
    pair.sync()


def conflict_of(volume):
    [line] = volume.command("snapshot list").stdout.splitlines()
    return line.split()[-1]


@pytest.mark.parametrize("arrival", ARRIVALS)
@pytest.mark.parametrize("added", [b"", b"more"])
def test_the_volume_keeps_a_file_that_the_losing_side_compacted(packed, added, arrival):
    compact(packed.second)
    append_synced(packed.first.mount() / "kept", added)
    packed.first.unmount()
    join(packed, arrival)
    assert (packed.first.mount() / "kept").read_bytes() == KEPT + added
    if arrival == "deletions last":
        assert (packed.first / "dropped").read_bytes() == noise(900_000)


@pytest.mark.parametrize("arrival", ARRIVALS)
def test_the_snapshot_keeps_a_file_that_the_winning_side_compacted(packed, arrival):
    append_synced(packed.second.mount() / "kept", b"more")
    packed.second.unmount()
    compact(packed.first)
    raise_epoch(packed.first)
    packed.sync(**ARRIVALS[arrival])
    packed.second.command("gc")
    packed.sync()
    snapshot = packed.second.mount("--snapshot", conflict_of(packed.second))
    assert (snapshot / "kept").read_bytes() == KEPT + b"more"


def test_bytes_that_the_other_side_may_have_written_are_only_offered_as_uncertain(packed):
    with open(packed.second.mount() / "kept", "r+b") as file:
        file.write(b"second")
    packed.second.unmount()
    compact(packed.second)
    append_synced(packed.first.mount() / "kept", b"first")
    packed.first.unmount()
    join(packed, "at once")
    with pytest.raises(OSError, match="Input/output"):
        (packed.first.mount() / "kept").read_bytes()
    packed.first.unmount()
    snapshot = packed.first.mount("--snapshot", conflict_of(packed.first))
    theirs = b"second" + KEPT[6:]
    assert files_under(snapshot.path) == {"kept": theirs, "kept.uncertain": theirs + b"first"}


@pytest.mark.parametrize("first_to_arrive", ["log", "all but the shares"])
@pytest.mark.parametrize("restriper", ["first", "second"])
def test_a_restripe_on_either_side_loses_nothing(packed, restriper, first_to_arrive):
    volume = getattr(packed, restriper)
    volume.config["policies"] = {"default": {"scheme": "shamir", "secrecy": 1, "parity": 1}}
    volume.save_config()
    volume.command("restripe")
    volume.command("gc", "--grace", "0s")
    write_synced(packed.second.mount() / "one", b"one")
    packed.second.unmount()
    raise_epoch(packed.first)
    packed.sync(lambda name: name.startswith("data/"), deletes=first_to_arrive != "log")
    other = packed.second if restriper == "first" else packed.first
    other.command("gc")
    packed.sync()
    assert everything_in(other) >= {("kept", KEPT), ("one", b"one")}
    other.command("scrub")


@pytest.mark.parametrize("busy", [False, True])
def test_two_machines_that_both_absorb_a_fork_settle_on_one_snapshot(pair, busy):
    write_synced(pair.second.mount() / "one", b"one")
    pair.second.unmount()
    write_synced(pair.first.mount() / "other", b"other")
    pair.first.unmount()
    for number in range(4):
        pair.sync()
        pair.second.command("gc")
        raise_epoch(pair.first, 2)
        if busy and number == 0:
            write_synced(pair.first.mount() / "later", b"later")
            pair.first.unmount()
    pair.sync()
    [problem] = pair.first.status()["problems"]
    assert conflict_of(pair.first) in problem
    assert everything_in(pair.first) >= {("one", b"one"), ("other", b"other")}


@pytest.mark.parametrize("late", ["log/", "run/", "data/"])
def test_what_arrives_first_of_another_history_is_not_removed(pair, late):
    write_many(pair.second.mount())
    pair.second.unmount()
    pair.first.mount()
    write_synced(pair.first / "one", b"first")
    for number in range(40):
        write_synced(pair.first / f"other{number}", b"other")
    pair.first.unmount()
    raise_epoch(pair.first)
    pair.sync(lambda name: name.startswith(late))
    strewfs("gc", pair.first.config_file, expect=(0, 1))
    pair.sync()
    assert {(f"many{n}", noise(100, n)) for n in range(MANY)} <= everything_in(pair.first)


def test_a_commit_that_arrives_before_those_under_it_does_not_stop_a_mount(pair):
    for name in ("late", "early"):
        write_synced(pair.first.mount() / name, name.encode())
        pair.first.unmount()
    newest = str(max(names_in(pair.folders[0][0] / "log")))
    for one, other in pair.folders:
        shutil.copy(one / "log" / newest, other / "log")
    reader = pair.second.mount()
    assert (reader / "untouched").read_bytes() == noise(5000, "untouched")
    assert "an older state is shown" in " ".join(reader.status()["problems"])
    pair.sync()
    wait_until((reader / "early").exists, "it catches up")
    assert (reader / "late").read_bytes() == b"late"
