"""Points of history, the folder that shows them, `versions` and `snapshot diff`."""

import errno
import json
import os
import shutil

import pytest

from support.commands import run, strewfs, wait_until
from support.full_volume import fill
from support.history import AT_ONCE, FOLDER, await_point, diff, make_many, points, snapshots
from support.trees import KiB, MiB, assert_same_tree, fails_with, noise, write_synced


@pytest.fixture
def kept(new_volume):
    """A mounted volume that takes a point of each change."""
    return new_volume(history=AT_ONCE).init().mount()


def test_the_history_folder_works_with_ordinary_tools_and_is_never_walked(volume, tree, scratch):
    assert not (volume / FOLDER).exists()
    run("cp", "-a", tree, volume / "tree")
    os.setxattr(volume / "tree/large", "user.colour", b"blue")
    volume.command("snapshot create", "monday é")
    assert os.listdir(volume / FOLDER) == ["monday é"]
    past = volume / FOLDER / "monday é/tree"
    assert past.stat().st_ino != (volume / "tree").stat().st_ino
    run("diff", "-r", "--no-dereference", "--exclude=pipe", past, volume / "tree")
    shutil.rmtree(volume / "tree")
    volume.command("snapshot create", "tuesday")
    volume.command("gc", "--grace", "0s")

    assert sorted(os.listdir(volume / FOLDER)) == ["monday é", "tuesday"]
    assert_same_tree(past, tree)
    assert os.getxattr(past / "large", "user.colour") == b"blue"
    assert run("find", volume.path).stdout.split("\n") == [str(volume.path), ""]
    run("rsync", "-a", f"{volume.path}/", scratch / "copy")
    assert os.listdir(scratch / "copy") == []
    run("cp", "-a", past, volume / "back")
    assert_same_tree(volume / "back", tree)

    volume.command("snapshot delete", "monday é")
    assert os.listdir(volume / FOLDER) == ["tuesday"] and not past.exists()


def test_nothing_in_the_history_folder_can_be_changed(volume):
    write_synced(volume / "file", b"then")
    volume.command("snapshot create", "s")
    past = volume / FOLDER / "s"
    for change in (
        lambda: (past / "file").write_text("now"),
        lambda: open(past / "file", "r+b").close(),
        lambda: (past / "file").chmod(0o600),
        lambda: os.truncate(past / "file", 1),
        lambda: (past / "file").unlink(),
        lambda: (past / "file").rename(volume / "moved"),
        lambda: (volume / "file").rename(past / "moved"),
        lambda: (volume / "link").hardlink_to(past / "file"),
        lambda: os.setxattr(past / "file", "user.a", b"b"),
        lambda: (past / "new").touch(),
        lambda: (volume / FOLDER / "new").mkdir(),
        past.rmdir,
    ):
        with fails_with(errno.EROFS, errno.EACCES):
            change()
    assert (past / "file").read_text() == "then"


def test_a_real_entry_wins_over_the_history_folder(volume):
    (volume / FOLDER).write_text("mine")
    volume.command("snapshot create", "s")
    volume.remount()
    assert (volume / FOLDER).read_text() == "mine"
    (volume / FOLDER).unlink()
    assert (volume / FOLDER / "s" / FOLDER).read_text() == "mine"


def test_other_users_read_in_history_only_what_they_could_then(multi_user):
    for name, mode in ("open", 0o644), ("secret", 0o600):
        (multi_user / name).write_text(name)
        (multi_user / name).chmod(mode)
    multi_user.command("snapshot create", "s")
    with_folder = {"cwd": multi_user / FOLDER / "s", "user": 65534, "group": 65534}
    assert run("cat", "open", **with_folder).stdout == "open"
    assert "denied" in run("cat", "secret", expect=1, **with_folder).stderr


def test_points_are_taken_only_of_changes_and_stay_out_of_the_snapshots(kept, new_volume):
    write_synced(kept / "file", noise(MiB))
    first = await_point(kept)
    (kept / "file").unlink()
    await_point(kept)
    taken = points(kept)
    for _ in "12":
        kept.command("gc", "--grace", "0s")
        kept.remount()
    assert points(kept) == taken and snapshots(kept) == []

    status = kept.status()
    assert status["history_points"] == len(taken) and status["state"] == "healthy"
    assert MiB <= status["history_bytes"] < 2 * MiB and status["snapshot_bytes"] == 0
    assert "history" in kept.command("status").stdout
    reader = new_volume(dict(kept.config["backends"])).mount("-o", "ro")
    assert (reader / FOLDER / first / "file").read_bytes() == noise(MiB)


def test_the_state_that_a_mount_finds_is_kept_before_it_changes(volume):
    write_synced(volume / "file", b"precious")
    volume.config["history"] = "30d"
    volume.remount()
    (volume / "file").unlink()
    volume.command("gc", "--grace", "0s")
    [point] = points(volume)
    assert (volume / FOLDER / point / "file").read_text() == "precious"


def test_expired_points_go_and_free_their_space_but_the_newest_stays(new_volume):
    volume = new_volume(history={"keep": "1s", "every": "100ms"}).init().mount()
    write_synced(volume / "file", noise(MiB))
    await_point(volume)
    write_synced(volume / "file", b"small")
    newest = await_point(volume)
    wait_until(lambda: os.listdir(volume / FOLDER) == [newest], "the older points expire")
    volume.command("gc", "--grace", "0s")
    assert volume.stored_bytes("data") < 64 * KiB


