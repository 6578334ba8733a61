"""Real programs on the mount, each verified again after a cold remount."""

import os
import shutil

import pytest

from support.commands import run
from support.needs import need_program
from support.trees import GiB, MiB, assert_same_tree, noise, opened, write_synced


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}
    return run(need_program("git"), *identity, *arguments, cwd=folder, env=environment).stdout


def test_git_clones_collects_and_checks(volume, tree, scratch):
    origin, clone = scratch / "origin", volume / "clone"
    run("cp", "-a", tree, origin)
    git(origin, "init")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "Begin")

    git(volume.path, "clone", "--no-local", origin, clone)
    for number in range(3):
        (clone / "large").write_bytes(noise(100_000, number))
        git(clone, "commit", "-a", "-m", f"Change {number}")
    git(clone, "gc", "--prune=now")
    git(clone, "fsck", "--full", "--strict")

    volume.cold_remount()
    git(clone, "fsck", "--full", "--strict")
    assert git(clone, "status", "--porcelain") == ""
    assert git(clone, "rev-list", "--count", "HEAD") == "4\n"


@pytest.mark.on_disk
def test_a_second_rsync_copies_nothing(volume, tree, scratch):
    source = scratch / "source"
    run("cp", "-a", tree, source)
    os.setxattr(source / "large", "user.colour", b"green")
    rsync = [need_program("rsync"), "-aHX", "--itemize-changes", f"{source}/", volume / "copy"]

    assert run(*rsync).stdout
    assert run(*rsync).stdout == ""
    volume.cold_remount()
    assert run(*rsync, "--checksum").stdout == ""
    assert os.getxattr(volume / "copy/hard link", "user.colour") == b"green"


def test_tar_keeps_a_sparse_file_sparse_in_both_directions(volume, scratch):
    with opened(scratch / "disk.img") as descriptor:
        os.pwrite(descriptor, noise(MiB), 5 * GiB)
        os.ftruncate(descriptor, 10 * GiB)
    run("tar", "-cSf", scratch / "in.tar", "-C", scratch, "disk.img")
    run("tar", "-xf", scratch / "in.tar", "-C", volume.path)

    volume.cold_remount()
    run("tar", "-cSf", scratch / "out.tar", "-C", volume.path, "disk.img")
    assert (scratch / "out.tar").read_bytes() == (scratch / "in.tar").read_bytes()
    assert (volume / "disk.img").stat().st_blocks * 512 == MiB


def test_sqlite_in_wal_mode_serves_several_processes(volume):
    sqlite = [need_program("sqlite3"), "-bail", "-cmd", ".timeout 60000", volume / "notes.db"]
    assert run(*sqlite, "PRAGMA journal_mode=WAL; CREATE TABLE notes(body)").stdout == "wal\n"
    inserts = "INSERT INTO notes VALUES (randomblob(3000));\n" * 30
    script = 'for writer in 1 2 3; do printf %s "$0" | "$@" & done; wait'
    assert run("sh", "-c", script, inserts, *sqlite).stderr == ""

    volume.cold_remount()
    assert run(*sqlite, "PRAGMA integrity_check; SELECT count(*) FROM notes").stdout == "ok\n90\n"


def test_an_editors_save_replaces_the_file_and_keeps_a_backup(volume):
    file = volume / "essay.txt"
    file.write_text("first draft\n")
    file.chmod(0o640)
    write_synced(volume / ".essay.txt.tmp", b"second draft\n")
    shutil.copymode(file, volume / ".essay.txt.tmp")
    os.link(file, volume / "essay.txt~")
    os.rename(volume / ".essay.txt.tmp", file)
    with opened(volume.path, os.O_RDONLY) as folder:
        os.fsync(folder)
    volume.kill()

    volume.mount()
    run("sed", "-i", "s/second/third/", file)
    volume.cold_remount()
    found = {path.name: path.read_text() for path in volume.path.iterdir()}
    assert found == {"essay.txt": "third draft\n", "essay.txt~": "first draft\n"}
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_program_is_built_and_run(volume):
    make = [need_program("make"), "-C", volume.path, "hello"]
    (volume / "hello.c").write_text('#include <stdio.h>\nint main() { puts("hello"); }\n')
    run(*make)
    assert run(volume / "hello").stdout == "hello\n"
    volume.cold_remount()
    assert run(volume / "hello").stdout == "hello\n"
    run(*make, "--question")


@pytest.mark.on_disk
def test_fio_verifies_what_it_wrote(volume, scratch, scaled):
    fio = [need_program("fio"), f"--directory={volume.path}", f"--size={scaled(4, soak=256)}M"]
    fio += ["--verify=crc32c", "--verify_fatal=1", "--thread", "--rw=randwrite"]
    jobs = ["--name=buffered", "--bsrange=512-128k", "--fsync=50"]
    jobs += ["--name=direct", "--direct=1", "--bs=4k"]
    jobs += ["--name=mapped", "--ioengine=mmap", "--bs=16k"]
    run(*fio, *jobs, cwd=scratch, timeout=1800)
    volume.cold_remount()
    run(*fio, "--verify_only", *jobs, cwd=scratch, timeout=1800)


def test_a_tree_survives_being_moved_copied_and_removed(volume, tree):
    run("cp", "-a", tree, volume / "first")
    run("cp", "-a", volume / "first", volume / "second")
    run("mv", volume / "second", volume / "third")
    run("rm", "-r", volume / "first")
    volume.cold_remount()
    assert_same_tree(volume / "third", tree)
    run("rm", "-r", volume / "third")
    volume.remount()
    assert volume.status()["live_bytes"] == 0
