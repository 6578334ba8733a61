"""Replacing or removing a backend that still works, and who may be given its shares."""

import contextlib
import itertools
import shutil
import subprocess
import threading

import pytest

from support.commands import STREWFS, strewfs
from support.members import (
    EITHER_WAY,
    SHARE,
    assert_survives_any_loss,
    change,
    everything_stored,
    fill,
    move,
    shares_in,
)
from support.proxy import Proxy
from support.servers import Nginx, RcloneMount
from support.trees import KiB, assert_same_tree, manifest, noise, write_synced


@pytest.fixture
def cloud(start):
    with Proxy(start(Nginx, tls=False)) as proxy:
        yield proxy


@contextlib.contextmanager
def held_up(volume, cloud, is_due, *words):
    """Runs `strewfs backend WORDS` up to the first PUT to `cloud` that `is_due`, which waits until
    the block ends. Gives the process, which has ended if there was no such PUT."""
    reached, released = threading.Event(), threading.Event()

    def hold(request, forward):
        if not reached.is_set() and is_due(request):
            reached.set()
            released.wait(60)
        return forward(request)

    cloud.inject(hold, method="PUT")
    command = [STREWFS, "backend", words[0], volume.config_file, *words[1:]]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(6000):
                if reached.wait(0.01) or process.poll() is not None:
                    break
            yield process
            released.set()
            process.wait(60)
        finally:
            released.set()
            cloud.heal()
            process.kill()


def is_share(request):
    return SHARE.search(request.target)


def assert_one_loss_is_survived(volume, content):
    assert volume.status()["survives"] == 1
    with volume.without("b0"):
        copy = volume.root / "copy"
        strewfs("export", volume.config_file, "/", copy)
        assert {name: (copy / name).read_bytes() for name in content} == content
        shutil.rmtree(copy)


def test_a_mount_survives_a_loss_while_a_backend_is_replaced(new_volume, cloud):
    volume = new_volume().init()
    fill(volume)
    volume.remount()  # so that the kernel has cached nothing
    volume.config["backends"]["b1"] = cloud.config()
    with held_up(volume, cloud, is_share, "replace", "b1") as process:
        status = volume.status()
        assert (status["state"], status["survives"]) == ("healthy", 1)
        assert "old place is still needed" in status["notes"][0]
        assert [each["name"] for each in status["backends"]] == ["b0", "b1", "b2", "b1-old"]
        write_synced(volume / "meanwhile", noise(100 * KiB))
        (stripe,) = volume.explain("meanwhile")["stripes"]
        assert (stripe["data"], stripe["survives"]) == (2, 1)
        with volume.without("b0"):
            assert (volume / "307200").read_bytes() == noise(300 * KiB, "")
            assert volume.status()["survives"] == 0
        volume.status()
    assert process.returncode == 0
    shutil.rmtree(volume.root / "b1")
    status = volume.status()
    assert (status["state"], status["notes"], len(status["backends"])) == ("healthy", [], 3)


def test_a_mount_survives_a_loss_while_a_backend_is_removed(new_volume, cloud):
    volume = new_volume(4)
    volume.config["backends"]["b2"] = cloud.config()
    fill(volume.init())
    volume.remount()
    del volume.config["backends"]["b3"]
    with held_up(volume, cloud, is_share, "remove", "b3") as process:
        assert volume.status()["survives"] == 1
        assert volume.explain("307200")["survives"] == 1
    assert process.returncode == 0
    shutil.rmtree(volume.root / "b3")
    assert volume.status()["state"] == "healthy"


@pytest.mark.parametrize("new_name", ["b1", "cloud"])
def test_a_replacement_keeps_the_redundancy_wherever_it_is_killed(new_volume, cloud, new_name):
    volume = new_volume().init()
    fill(volume)
    content = {path.name: path.read_bytes() for path in volume.path.iterdir()}
    volume.unmount()
    old_name = "old" if new_name == "b1" else "b1"
    move(volume, old_name, "b1")
    volume.config["backends"][new_name] = cloud.config()
    for attempt in range(60):
        count = itertools.count()

        def is_due(request, count=count, attempt=attempt):
            return "/lease/" not in request.target and next(count) == attempt

        with held_up(volume, cloud, is_due, "replace", "b1") as process:
            process.kill()
        if process.returncode == 0:
            break
        assert_one_loss_is_survived(volume, content)
    assert process.returncode == 0 and attempt > 3
    del volume.config["backends"][old_name]
    shutil.rmtree(volume.root / "b1")
    assert volume.status()["state"] == "healthy"
    assert_one_loss_is_survived(volume, content)


def test_a_replacement_says_when_it_cannot_reach_the_old_place(new_volume):
    volume = new_volume().init()
    fill(volume, mounted=False)
    move(volume, "b1", "new")
    assert "under another name" in change(volume, "replace", "b1", "--dry-run")["notes"][0]
    assert "one loss fewer" in volume.command("backend replace", "b1").stderr


@pytest.mark.parametrize("action", ["replace", "remove"])
def test_data_with_no_parity_is_moved_off_a_backend_that_works(new_volume, action):
    policies = {"default": {"parity": 0}}
    volume = new_volume(4, policies=policies, key={"secrecy": 1}).init()
    content = fill(volume)
    move(volume, "b1", "new")
    if action == "remove":
        del volume.config["backends"]["b1"]
    change(volume, action, "b1")
    shutil.rmtree(volume.root / "b1")
    volume.cold_remount()
    assert_same_tree(volume.path, content)


