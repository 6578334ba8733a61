"""Measures work under inputs that could make it grow faster than they do."""

import argparse
import contextlib
import os
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import measuring
from measuring import seconds_for
from network import remote_volume
from reporting import Figure, Measure, Part, add_part_option, report_parts
from support.memory import memory_growth
from support.proxy import Reply
from support.trees import KiB, MiB, noise, opened, write_synced
from workloads import BLOCK, local_volume, write_file

LISTING_HEAD = b'<D:multistatus xmlns:D="DAV:">'


def nest(top: Path, depth: int) -> None:
    """With a file in each folder, whose policy must be found."""
    top.mkdir()
    parent = os.open(top, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("d", dir_fd=parent)
        file = os.open("f", os.O_WRONLY | os.O_CREAT, dir_fd=parent)
        os.write(file, b"x")
        child = os.open("d", os.O_RDONLY, dir_fd=parent)
        os.close(file)
        os.close(parent)
        parent = child
    os.close(parent)


def set_attributes(file: Path, count: int) -> None:
    file.touch()
    for number in range(count):
        os.setxattr(file, f"user.{number}", bytes(64 * KiB))


def time_in_pieces(
    work: Callable[[Path, int], None], count: int, pieces: int, options: argparse.Namespace
) -> float:
    settings = {"policies": {"other": {"scheme": "shamir"}}, "directories": {"/other": "other"}}
    with local_volume(options.dir, **settings) as volume:
        volume.mount()
        return sum(
            seconds_for(partial(work, volume / f"{n}", count // pieces)) for n in range(pieces)
        )


def linear_work(options: argparse.Namespace) -> Iterator[Figure]:
    for work, count, what in (
        (nest, 2000, "nested folders under a directory rule"),
        (set_attributes, 700, "attributes of 64 KiB on one file"),
    ):
        whole, apart = (time_in_pieces(work, count, pieces, options) for pieces in (1, 10))
        growth = f"{whole / apart:.2f}× ten times {count // 10}"
        yield Figure(f"{count:,} {what}", whole, "s", growth)


def bad_listings(options: argparse.Namespace) -> Iterator[Figure]:
    for what, body, pause in (
        ("trickles for ever", LISTING_HEAD + b" " * MiB, 0.1),
        ("has 32 MB of tiny elements", LISTING_HEAD + b"<a/>" * 8_000_000, 0),
    ):
        reply = Reply(207, {}, body, pause=pause)
        with remote_volume(options.dir, timeout="1s", memory="16MiB") as (volume, proxies):
            write_synced(volume.mount() / "file", b"kept")
            proxies[0].inject(
                lambda request, forward, reply=reply: (
                    reply if "/data/" in request.target else forward(request)
                ),
                method="PROPFIND",
            )
            with memory_growth(volume) as growth:
                seconds = seconds_for(partial(volume.command, "gc", expect=(0, 3)))
        remark = f"{growth.size_bytes / MiB:.1f} MiB more memory"
        yield Figure(f"`gc`, when a listing {what}", seconds, "s", remark)


def scattered_writes(options: argparse.Namespace) -> Iterator[Figure]:
    size, writes, chance = 256 * MiB, 2400, random.Random(1)
    with local_volume(options.dir) as volume:
        write_file(volume.mount() / "image", size)
        before = volume.counter("bytes_written")
        for _ in range(2):
            with opened(volume / "image") as image:
                for number in range(writes):
                    os.pwrite(image, noise(BLOCK, number), chance.randrange(0, size, BLOCK))
                os.fsync(image)
            time.sleep(35)
        uploaded = volume.counter("bytes_written") - before
    name = f"uploads for two bursts of {writes:,} random writes to 256 MiB"
    yield Figure(name, uploaded / MiB, "MiB", f"{uploaded / (2 * writes * BLOCK):.2f}× the writes")


def small_stripes(options: argparse.Namespace) -> Iterator[Figure]:
    with local_volume(options.dir) as volume:
        volume.mount()
        for number in range(3000):
            write_synced(volume / f"{number}", noise(2000, number))
        volume.command("gc", "--grace", "0s", timeout=600)
        objects = sum(len(volume.objects(name)) for name in volume.backends)
    yield Figure("3,000 files of 2 kB, each synced, after `gc`", objects, "objects")


def second_copy(options: argparse.Namespace) -> Iterator[Figure]:
    """The copy is paced to last 8 s, so that a commit falls in its middle."""
    size, piece = 8 * MiB, 128 * KiB
    contents = [noise(size, number) for number in range(64)]
    with local_volume(options.dir, policies={"default": {"dedup": True}}) as volume:
        volume.mount()
        for number, content in enumerate(contents):
            (volume / f"first{number}").write_bytes(content)
        volume.sync()
        first = volume.stored_bytes()
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(opened(volume / f"second{n}")) for n in range(64)]
            start = time.monotonic()
            for offset in range(0, size, piece):
                time.sleep(max(0, start + 8 * offset / size - time.monotonic()))
                for file, content in zip(files, contents, strict=True):
                    os.write(file, content[offset : offset + piece])
        for command, when in ((["sync"], "at once"), (["gc", "--grace", "0s"], "after `gc`")):
            volume.command(*command)
            name = f"a second copy of 64 files of 8 MiB, side by side in 8 s, {when}"
            yield Figure(name, 100 * (volume.stored_bytes() / first - 1), "% more")


def chained(*measures: Measure) -> Measure:
    return lambda options: (figure for measure in measures for figure in measure(options))


PARTS = {
    "time": Part(
        chained(linear_work, bad_listings),
        "One run. The listings come from one of three WebDAV backends, with `timeout: 1s` and "
        "`memory: 16MiB`.",
    ),
    "space": Part(
        chained(scattered_writes, small_stripes, second_copy),
        "One run, counted over three backends. The random writes have 4 KiB, and each burst is "
        "followed by 35 s of rest. The second copy is under `dedup: true`.",
    ),
}


def main() -> None:
    parser = measuring.new_parser("bounds", __doc__)
    add_part_option(parser, PARTS)
    report_parts(measuring.parse(parser), PARTS)


if __name__ == "__main__":
    main()
