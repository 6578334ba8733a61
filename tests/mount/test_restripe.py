"""Bringing stored data under a new policy."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.trees import KiB, MiB, noise, opened, write_synced

SECRET = {"scheme": "secure-raid", "data": 1, "parity": 1, "secrecy": 1}


def restripe(volume, *flags):
    assert volume.config_file.exists()  # written out, for a daemon to read again
    return json.loads(volume.command("restripe", "--json", *flags).stdout)


def schemes(volume, name):
    return {stripe["scheme"] for stripe in volume.explain(name)["stripes"]}


def shares(volume):
    return {path for name in volume.backends for path in volume.objects(name, "data")}


@pytest.fixture
def mixed(new_volume):
    """A mount whose stripes hold files of two directories; the config now protects one."""
    volume = new_volume(policies={"default": {"stripe_size": "1MiB"}}).init().mount()
    (volume / "secret").mkdir()
    (volume / "public").write_bytes(noise(100 * KiB))
    write_synced(volume / "secret/file", noise(8 * MiB))
    volume.config["policies"]["secret"] = SECRET
    volume.config["directories"] = {"/secret": "secret"}
    return volume


def test_a_directory_changes_its_scheme_while_it_is_written_to(mixed):
    old = shares(mixed)
    content = bytearray(noise(8 * MiB))
    chance = random.Random(0)
    with opened(mixed / "secret/file") as descriptor, ThreadPoolExecutor() as pool:
        job = pool.submit(restripe, mixed)
        for number in range(20_000):
            offset = chance.randrange(len(content) - 300)
            content[offset : offset + 300] = noise(300, number)
            os.pwrite(descriptor, noise(300, number), offset)
            if job.done():
                break
        assert job.result()["bytes"] > MiB

    mixed.command("gc", "--grace", "0s")
    assert not shares(mixed) & old
    mixed.cold_remount()
    assert (schemes(mixed, "secret/file"), schemes(mixed, "public")) == ({"secure-raid"}, {"aes"})
    assert (mixed / "secret/file").read_bytes() == content
    assert (mixed / "public").read_bytes() == noise(100 * KiB)
    assert restripe(mixed)["stripes"] == 0


@pytest.mark.parametrize("mounted", [True, False])
def test_a_dry_run_says_what_would_be_rewritten(mixed, mounted):
    if not mounted:
        mixed.unmount()
    before = shares(mixed)
    forecast = restripe(mixed, "--dry-run")
    assert shares(mixed) == before
    assert forecast["bytes"] == restripe(mixed)["bytes"] == 8 * MiB + 100 * KiB


def test_more_parity_reaches_files_and_snapshots(new_volume):
    volume = new_volume(5, key={"secrecy": 1}).init().mount()
    write_synced(volume / "old", noise(MiB, 1))
    volume.command("snapshot create", "kept")
    (volume / "old").unlink()
    write_synced(volume / "new", noise(MiB, 2))
    volume.unmount()
    volume.config["policies"] = {"default": {"parity": 2}}

    restripe(volume)
    assert volume.status()["survives"] == 2
    volume.take_away("b0", "b1")
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(MiB, 2)
    volume.cold_remount("--snapshot", "kept")
    assert (volume / "old").read_bytes() == noise(MiB, 1)


def test_less_protection_needs_the_owners_word(new_volume):
    volume = new_volume(policies={"default": SECRET}).init().mount()
    write_synced(volume / "file", noise(MiB))
    volume.config["policies"] = {"default": {"scheme": "aes"}}
    assert volume.config_file.exists()
    assert "--allow-weaker" in volume.command("restripe", expect=2).stderr
    assert schemes(volume, "file") == {"secure-raid"}
    restripe(volume, "--allow-weaker")
    assert schemes(volume, "file") == {"aes"}


def test_nothing_is_rewritten_with_less_parity_while_a_backend_is_away(mixed):
    mixed.unmount()
    with mixed.without("b0"):
        assert "needs 3 backends" in mixed.command("restripe", expect=1).stderr
    assert schemes(mixed.mount(), "secret/file") == {"aes"}


def test_a_policy_that_only_changed_its_name_moves_nothing(new_volume):
    volume = new_volume().init().mount()
    write_synced(volume / "file", noise(MiB))
    before = shares(volume)
    volume.config |= {"policies": {"renamed": {}}, "directories": {"/": "renamed"}}
    assert restripe(volume)["stripes"] == 1
    volume.command("gc", "--grace", "0s")
    assert shares(volume) == before
    assert restripe(volume)["stripes"] == 0
