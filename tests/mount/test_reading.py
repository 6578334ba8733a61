"""What reads cost at the backends: read modes, read-ahead and the disk cache."""

import os

import pytest

from support.commands import run, wait_until
from support.servers import Nginx
from support.trees import KiB, MiB, files_containing, flip_byte, noise, opened, write_synced

CONTENT = noise(4 * MiB)
OFFSETS = range(4 * MiB - 20 * KiB, 0, -400 * KiB)  # backwards, so that nothing is read ahead


def read_here_and_there(volume):
    with opened(volume / "file", os.O_RDONLY) as descriptor:
        for offset in OFFSETS:
            assert os.pread(descriptor, 4 * KiB, offset) == CONTENT[offset : offset + 4 * KiB]


@pytest.fixture
def remote(proxied, start):
    """Gives a fresh mount of "file" on three servers in a read mode, and their proxies."""

    def make(mode):
        nginx = start(Nginx, tls=False)
        volume, proxies = proxied(nginx, nginx, nginx, read=mode, timeout="10min")
        write_synced(volume.mount() / "file", CONTENT)
        volume.remount("-o", "ro")
        return volume, proxies

    return make


def test_minimal_reads_wait_for_a_slow_backend_and_ask_no_other(remote):
    volume, proxies = remote("minimal")
    for proxy in proxies:
        proxy.delay = 0.1
    read_here_and_there(volume)
    assert volume.counter("share_gets") == len(OFFSETS)


def test_greedy_reads_ask_every_backend_at_once(remote):
    volume, proxies = remote("greedy")
    for proxy in proxies:
        proxy.delay = 0.02
    before = [proxy.counts["GET"] for proxy in proxies]
    read_here_and_there(volume)
    wait_until(
        lambda: all(p.counts["GET"] - n >= len(OFFSETS) for p, n in zip(proxies, before)),
        "every backend has been asked for every read",
    )


@pytest.mark.parametrize("mode", ["hedged", "greedy"])
def test_a_read_does_not_wait_for_a_silent_backend_to_time_out(remote, mode):
    volume, proxies = remote(mode)
    for proxy in proxies:
        volume.remount("-o", "ro")
        proxy.freeze()
        read_here_and_there(volume)
        assert (volume / "file").read_bytes() == CONTENT
        proxy.thaw()


def test_a_sequential_read_fetches_each_byte_once_in_large_pieces(new_volume):
    volume = new_volume(read="minimal").init().mount()
    (volume / "file").write_bytes(noise(24 * MiB))
    volume.remount()
    assert (volume / "file").read_bytes() == noise(24 * MiB)
    assert volume.counter("share_bytes_read") < 1.1 * 24 * MiB
    assert volume.counter("share_gets") < 24 * MiB / (128 * KiB)


def test_small_files_read_in_the_order_of_writing_share_requests(new_volume):
    volume = new_volume(read="minimal").init().mount()
    for number in range(500):
        (volume / f"{number}").write_bytes(noise(10_000, number))
    volume.remount()
    run("ls", "-lR", volume.path)
    assert volume.counter("share_gets") == 0
    assert all((volume / f"{n}").read_bytes() == noise(10_000, n) for n in range(500))
    assert volume.counter("share_gets") < 50


SECRET = b"plain as the day" * (2 * MiB // 16)


@pytest.fixture
def cached(new_volume, scratch):
    """A mount whose cache of 8 MiB has seen "secret" read, and the cache's directory."""
    volume = new_volume(
        policies={"default": {"scheme": "rs"}},  # so that any encryption is the cache's own
        disk_cache={"directory": str(scratch / "cache"), "size": "8MiB"},
    )
    (volume.init().mount() / "secret").write_bytes(SECRET)
    volume.remount()
    assert (volume / "secret").read_bytes() == SECRET
    volume.remount()
    return volume, scratch / "cache"


def files_in(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]


def test_the_disk_cache_outlives_a_mount_and_is_encrypted(cached):
    volume, cache = cached
    assert (volume / "secret").read_bytes() == SECRET
    assert volume.counter("share_gets") == 0
    assert files_in(cache) and not files_containing(cache, b"plain as")


def test_the_disk_cache_keeps_to_its_size(cached):
    volume, cache = cached
    (volume / "large").write_bytes(noise(24 * MiB))
    volume.remount()
    assert (volume / "large").read_bytes() == noise(24 * MiB)
    volume.unmount()
    assert 2 * MiB < sum(path.stat().st_size for path in files_in(cache)) <= 8 * MiB


def test_a_damaged_disk_cache_is_read_past(cached):
    volume, cache = cached
    volume.unmount()
    for path in files_in(cache):
        flip_byte(path, path.stat().st_size // 2)
    assert (volume.mount() / "secret").read_bytes() == SECRET
    assert volume.counter("share_gets") > 0
