"""The program opens what every release has stored, and leaves a later format alone."""

import hashlib
import json

import pytest

from formats.samples import as_this_user_sees, contents_of
from support.trees import manifest, noise


def test_a_stored_volume_opens_whole_and_takes_writes(stored, archive):
    volume = stored(archive)
    volume.command("scrub")
    for snapshot, expected in volume.expected.items():
        volume.cold_remount(*(["--snapshot", snapshot] if snapshot else ["-o", "ro"]))
        assert contents_of(volume.path) == as_this_user_sees(expected)

    volume.cold_remount()
    (volume / "new").write_bytes(noise(1000))
    volume.command("gc", "--grace", "0s")
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(1000)
    (volume / "new").unlink()
    assert contents_of(volume.path) == as_this_user_sees(volume.expected[None])
    volume.command("scrub")


def test_a_stored_volume_opens_without_a_backend(stored, archive):
    volume = stored(archive)
    volume.take_away("b0")
    volume.mount("-o", "ro")
    assert contents_of(volume.path) == as_this_user_sees(volume.expected[None])


def test_a_stored_journal_is_sent(stored):
    volume = stored("v2/unsent/journal")
    assert volume.command("export", "/", volume.root / "sent", expect=3)
    assert not (volume.root / "sent/folder").exists()
    for mount in volume.mount, volume.cold_remount:
        mount()
        assert contents_of(volume.path) == as_this_user_sees(volume.expected[None])


def test_a_stored_team_knows_its_coordinator_and_opens_without_it(stored):
    volume = stored("v2/coordinated/team")
    assert "the volume has the coordinator" in volume.refused_mount(expect=2)
    volume.mount("--allow-weaker")
    assert contents_of(volume.path) == as_this_user_sees(volume.expected[None])


@pytest.mark.parametrize("secret", ["second-passphrase", "recovery-key"])
def test_every_stored_slot_opens_the_volume(stored, secret):
    volume = stored("v2/everything")
    volume.config["key"] = {"passphrase_file": secret}
    volume.mount("-o", "ro")
    assert contents_of(volume.path) == as_this_user_sees(volume.expected[None])


def test_stored_conflicts_machines_and_moved_protection_are_known(stored):
    volume = stored("v2/everything").mount()
    assert len(json.loads(volume.command("conflicts", "--json").stdout)["conflicts"]) == 1
    machines = json.loads(volume.command("machine list", "--json").stdout)["machines"]
    assert {"laptop", "desktop"} <= {machine["name"] for machine in machines}
    for name in "moved out", "renamed secrets/new":
        assert volume.explain(name)["policy"] == "secrets"


def test_a_newer_format_is_refused_and_left_unchanged(stored):
    volume = stored("v1/backups")
    for backend in volume.backends:
        (marker,) = volume.objects(backend, "marker")
        body = b"strewfs\n" + bytes([127]) + bytes(16) + b"whatever that format keeps" + bytes(32)
        marker.write_bytes(body + hashlib.sha256(body).digest())
    before = [manifest(volume.directory(name)) for name in volume.backends]

    for refusal in (volume.refused_mount(), volume.command("repair", expect=1).stderr):
        assert "format 127" in refusal and "upgrade strewfs" in refusal
        assert refusal.count("format 127") == 1 and "strewfs init" not in refusal
    assert "already holds a volume" in volume.command("init", expect=1).stderr
    assert [manifest(volume.directory(name)) for name in volume.backends] == before
