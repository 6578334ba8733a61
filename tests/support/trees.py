"""Files and trees to put on a mount, and comparing what comes back."""

import contextlib
import errno
import hashlib
import os
import random
import stat
from collections.abc import Iterator
from pathlib import Path

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30

Manifest = dict[str, dict[str, object]]


def noise(size: int, seed: object = 0) -> bytes:
    """Incompressible bytes, the same for the same seed."""
    return hashlib.shake_128(repr(seed).encode()).digest(size)


def write_noise(path: Path, size: int) -> None:
    with open(path, "wb") as file:
        for offset in range(0, size, 4 * MiB):
            file.write(noise(min(4 * MiB, size - offset), (path.name, offset)))


def write_synced(path: Path, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def opened(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def fails_with(*codes: int) -> Iterator[None]:
    wanted = " or ".join(errno.errorcode[code] for code in codes)
    try:
        yield
    except OSError as error:
        assert error.errno in codes, f"wanted {wanted}, got {error!r}"
    else:
        raise AssertionError(f"wanted {wanted}, but it succeeded")


def make_scattered(path: Path, extents: int) -> bytes:
    """A file in which every other byte is an extent. Returns the contents."""
    with opened(path) as file:
        os.write(file, b"x")
        size = 2
        while size < 2 * extents:
            os.ftruncate(file, size)
            size += os.copy_file_range(file, file, min(size, 2 * extents - size), 0, size)
            size += size % 2
        os.ftruncate(file, size)
        os.fsync(file)
    return b"x\0" * extents


def inode_count(mount: Path) -> int:
    usage = os.statvfs(mount)
    return usage.f_files - usage.f_ffree


def make_source_tree(root: Path, files: int, seed: int = 0) -> Path:
    """Shaped like source code: 12 files a directory, log-normal sizes with a mean of 11 KB."""
    chance = random.Random(seed)
    root.mkdir()
    folders = [root]
    for number in range(files):
        if number % 12 == 11:
            folders.append(chance.choice(folders) / f"module{number}")
            folders[-1].mkdir()
        size = min(int(chance.lognormvariate(8.4, 1.35)), 2 * MiB)
        (folders[-1] / f"source{number}.c").write_bytes(noise(size, (seed, number)))
    return root


def make_varied_tree(root: Path, files: int = 60) -> Path:
    """A source tree, and one of everything else that `cp -a` preserves."""
    make_source_tree(root, files)
    (root / "empty").touch()
    (root / "empty folder").mkdir(mode=0o750)
    (root / "résumé\n.txt").write_text("an awkward name")
    (root / "large").write_bytes(noise(MiB + 1))
    (root / "large").chmod(0o751)
    (root / "hard link").hardlink_to(root / "large")
    (root / "link").symlink_to("large")
    (root / "dangling").symlink_to("/no/such/file")
    os.mkfifo(root / "pipe")
    os.utime(root / "empty", ns=(1, 1_234_567_890_123_456_789))
    return root


def digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe(path: Path) -> dict[str, object]:
    status = path.lstat()
    facts: dict[str, object] = {
        "mode": stat.filemode(status.st_mode),
        "owner": (status.st_uid, status.st_gid) if os.geteuid() == 0 else None,
        "mtime_ns": status.st_mtime_ns,
    }
    if stat.S_ISLNK(status.st_mode):
        facts["target"] = os.readlink(path)
    elif stat.S_ISREG(status.st_mode):
        facts |= {"size": status.st_size, "links": status.st_nlink, "sha256": digest(path)}
    return facts


def manifest(root: Path) -> Manifest:
    """Everything beneath `root`. Unlike os.walk, it lets no error pass."""
    entries = {}
    for path in root.iterdir():
        entries[path.name] = describe(path)
        if stat.S_ISDIR(path.lstat().st_mode):
            entries |= {f"{path.name}/{name}": facts for name, facts in manifest(path).items()}
    return entries


def assert_same_tree(root: Path, expected: Path | Manifest) -> None:
    wanted = manifest(expected) if isinstance(expected, Path) else expected
    found = manifest(root)
    assert wanted, "there is nothing to compare"
    differences = [
        f"{name!r}: {found.get(name)} in place of {wanted.get(name)}"
        for name in sorted(wanted.keys() | found.keys())
        if wanted.get(name) != found.get(name)
    ]
    assert not differences, f"{len(differences)} entries differ:\n" + "\n".join(differences[:10])


def flip_byte(path: Path, offset: int) -> None:
    with opened(path, os.O_RDWR) as descriptor:
        os.pwrite(descriptor, bytes([os.pread(descriptor, 1, offset)[0] ^ 0x40]), offset)


def files_containing(root: Path, *needles: bytes) -> list[Path]:
    """Those whose name or content has any of the needles."""
    found = []
    for path in root.rglob("*"):
        haystack = os.fsencode(path.relative_to(root))
        haystack += path.read_bytes() if path.is_file() else b""
        if any(needle in haystack for needle in needles):
            found.append(path)
    return found
