"""Cloud mounts upload inside `close`, where strewfs sees no progress."""

import contextlib

import pytest

from support.proxy import Proxy
from support.rclone import CloudMount
from support.servers import Nginx, running
from support.trees import MiB, noise, write_synced


@pytest.mark.parametrize(("durability", "size"), [("backends", 3 * MiB), ("local", 6 * MiB)])
def test_a_copy_over_cloud_mounts_on_a_slow_line_is_only_slow(
    new_volume, start, scratch, scaled, durability, size
):
    # Scaled down, the eight uploads that a backend may run still take longer than the timeout.
    size, rate, settings = scaled(
        (size, 1_500_000, {"timeout": "5s", "policies": {"default": {"stripe_size": "768KiB"}}}),
        soak=(100 * MiB, 1_250_000, {}),
    )
    with contextlib.ExitStack() as stack:
        line = stack.enter_context(Proxy(start(Nginx, tls=False)))
        backends = {}
        for name in "a", "b", "c":
            mount = stack.enter_context(running(CloudMount, scratch / name, server=line))
            backends[name] = mount.config(name)
        volume = new_volume(backends, durability=durability, **settings).init().mount()
        line.bytes_per_second = rate
        write_synced(volume / "file", noise(size))
        volume.sync()
        line.bytes_per_second = None
        assert "no answer for" not in volume.log
        volume.cold_remount()
        assert (volume / "file").read_bytes() == noise(size)
        volume.unmount()
