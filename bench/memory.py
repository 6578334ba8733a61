"""Measures the daemon's peak resident memory under a small budget and much work."""

import argparse
import concurrent.futures
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial

import measuring
from measuring import byte_size, positive
from reporting import Figure, Part, add_part_option, report_parts
from support.trees import KiB, MiB, inode_count, make_scattered
from support.volume import Volume
from workloads import DEADLINE_SECONDS, local_volume, read_file, write_file


def at_once(work: Callable[[str], None], count: int) -> None:
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(work, map(str, range(count))))


def peak_during(name: str, work: Callable[[], object], volume: Volume) -> Figure:
    volume.remount()
    work()
    volume.sync()
    return peak_figure(name, volume)


def peak_figure(name: str, volume: Volume) -> Figure:
    assert volume.daemon
    peak, budget = measuring.peak_resident_bytes(volume.daemon.pid), volume.config["memory"]
    return Figure(name, peak / MiB, "MiB", f"{peak / byte_size(budget):.2f}× the budget")


def streams(options: argparse.Namespace) -> Iterator[Figure]:
    settings = {"policies": {"dedup": {"dedup": True}}, "directories": {"/dedup": "dedup"}}
    with local_volume(options.dir, memory=options.memory, **settings) as volume:

        def write_many(prefix: str = "") -> None:
            at_once(lambda n: write_file(volume / f"{prefix}{n}", options.file_size), options.files)

        def read_many() -> None:
            at_once(lambda name: read_file(volume / name, 128 * KiB), options.files)

        def write_and_read_many() -> None:
            at_once(lambda half: write_many("new") if half == "0" else read_many(), 2)

        (volume.mount() / "dedup").mkdir()
        large = f"one file of {options.size / MiB:,.0f} MiB"
        many = f"{options.files} files of {options.file_size / MiB:g} MiB at once"
        tasks: dict[str, Callable[[], object]] = {
            "idle": lambda: None,
            f"writing {large}": partial(write_file, volume / "large", options.size),
            f"reading {large}": partial(read_file, volume / "large"),
            f"writing {many}": write_many,
            f"reading {many}": read_many,
            f"reading those, and writing {options.files} more": write_and_read_many,
            f"writing {many}, under dedup": partial(write_many, "dedup/"),
        }
        for name, work in tasks.items():
            yield peak_during(name, work, volume)


def longest_stall(remove: Callable[[], object], inodes_left: int, volume: Volume) -> float:
    """Times `df` again and again, until the old contents have been freed."""
    longest, deadline = 0.0, time.monotonic() + DEADLINE_SECONDS
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        removal = pool.submit(remove)
        while time.monotonic() < deadline:
            is_done = removal.done()
            start = time.monotonic()
            count = inode_count(volume.path)
            longest = max(longest, time.monotonic() - start)
            if is_done and count == inodes_left:
                removal.result()
                return longest
            time.sleep(0.005)
    raise TimeoutError("the file was not freed")


def removal(options: argparse.Namespace) -> Iterator[Figure]:
    """The volume is made once, and copied back for each way to remove its file."""
    with local_volume(options.dir, memory=options.removal_memory) as volume:
        file = volume / "scattered"
        volume.mount()
        make_scattered(file, options.extents)
        volume.unmount()
        places = [volume.state_dir, *map(volume.directory, volume.backends)]
        for place in places:
            shutil.copytree(place, f"{place}.kept")
        for verb, remove, inodes_left in (
            ("removing", file.unlink, 1),
            ("truncating", partial(os.truncate, file, 0), 2),
            ("overwriting", partial(file.write_bytes, b"new"), 2),
        ):
            for place in places:
                shutil.rmtree(place)
                shutil.copytree(f"{place}.kept", place)
            os.sync()
            name = f"{verb} a file of {options.extents:,} extents"
            stall = longest_stall(remove, inodes_left, volume.mount())
            volume.sync()
            yield peak_figure(f"{name}: memory", volume)
            yield Figure(f"{name}: longest stall", 1000 * stall, "ms")
            volume.unmount()


PARTS = {
    "streams": Part(
        streams,
        "Peak resident memory of the daemon with `memory: {memory}`, on three directories. One "
        "run, each row in a fresh mount.",
    ),
    "removal": Part(
        removal,
        "One run with `memory: {removal_memory}`. A stall is the longest that `df`, called every "
        "5 ms, takes until the old contents are freed.",
    ),
}


def main() -> None:
    parser = measuring.new_parser("memory", __doc__)
    add = parser.add_argument
    add_part_option(parser, PARTS)
    add("--memory", default="128MiB", help="the budget")
    add("--size", type=byte_size, default="10GiB", help="of the large file")
    add("--files", type=positive, default=200, help="to use at once")
    add("--file-size", type=byte_size, default="16MiB", help="of each of those")
    add("--extents", type=positive, default=4_000_000, help="of a file to remove")
    add("--removal-memory", default="64MiB", help="the budget for that")
    report_parts(measuring.parse(parser), PARTS)


if __name__ == "__main__":
    main()