def test_the_volume_records_its_history_and_no_config_undercuts_it_silently(new_volume):
    volume = new_volume(history=AT_ONCE).init()
    del volume.config["history"]
    write_synced(volume.mount() / "file", b"one")
    await_point(volume)
    volume.unmount()
    for weaker in "7d", "30d", "none":
        volume.config["history"] = weaker
        assert "--allow-weaker" in volume.refused_mount(expect=2)
    volume.command("gc")  # takes no settings from the config
    assert points(volume)
    volume.mount("--allow-weaker")
    wait_until(lambda: not points(volume), "the points go")


@pytest.mark.parametrize("wrong", [30, "a month", {"every": "1h"}, {"keep": "1d", "evry": "1h"}])
def test_a_wrong_history_setting_is_refused(new_volume, wrong):
    config = new_volume(history=wrong).config_file
    assert "volume.yaml:" in strewfs("check-config", config, expect=2).stderr


def test_a_full_volume_says_what_history_holds_and_never_drops_it_by_itself(limited):
    volume = limited(history=AT_ONCE)
    write_synced(volume / "old", noise(8 * MiB))
    point = await_point(volume)
    (volume / "old").unlink()
    accepted = fill(volume)
    volume.command("gc", "--grace", "0s")
    assert point in points(volume)
    assert "history drop" in " ".join(volume.status()["problems"])
    assert volume.status()["history_bytes"] >= 8 * MiB

    volume.command("history drop", expect=2)
    volume.command("history drop", "--all", "--dry-run")
    assert point in points(volume)
    volume.command("history drop", "--all")
    volume.command("gc", "--grace", "0s")
    write_synced(volume / "after", noise(MiB))
    assert {name: (volume / name).read_bytes() for name in accepted} == accepted


def test_what_only_history_holds_is_repaired_restriped_and_moved(new_volume):
    volume = new_volume(4, history=AT_ONCE).init().mount()
    write_synced(volume / "file", noise(MiB))
    past = volume / FOLDER / await_point(volume) / "file"
    (volume / "file").unlink()
    await_point(volume)

    for share in volume.objects("b0", "data"):
        share.unlink()
    volume.command("repair")
    volume.config["policies"] = {"default": {"data": 2}}
    volume.save_config()
    assert json.loads(volume.command("restripe", "--json").stdout)["bytes"] >= MiB
    del volume.config["backends"]["b3"]
    strewfs("backend", "remove", volume.config_file, "b3")
    volume.command("gc", "--grace", "0s")
    volume.unmount()
    with volume.without("b1"):
        volume.cold_remount("-o", "ro")
        assert past.read_bytes() == noise(MiB)


def test_versions_lists_each_distinct_one_also_of_a_deleted_file(kept):
    (kept / "folder").mkdir()
    file = kept / "folder/report"
    for text in "one", "second", "the third":
        write_synced(file, text.encode())
        await_point(kept)
        (kept / text).touch()  # a point in which the file is the same
        await_point(kept)

    def versions():
        listed = json.loads(strewfs("versions", file, "--json").stdout)["versions"]
        return [version for version in listed if version["size_bytes"]]

    assert [version["current"] for version in versions()] == [False, False, True]
    shutil.rmtree(kept / "folder")
    texts = [(kept / FOLDER / v["snapshot"] / "folder/report").read_text() for v in versions()]
    assert texts == ["one", "second", "the third"]
    assert versions()[0]["snapshot"] in strewfs("versions", "folder/report", cwd=kept.path).stdout
    assert "/typo" in strewfs("versions", kept / "typo", expect=1).stderr


@pytest.mark.parametrize("is_mounted", [True, False])
def test_a_diff_names_the_paths_that_differ(volume, is_mounted):
    for name in "same/file", "gone/a/b", "moved/inner", "edited", "mode", "noted", "swapped":
        (volume / name).parent.mkdir(parents=True, exist_ok=True)
        (volume / name).write_text(name)
    (volume / "same/link").hardlink_to(volume / "edited")
    volume.command("snapshot create", "one")
    shutil.rmtree(volume / "gone")
    (volume / "moved").rename(volume / "there")
    (volume / "edited").write_text("anew")
    (volume / "mode").chmod(0o600)
    os.setxattr(volume / "noted", "user.a", b"b")
    (volume / "swapped").unlink()
    (volume / "swapped").mkdir()
    (volume / "same/new\033").touch()
    volume.command("snapshot create", "two")
    (volume / "later").touch()
    if not is_mounted:
        volume.unmount()

    expected = {
        **dict.fromkeys(["/gone", "/gone/a", "/gone/a/b", "/moved", "/moved/inner"], "removed"),
        **dict.fromkeys(["/there", "/there/inner", "/same/new\\x1b"], "added"),
        **dict.fromkeys(["/edited", "/same/link", "/mode", "/noted", "/swapped"], "modified"),
    }
    assert diff(volume, "one", "two") == expected
    assert diff(volume, "one") == expected | {"/later": "added"}
    assert diff(volume, "two", "two") == {}
    assert volume.command("snapshot diff", "two").stdout.split() == ["added", "/later"]
    assert "no snapshot" in volume.command("snapshot diff", "one", "typo", expect=1).stderr


def test_a_snapshot_copies_no_metadata_and_a_diff_fetches_little_of_it(volume):
    make_many(volume.path, 12_000)
    volume.remount()
    stored = (volume.stored_bytes("run") + volume.stored_bytes("log")) / 3
    before = volume.counter("bytes_written")
    volume.command("snapshot create", "one")
    assert (volume.counter("bytes_written") - before) / 3 < stored / 3

    (volume / "57/file5757").write_text("anew")
    volume.sync()
    before = volume.counter("bytes_read")
    assert diff(volume, "one") == {"/57/file5757": "modified"}
    assert volume.counter("bytes_read") - before < stored / 2
