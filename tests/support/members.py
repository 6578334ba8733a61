"""Changing a volume's backends, and seeing what each one holds."""

import json
import re

import pytest

from support.trees import KiB, assert_same_tree, manifest, noise, write_synced

SHARE = re.compile(r"data/../([0-9a-f]{32})-([0-9a-f]+)-")
EITHER_WAY = pytest.mark.parametrize("mounted", [True, False], ids=["mounted", "unmounted"])


def fill(volume, mounted=True, folders=("",)):
    """Mounts it and writes some stripes. Gives the manifest."""
    volume.mount()
    for folder in folders:
        (volume / folder).mkdir(exist_ok=True)
        for size in 10, 300 * KiB:
            write_synced(volume / folder / str(size), noise(size, folder))
    content = manifest(volume.path)
    if not mounted:
        volume.unmount()
    return content


def change(volume, action, name, *flags, **options):
    volume.save_config()
    result = volume.command(f"backend {action}", name, "--json", *flags, **options)
    return json.loads(result.stdout) if result.stdout else result.stderr


def move(volume, name, place):
    volume.config["backends"][name] = str(volume.root / place)


def assert_survives_any_loss(volume, content):
    if volume.daemon:
        assert volume.status()["problems"] == []
        volume.unmount()
    assert volume.status()["state"] == "healthy"
    for name in volume.backends:
        with volume.without(name):
            volume.cold_remount("-o", "ro")
            assert_same_tree(volume.path, content)
            volume.unmount()


def everything_stored(volume):
    return {path: path.read_bytes() for path in volume.root.glob("b*/**/*") if path.is_file()}


def shares_in(place):
    """Pairs of a stripe id and a share number, sorted."""
    found = (SHARE.search(str(path)) for path in place.glob("data/*/*"))
    return sorted((share[1], int(share[2], 16)) for share in found)
