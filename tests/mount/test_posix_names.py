"""Names, attributes and permissions, beyond what pjdfstest covers, and their persistence."""

import ctypes
import errno
import os
import socket
import stat

from support.commands import run
from support.needs import need_root
from support.trees import KiB, fails_with, noise, opened

AT_FDCWD = -100
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
NOBODY = 65534


def renameat2(source, target, flags):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(AT_FDCWD, bytes(source), AT_FDCWD, bytes(target), flags) != 0:
        raise OSError(ctypes.get_errno(), "renameat2")


def test_rename_can_refuse_to_replace_and_can_exchange(volume):
    (volume / "file").write_text("content")
    (volume / "deep/folder").mkdir(parents=True)
    with fails_with(errno.EEXIST):
        renameat2(volume / "file", volume / "deep", RENAME_NOREPLACE)
    renameat2(volume / "file", volume / "moved", RENAME_NOREPLACE)
    renameat2(volume / "moved", volume / "deep/folder", RENAME_EXCHANGE)

    volume.cold_remount()
    assert (volume / "deep/folder").read_text() == "content"
    assert (volume / "moved").is_dir()
    assert (volume.path.stat().st_nlink, (volume / "deep").stat().st_nlink) == (4, 2)


def test_names_take_any_bytes_up_to_255(volume):
    root = bytes(volume.path)
    every_byte = bytes(byte for byte in range(1, 256) if byte != ord("/"))
    names = [every_byte + b"!", b"\xff" * 255, b" ", b"...", b"A", b"a", b"\xc3\xa9", b"e\xcc\x81"]
    for name in names:
        os.symlink(name, root + b"/" + name)
    with fails_with(errno.ENAMETOOLONG):
        (volume / ("x" * 256)).touch()
    os.symlink("t" * 4095, volume / "long")

    volume.cold_remount()
    assert sorted(os.listdir(root)) == sorted([*names, b"long"])
    assert all(os.readlink(root + b"/" + name) == name for name in names)
    assert os.readlink(volume / "long") == "t" * 4095


def test_a_listing_stays_right_while_its_directory_changes(volume):
    names = {f"{number:040}" for number in range(2000)}
    for name in names:
        (volume / name).touch()
    volume.remount()

    seen = []
    with os.scandir(volume.path) as entries:
        for entry in entries:
            if entry.name in names:
                seen.append(entry.name)
                os.unlink(entry.path)
                if len(seen) % 10 == 0:
                    (volume / f"new{len(seen)}").touch()
    assert sorted(seen) == sorted(names)
    assert len(os.listdir(volume.path)) == 200


def test_hard_links_and_inode_numbers_persist(volume):
    (volume / "first").write_text("content")
    for name in "second", "third":
        os.link(volume / "first", volume / name)
    (volume / "first").unlink()
    number = (volume / "second").stat().st_ino

    volume.cold_remount()
    assert [entry.inode() for entry in os.scandir(volume.path)] == [number, number]
    assert (volume / "third").stat().st_nlink == 2
    (volume / "second").write_text("changed")
    assert (volume / "third").read_text() == "changed"


def test_times_keep_nanoseconds_before_1970_and_after_2262(volume):
    times = {"1900": -2_208_988_800_123_456_789, "1969": -1, "2500": 16_725_225_600_987_654_321}
    for name, nanoseconds in times.items():
        with opened(volume / name) as descriptor:
            os.write(descriptor, b"a late flush must not touch the time")
            os.utime(descriptor, ns=(nanoseconds - 1, nanoseconds))
    volume.cold_remount()
    for name, nanoseconds in times.items():
        status = (volume / name).stat()
        assert (status.st_atime_ns, status.st_mtime_ns) == (nanoseconds - 1, nanoseconds)


def test_extended_attributes_persist_and_obey_their_flags(volume):
    file = volume / "file"
    file.touch()
    values = {"user.empty": b"", "user.binary": bytes(range(256)), "user.large": noise(60 * KiB)}
    for name, value in (values | {"user.gone": b"soon"}).items():
        os.setxattr(file, name, value)
    os.removexattr(file, "user.gone")
    with fails_with(errno.EEXIST):
        os.setxattr(file, "user.empty", b"x", os.XATTR_CREATE)
    with fails_with(errno.ENODATA):
        os.setxattr(file, "user.gone", b"x", os.XATTR_REPLACE)

    volume.cold_remount()
    assert {name: os.getxattr(file, name) for name in os.listxattr(file)} == values
    with fails_with(errno.ENODATA):
        os.getxattr(file, "user.gone")
    file.unlink()
    file.touch()
    assert os.listxattr(file) == []


def test_special_files_and_owners_persist(volume):
    need_root()
    os.mkfifo(volume / "pipe")
    os.mknod(volume / "character", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.mknod(volume / "block", stat.S_IFBLK | 0o600, os.makedev(259, 70_000))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(volume / "socket"))
    os.chown(volume / "pipe", 4_000_000_000, 123)

    volume.cold_remount()
    assert (volume / "pipe").is_fifo() and (volume / "socket").is_socket()
    assert (volume / "character").is_char_device() and (volume / "block").is_block_device()
    assert (volume / "block").stat().st_rdev == os.makedev(259, 70_000)
    assert ((volume / "pipe").stat().st_uid, (volume / "pipe").stat().st_gid) == (4 * 10**9, 123)


def as_nobody(script, *arguments, **options):
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    return run("sh", "-c", script, *arguments, **user, **options)


def test_other_users_need_allow_other_and_then_obey_the_modes(multi_user):
    (multi_user / "public").write_text("content")
    (multi_user / "private").touch(mode=0o600)
    assert as_nobody('cat "$0"', multi_user / "public").stdout == "content"
    as_nobody('cat "$0"', multi_user / "private", expect=1)
    as_nobody('rm -f "$0"', multi_user / "public", expect=1)
    multi_user.remount()
    as_nobody('cat "$0"', multi_user / "public", expect=1)


def test_a_setgid_directory_hands_down_its_group(multi_user):
    (multi_user / "team").mkdir()
    os.chown(multi_user / "team", 0, 50)
    (multi_user / "team").chmod(0o2777)
    as_nobody('mkdir "$0/folder" && touch "$0/folder/file"', multi_user / "team")
    folder, file = (multi_user / "team/folder").stat(), (multi_user / "team/folder/file").stat()
    assert (folder.st_uid, folder.st_gid, file.st_gid) == (NOBODY, 50, 50)
    assert folder.st_mode & stat.S_ISGID and not file.st_mode & stat.S_ISGID