@EITHER_WAY
@pytest.mark.parametrize("named", ["b1", "wasabi"])
def test_a_backend_is_replaced_under_a_new_name(new_volume, mounted, named):
    volume = new_volume(policies={"default": {"backends": ["b0", "b1", "b2"]}}).init()
    content = fill(volume, mounted)
    del volume.config["backends"]["b1"]
    move(volume, "wasabi", "new")
    volume.config["policies"]["default"]["backends"][1] = "wasabi"
    report = change(volume, "replace", named)
    assert (report["backend"], report["successor"]) == ("b1", "wasabi")
    assert (report["rebuilt_stripes"], report["reencoded_stripes"]) == (2, 0)
    assert change(volume, "replace", named)["done_already"]
    assert sorted(each["name"] for each in volume.status()["backends"]) == ["b0", "b2", "wasabi"]
    assert_survives_any_loss(volume, content)


def test_a_choice_of_new_places_is_left_to_the_user(new_volume):
    volume = new_volume().init()
    fill(volume)
    move(volume, "one", "one")
    move(volume, "two", "two")
    assert "--with" in change(volume, "replace", "b1", expect=2)
    assert change(volume, "replace", "b1", "--with", "two")["successor"] == "two"
    assert not (volume.root / "one").exists()


@EITHER_WAY
def test_a_replacement_fails_until_the_config_is_edited(new_volume, mounted):
    volume = new_volume().init()
    fill(volume, mounted)
    for flags in ["--dry-run"], []:
        assert "edit the config first" in change(volume, "replace", "b2", *flags, expect=2)
    move(volume, "b3", "b3")
    change(volume, "add", "b3")
    assert "edit the config first" in change(volume, "replace", "b3", expect=2)


def test_a_config_from_before_names_the_retired_backends_and_their_successors(new_volume):
    volume = new_volume().init()
    fill(volume, mounted=False)
    before = dict(volume.config["backends"])
    del volume.config["backends"]["b1"]
    move(volume, "wasabi", "first")
    change(volume, "replace", "b1")
    current, volume.config["backends"] = volume.config["backends"], before
    fate = f"backend b1 has been replaced by wasabi at {volume.root / 'first'}"
    assert any(fate in problem for problem in volume.status()["problems"])

    volume.config["backends"] = current
    move(volume, "b2", "second")
    change(volume, "replace", "b2")
    volume.config |= {"backends": before, "timeout": "500ms"}
    refusal = volume.refused_mount()
    assert fate in refusal and "backend b2 has been replaced by b2" in refusal


@pytest.mark.parametrize("kind", ["server", "folder"])
def test_a_provider_that_served_another_backend_gets_no_old_stripe(new_volume, cloud, kind):
    volume = new_volume()
    synced = volume.root / "Dropbox"
    place = cloud.config if kind == "server" else lambda name: str(synced / name)
    stored = cloud.server.data if kind == "server" else synced
    volume.config["backends"]["b0"] = place("first")
    fill(volume.init(), mounted=False)
    move(volume, "b0", "b0")
    assert change(volume, "replace", "b0")["reencoded_stripes"] == 0

    volume.config["backends"]["b1"] = place("second")
    assert change(volume, "replace", "b1")["rebuilt_stripes"] == 0
    first, second = (dict(shares_in(stored / name)) for name in ("first", "second"))
    assert first and second and not first.keys() & second.keys()

    volume.config["backends"]["b1"] = place("third")  # it stays with its provider
    assert change(volume, "replace", "b1")["reencoded_stripes"] == (0 if kind == "server" else 2)


def test_a_path_that_has_come_to_lead_to_another_provider_gets_no_old_stripe(new_volume):
    volume = new_volume()
    synced, link = volume.root / "Dropbox", volume.root / "link"
    (volume.root / "disk").mkdir()
    link.symlink_to(volume.root / "disk")
    volume.config["backends"] |= {"b0": str(synced / "first"), "b1": str(link / "second")}
    fill(volume.init(), mounted=False)
    link.unlink()
    link.symlink_to(synced)

    first = dict(shares_in(synced / "first"))
    change(volume, "replace", "b1")
    second = dict(shares_in(synced / "second"))
    assert first and second and not first.keys() & second.keys()


@pytest.mark.parametrize("other", ["mount", "folder"])
def test_a_place_that_may_belong_to_another_backends_provider_gets_no_old_stripe(
    new_volume, start, cloud, other
):
    volume = new_volume()
    if other == "mount":
        volume.config["backends"]["b0"] = start(RcloneMount).config()
    fill(volume.init(), mounted=False)
    place = str(volume.root / "fresh") if other == "mount" else cloud.config("fresh")
    volume.config["backends"]["b1"] = place

    report = change(volume, "replace", "b1")
    assert report["rebuilt_stripes"] == 0 and report["reencoded_stripes"] > 0


@pytest.mark.parametrize("action", ["add", "replace"])
def test_a_place_that_depends_on_the_mount_is_refused(new_volume, cloud, action):
    volume = new_volume().init()
    fill(volume)
    (volume / "out").symlink_to(volume.root)
    (volume.root / "in").symlink_to(volume.path)
    write_synced(volume / "secret", b"word")
    inner = new_volume({"b0": str(volume / "b0"), "b1": "b1", "b2": "b2"}).init().mount()
    try:
        volume.sync()
        before, files = everything_stored(volume).keys(), manifest(volume.path).keys()
        for place in [
            str(volume / "new"),
            str(volume.root / "in/new"),
            str(volume / "out/new"),
            str(inner / "new"),
            {"url": cloud.config()["url"], "user": "me", "password_file": str(volume / "secret")},
        ]:
            volume.config["backends"]["b3" if action == "add" else "b2"] = place
            refusal = change(volume, action, "b3" if action == "add" else "b2", expect=2)
            assert "own mount" in refusal
        assert manifest(volume.path).keys() == files
        markers = {path for path in everything_stored(volume) if "marker" in path.parts}
        assert markers <= before
    finally:
        inner.close()
    volume.unmount()
