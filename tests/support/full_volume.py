"""Filling a volume whose accounts are small, and checking what it holds afterwards."""

import errno

from support.commands import strewfs
from support.trees import MiB, fails_with, noise, write_synced

SMALL = 300_000


def fill(volume):
    """Returns the files that were accepted. The last of them cannot be stored."""
    accepted = {}
    with fails_with(errno.ENOSPC):
        for number in range(200):
            (volume / f"small{number}").write_bytes(noise(SMALL, number))
            accepted[f"small{number}"] = noise(SMALL, number)
            if number % 8 == 7:
                write_synced(volume / "tick", b"")
    assert volume.status()["pending_bytes"] > 0
    return accepted


def assert_holds(volume, files):
    assert {name: (volume / name).read_bytes() for name in files} == files


def assert_freeing_makes_room(volume, free, name):
    """Fills the volume, and then has `free` take the contents of the file `name` away."""
    accepted = fill(volume)
    free(volume / name)
    volume.command("gc", "--grace", "0s")
    write_synced(volume / "after", noise(4 * MiB, 1))
    volume.cold_remount()
    assert_holds(volume, accepted | {"after": noise(4 * MiB, 1)})
    strewfs("scrub", volume.path)
