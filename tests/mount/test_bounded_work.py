"""Work and memory grow no faster than the input does, and `memory` is a bound."""

import concurrent.futures
import contextlib
import errno
import os
import time
from pathlib import Path

import pytest

from support.commands import run, wait_until
from support.memory import memory_growth
from support.servers import Nginx
from support.trees import KiB, MiB, fails_with, noise, opened


def bytes_read(volume):
    """By the daemon, from the kernel and from its catalog."""
    return int(Path(f"/proc/{volume.daemon.pid}/io").read_text().split()[1])


def test_a_new_attribute_does_not_load_the_values_of_the_others(new_volume):
    volume = new_volume(memory="16MiB").init().mount()
    (volume / "file").touch()
    costs = []
    for part in range(4):
        before = bytes_read(volume)
        for number in range(60):
            os.setxattr(volume / "file", f"user.{part}.{number}", bytes(64 * KiB))
        costs.append(bytes_read(volume) - before)
    assert costs[3] < 2 * costs[1] + 8 * MiB

    volume.remount()
    before = bytes_read(volume)
    assert len(os.listxattr(volume / "file")) == 240
    assert bytes_read(volume) - before < 240 * 64 * KiB / 4


def test_many_waiting_writers_stay_within_the_budget(start, proxied):
    server = start(Nginx, tls=False)
    volume, proxies = proxied(server, server, server, timeout="1h", memory="64MiB")
    volume.mount()
    contents = [b"a readable start" + noise(MiB - 16, number) for number in range(200)]

    def write(number):
        (volume / f"{number}").write_bytes(contents[number])

    with memory_growth(volume) as growth, concurrent.futures.ThreadPoolExecutor(200) as pool:
        for proxy in proxies:
            proxy.freeze()
        try:
            writes = [pool.submit(write, number) for number in range(200)]
            time.sleep(2)
            run("stat", "-f", volume.path, timeout=20)
            assert sum(not each.done() for each in writes) > 128
            held = [
                path.read_bytes()
                for path in Path(f"/proc/{volume.daemon.pid}/fd").iterdir()
                if os.path.realpath(path).startswith(f"{volume.state_dir}/#")
            ]
        finally:
            for proxy in proxies:
                proxy.thaw()
        assert [each.result() for each in writes] == [None] * 200
        volume.sync()
    assert growth.size_bytes < 64 * MiB
    assert held and not any(b"readable" in each for each in held)
    volume.cold_remount()
    assert all((volume / f"{n}").read_bytes() == content for n, content in enumerate(contents))


def test_a_link_is_given_little_until_it_has_shown_its_speed(start, proxied):
    server = start(Nginx, tls=False)
    volume, proxies = proxied(server, server, server, timeout="2s", commit_interval="1h")
    content, accepted = noise(16 * MiB), 0
    with opened(volume.mount() / "file") as file:
        for proxy in proxies:
            proxy.freeze()
        try:
            with fails_with(errno.EIO):
                while accepted < len(content):
                    accepted += os.write(file, content[accepted : accepted + 128 * KiB])
        finally:
            for proxy in proxies:
                proxy.thaw()
        assert MiB <= accepted <= 3 * MiB
        wait_until(lambda: volume.status()["state"] == "healthy", "the backends are back")
        os.fsync(file)
    volume.cold_remount()
    assert (volume / "file").read_bytes() == content[:accepted]


def write_side_by_side(volume, name, contents, commit_at):
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(opened(volume / f"{name}{n}")) for n in range(len(contents))]
        for offset in range(0, len(contents[0]), 128 * KiB):
            if offset in commit_at:
                os.fsync(files[0])
            for file, content in zip(files, contents, strict=True):
                os.write(file, content[offset : offset + 128 * KiB])
    volume.sync()


def test_files_written_side_by_side_are_deduplicated_wherever_commits_fall(new_volume):
    volume = new_volume(policies={"default": {"dedup": True}}).init().mount()
    contents = [noise(MiB, number) for number in range(64)]
    write_side_by_side(volume, "first", contents, [384 * KiB])
    write_side_by_side(volume, "second", contents, [128 * KiB, 256 * KiB, 768 * KiB])
    volume.command("gc", "--grace", "0s")
    assert volume.stored_bytes() < 1.05 * 1.5 * 64 * MiB
    volume.cold_remount()
    for name in "first", "second":
        assert [(volume / f"{name}{number}").read_bytes() for number in range(64)] == contents


@pytest.mark.parametrize("change", ["overwrite", "punch", "truncate"])
def test_a_chunk_that_changes_after_a_commit_is_finished_with_its_new_bytes(new_volume, change):
    volume = new_volume(policies={"default": {"dedup": True}}).init().mount()
    start = bytearray(noise(20_000))
    with opened(volume / "file") as file:
        os.write(file, start)
        os.fsync(file)
        if change == "overwrite":
            start[100:103] = b"new"
            os.pwrite(file, b"new", 100)
        elif change == "punch":
            start[:4096] = bytes(4096)
            run("fallocate", "--punch-hole", "--length", "4096", volume / "file")
        else:
            start[5000:] = bytes(15_000)
            os.ftruncate(file, 5000)
        os.pwrite(file, noise(MiB, 1), len(start))
    volume.cold_remount()
    assert (volume / "file").read_bytes() == start + noise(MiB, 1)
