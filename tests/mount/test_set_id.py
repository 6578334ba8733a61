"""Which changes take setuid, setgid and capabilities from a file. The answers are those of ext4."""

import errno
import os
import stat
import struct

import pytest

from support.commands import run
from support.trees import fails_with, opened

NOBODY, STAFF = 65534, 50
CAPABILITY = "security.capability"
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)

AS_NOBODY = [f"--reuid={NOBODY}", f"--regid={NOBODY}"]
CALLERS = {
    "root": [],
    "root without CAP_FSETID": ["--bounding-set=-fsetid", "--inh-caps=-fsetid"],
    "nobody": [*AS_NOBODY, "--clear-groups"],
    "nobody of staff": [*AS_NOBODY, f"--groups={STAFF}"],
    "nobody with CAP_FSETID": [
        *AS_NOBODY,
        *("--clear-groups", "--inh-caps=+fsetid", "--ambient-caps=+fsetid"),
    ],
}
WRITES = {
    "write": "os.write(os.open(path, os.O_WRONLY), b'new')",
    "truncate": "os.truncate(path, 1)",
    "ftruncate": "os.ftruncate(os.open(path, os.O_WRONLY), 1)",
    "open": "os.open(path, os.O_WRONLY | os.O_TRUNC)",
}
# The kernel does not say whether the caller of these has CAP_FSETID.
UNMARKED = {
    "fallocate": "os.posix_fallocate(os.open(path, os.O_WRONLY), 0, 100)",
    "copy": "os.copy_file_range(os.open(path, os.O_RDONLY), os.open(path, os.O_WRONLY), 3, 0, 7)",
}
ALL_WRITES = WRITES | UNMARKED


def make_program(path, mode, owner=0):
    path.write_text("content")
    os.chown(path, owner, STAFF)
    path.chmod(mode)
    return path


def change(caller, statement, path):
    program = f"import contextlib, mmap, os, sys\npath = sys.argv[1]\n{statement}"
    run("setpriv", *CALLERS[caller], "/usr/bin/python3", "-IS", "-c", program, path)


def mode_of(path):
    return oct(stat.S_IMODE(path.stat().st_mode))


@pytest.mark.parametrize(
    "caller, owner, writes, before, after",
    [
        ("nobody", 0, ALL_WRITES, 0o6777, 0o777),
        ("nobody", NOBODY, ALL_WRITES, 0o6777, 0o777),
        ("nobody", 0, ALL_WRITES, 0o6666, 0o666),
        ("nobody of staff", 0, ALL_WRITES, 0o6777, 0o777),
        ("nobody of staff", 0, ALL_WRITES, 0o6666, 0o2666),
        ("root", 0, ALL_WRITES, 0o6777, 0o6777),
        ("root without CAP_FSETID", 0, ALL_WRITES, 0o6777, 0o777),
        ("nobody with CAP_FSETID", 0, WRITES, 0o6777, 0o6777),
    ],
)
def test_a_change_of_bytes_clears_the_bits_unless_the_caller_may_keep_them(
    multi_user, caller, owner, writes, before, after
):
    for name, statement in writes.items():
        change(caller, statement, make_program(multi_user / name, before, owner))
    expected = dict.fromkeys(writes, oct(after))
    assert {name: mode_of(multi_user / name) for name in writes} == expected
    multi_user.cold_remount()
    assert {name: mode_of(multi_user / name) for name in writes} == expected


@pytest.mark.parametrize(
    "caller, statement, before, after",
    [
        ("root", "os.chown(path, 1, -1)", 0o6755, 0o755),
        ("root", "os.chown(path, -1, 1)", 0o6644, 0o2644),
        ("root", "os.chown(path, -1, -1)", 0o6755, 0o755),
        ("nobody", "os.chown(path, -1, -1)", 0o6755, 0o755),
        ("nobody", f"os.chown(path, -1, {NOBODY})", 0o6644, 0o644),
        ("nobody of staff", f"os.chown(path, -1, {NOBODY})", 0o6644, 0o2644),
        ("nobody", "os.utime(path)", 0o6755, 0o6755),
        ("nobody", "mmap.mmap(os.open(path, os.O_RDWR), 0).write(b'new')", 0o6755, 0o6755),
    ],
)
def test_chown_clears_the_bits_and_other_changes_keep_them(
    multi_user, caller, statement, before, after
):
    change(caller, statement, make_program(multi_user / "program", before, NOBODY))
    assert mode_of(multi_user / "program") == oct(after)


def test_a_stranger_cannot_clear_the_bits_with_a_chown_that_changes_nothing(multi_user):
    statement = "with contextlib.suppress(PermissionError): os.chown(path, -1, -1)"
    change("nobody", statement, make_program(multi_user / "program", 0o6755))
    assert mode_of(multi_user / "program") == oct(0o6755)


def test_chown_leaves_a_directory_its_bits(multi_user):
    (multi_user / "team").mkdir()
    (multi_user / "team").chmod(0o6775)
    os.chown(multi_user / "team", NOBODY, STAFF)
    os.chown(multi_user / "team", -1, -1)
    assert mode_of(multi_user / "team") == oct(0o6775)


@pytest.mark.parametrize("caller", ["root", "nobody"])
def test_any_change_of_bytes_removes_the_capabilities(multi_user, caller):
    for name, statement in ALL_WRITES.items():
        os.setxattr(make_program(multi_user / name, 0o777), CAPABILITY, NET_RAW)
        change(caller, statement, multi_user / name)
    assert [name for name in ALL_WRITES if CAPABILITY in os.listxattr(multi_user / name)] == []


def test_chown_removes_the_capabilities(multi_user):
    os.setxattr(make_program(multi_user / "program", 0o755), CAPABILITY, NET_RAW)
    os.chown(multi_user / "program", NOBODY, -1)
    assert CAPABILITY not in os.listxattr(multi_user / "program")


def test_privileges_that_a_file_gains_between_two_writes_go_with_the_second(multi_user):
    with opened(make_program(multi_user / "program", 0o777)) as descriptor:
        os.write(descriptor, b"first")
        os.setxattr(descriptor, CAPABILITY, NET_RAW)
        os.write(descriptor, b"second")
        with fails_with(errno.ENODATA):
            os.getxattr(descriptor, CAPABILITY)
        os.fchmod(descriptor, 0o6777)
        change("nobody", WRITES["write"], multi_user / "program")
    assert mode_of(multi_user / "program") == oct(0o777)
