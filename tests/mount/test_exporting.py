"""Export into a place that holds something already."""

import json
import os
import stat

from support.commands import run, strewfs
from support.needs import need_root
from support.trees import KiB, MiB, assert_same_tree, flip_byte, noise, write_synced


def export(volume, destination, *flags, path="/", expect=0):
    if volume.daemon:
        volume.sync()
    arguments = volume.config_file, path, destination, "--json", *flags
    return json.loads(strewfs("export", *arguments, expect=expect).stdout)


def lost_paths(report):
    return sorted(loss["path"] for loss in report["losses"])


def rewrite_keeping_time(path, content):
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def mode_and_owner(path):
    found = path.lstat()
    return stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid


def test_what_was_in_the_destination_keeps_its_mode_and_owner(volume, scratch):
    need_root()
    (volume / "private").mkdir(0o755)
    (volume / "private/new").write_text("from the volume")
    (volume / "link").symlink_to("private")
    copy = scratch / "copy"
    (copy / "private").mkdir(0o700, parents=True)
    (copy / "link").symlink_to("private")
    theirs = copy, copy / "private", copy / "link"
    for path in theirs:
        os.lchown(path, 1000, 1000)
    before = [mode_and_owner(path) for path in theirs]

    for _ in range(2):
        assert export(volume, copy)["losses"] == []
        assert [mode_and_owner(path) for path in theirs] == before
    assert (copy / "private/new").read_text() == "from the volume"


def test_a_second_run_gives_what_a_first_would(volume, scratch):
    (volume / "folder").mkdir()
    for name in "same size", "folder/linked", "becomes a folder", "untouched":
        (volume / name).write_bytes(b"old")
    (volume / "other name").hardlink_to(volume / "folder/linked")
    (volume / "link").symlink_to("here")
    export(volume, scratch / "copy")

    for name in "same size", "folder/linked":
        rewrite_keeping_time(volume / name, b"new")
    (volume / "becomes a folder").unlink()
    (volume / "becomes a folder").mkdir()
    (volume / "link").unlink()
    (volume / "link").symlink_to("there")
    (volume / "folder").chmod(0o750)

    for copied_bytes in 6, 0:
        assert export(volume, scratch / "copy")["bytes"] == copied_bytes
        assert_same_tree(scratch / "copy", volume.path)
    assert (scratch / "copy/other name").samefile(scratch / "copy/folder/linked")


def test_what_the_owner_changed_after_an_export_is_left_and_listed(volume, scratch):
    (volume / "folder").mkdir(0o755)
    (volume / "file").write_bytes(b"old")
    export(volume, scratch / "copy")
    rewrite_keeping_time(scratch / "copy/file", b"own")
    (scratch / "copy/folder").chmod(0o700)

    assert lost_paths(export(volume, scratch / "copy", expect=1)) == ["/file"]
    assert (scratch / "copy/file").read_bytes() == b"own"
    assert mode_and_owner(scratch / "copy/folder")[0] == 0o700


def test_another_export_replaces_nothing_and_goes_by_the_contents(volume, scratch):
    for name in "same", "changed":
        (volume / name).write_bytes(b"old")
    volume.command("snapshot create", "monday")
    rewrite_keeping_time(volume / "changed", b"new")
    export(volume, scratch / "copy")

    report = export(volume, scratch / "copy", "--snapshot", "monday", expect=1)
    assert lost_paths(report) == ["/changed"]
    assert (scratch / "copy/changed").read_bytes() == b"new"


def test_a_second_run_keeps_the_better_part_of_a_damaged_file(volume, scratch):
    write_synced(volume / "damaged", noise(MiB))
    [stripe] = volume.explain("damaged")["stripes"]
    volume.unmount()
    for offset in 100, 200 * KiB:
        for share in stripe["shares"]:
            flip_byte(volume.directory(share["backend"]) / share["object"], offset)
        export(volume, scratch / "copy", expect=4)
        [partial] = (scratch / "copy").iterdir()
        assert partial.read_bytes() == bytes(64 * KiB) + noise(MiB)[64 * KiB :]


def test_export_into_a_backend_is_refused_under_every_name(volume, scratch):
    need_root()
    write_synced(volume / "secret", b"plain text")
    backend = volume.directory("b0")
    (backend / "inner").mkdir()
    (scratch / "link").symlink_to(backend)
    (scratch / "bound").mkdir()
    run("mount", "--bind", backend / "inner", scratch / "bound")

    for place in backend, backend / "restored", scratch / "link/restored", scratch / "bound/new":
        for path in "/", "/secret":
            assert '"b0"' in strewfs("export", volume.config_file, path, place, expect=2).stderr
    assert not [*backend.rglob("secret*"), *backend.rglob("restored"), *backend.rglob("new")]


def test_export_around_a_backend_leaves_out_the_folder_of_its_name(volume):
    (volume / "b0").mkdir()
    write_synced(volume / "b0/secret", b"plain text")
    write_synced(volume / "other", b"content")
    assert lost_paths(export(volume, volume.root, expect=1)) == ["/b0"]
    assert not (volume.directory("b0") / "secret").exists()
    assert (volume.root / "other").read_text() == "content"
