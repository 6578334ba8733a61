"""Dedup and compression: a repeated backup costs little, and what is shared stays whole."""

import random
from pathlib import Path

import pytest

from support.commands import run
from support.trees import KiB, MiB, assert_same_tree, digest, noise

POLICIES = {
    "caont-rs": {"scheme": "caont-rs"},
    "aes": {"dedup": True},
    "aes-zstd": {"dedup": True, "compression": "zstd"},
}


@pytest.fixture(params=POLICIES)
def backups(request, new_volume):
    return new_volume(policies={"default": POLICIES[request.param]}).init().mount()


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """A real tar, and a copy with bytes inserted at the start and in the middle."""
    folder = tmp_path_factory.mktemp("archives")
    run("tar", "-cf", folder / "first", "-C", "/usr", "include")
    whole = (folder / "first").read_bytes()
    middle = len(whole) // 2
    (folder / "second").write_bytes(b"start" + whole[:middle] + b"middle" + whole[middle:])
    return folder


def copy_in(volume, source, block_size):
    """Gives how much more the backends hold then."""
    before = volume.stored_bytes()
    run("dd", f"if={source}", f"of={volume / source.name}", f"bs={block_size}")
    volume.sync()
    return volume.stored_bytes() - before


def test_a_shifted_copy_adds_little_also_after_a_cold_mount(backups, archives):
    first = copy_in(backups, archives / "first", "1M")
    backups.cold_remount()
    assert copy_in(backups, archives / "second", 100_001) < first * 0.05
    backups.unmount()
    backups.forget_state()
    with backups.without(backups.backends[0]):
        backups.mount()
        for name in "first", "second":
            assert digest(backups / name) == digest(archives / name)
        backups.unmount()


@pytest.mark.parametrize("deleted", ["first", "second"])
def test_deleting_either_copy_leaves_the_other_whole(backups, archives, deleted):
    kept = "second" if deleted == "first" else "first"
    for name in "first", "second":
        copy_in(backups, archives / name, "1M")
    (backups / deleted).unlink()
    backups.command("gc", "--grace", "0s")
    backups.cold_remount()
    assert digest(backups / kept) == digest(archives / kept)
    (backups / kept).unlink()
    backups.command("gc", "--grace", "0s")
    assert backups.stored_bytes("data") == 0


def test_compaction_keeps_shared_chunks_shared_and_findable(backups):
    contents = [noise(64 * KiB, seed) for seed in range(200)]
    for number, content in enumerate(contents):
        for copy in "abc":
            (backups / f"{number}{copy}").write_bytes(content)
    backups.sync()
    whole = backups.stored_bytes("data")
    for number in range(200):
        for copy in "abc" if number % 10 else "":
            (backups / f"{number}{copy}").unlink()
    backups.command("gc", "--grace", "0s")
    backups.cold_remount()
    compacted = backups.stored_bytes("data")
    assert compacted < whole * 0.12
    for number in range(0, 200, 10):
        (backups / f"{number}d").write_bytes(contents[number])
        assert {(backups / f"{number}{copy}").read_bytes() for copy in "abcd"} == {contents[number]}
    backups.sync()
    assert backups.stored_bytes("data") == compacted


def test_random_writes_leave_the_other_copy_alone(backups):
    original = bytes(byte & 15 for byte in noise(3 * MiB))
    for name in "kept", "changed":
        (backups / name).write_bytes(original)
    backups.sync()
    expected, chance = bytearray(original), random.Random(1)
    with (backups / "changed").open("r+b", buffering=0) as file:
        for seed in range(300):
            patch, offset = noise(chance.randrange(1, 20_000), seed), chance.randrange(3 * MiB)
            file.seek(offset)
            file.write(patch)
            expected[offset : offset + len(patch)] = patch
    backups.cold_remount()
    assert (backups / "changed").read_bytes() == expected
    assert (backups / "kept").read_bytes() == original


def test_compression_shrinks_a_real_tree(new_volume):
    volume = new_volume(policies={"default": {"compression": "zstd"}}).init().mount()
    run("cp", "-a", "/usr/include/linux", volume / "tree")
    volume.cold_remount()
    assert_same_tree(volume / "tree", Path("/usr/include/linux"))
    assert volume.stored_bytes("data") < 1.5 * volume.status()["live_bytes"] / 2


def test_a_config_without_the_dedup_secret_reads_everything(new_volume):
    policy = {"scheme": "caont-rs", "dedup_secret": "shared by the group"}
    volume = new_volume(policies={"default": policy}).init().mount()
    (volume / "file").write_bytes(noise(MiB))
    del volume.config["policies"]
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)
