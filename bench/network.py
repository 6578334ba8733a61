"""Measures a default volume on slow links, against what those links allow.

The backends are WebDAV, behind proxies that add the delay and limit the rate.
"""

import argparse
import concurrent.futures
import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import measuring
from measuring import byte_size, positive, seconds_for
from reporting import Figure, Part, add_part_option, report_parts
from support.mounts import scratch_directory
from support.proxy import Proxy
from support.servers import Nginx
from support.trees import MiB, noise, opened, write_synced
from support.volume import Volume
from workloads import BLOCK, random_offsets, random_pool, read_file, write_file

BACKENDS, DATA_SHARES = 3, 2
LINE_BYTES_PER_SECOND = 10e6 / 8
SAVES = 5


@contextlib.contextmanager
def remote_volume(
    parent: Path | None, links: int = BACKENDS, **settings: Any
) -> Iterator[tuple[Volume, list[Proxy]]]:
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(scratch_directory(parent))
        nginx = stack.enter_context(Nginx(root / "nginx", tls=False))
        proxies = [stack.enter_context(Proxy(nginx)) for _ in range(links)]
        backends = {f"b{i}": proxies[i % links].config(f"b{i}") for i in range(BACKENDS)}
        volume = Volume(root, backends, **settings)
        stack.callback(volume.close)
        yield volume.init(), proxies


def throughput(volume: Volume, options: argparse.Namespace) -> Iterator[Figure]:
    writing = seconds_for(partial(write_file, volume.mount() / "large", options.size))
    volume.remount()
    reading = seconds_for(partial(read_file, volume / "large"))
    # Writing also sends parity; reading can draw data from every link, as the shares rotate.
    for name, seconds, links in ("write", writing, DATA_SHARES), ("read", reading, BACKENDS):
        speed, limit = options.size / seconds / 1e6, links * options.rate
        yield Figure(f"sequential {name}", speed, "MB/s", f"{speed / limit:.0%} of {limit} MB/s")


def read_milliseconds(path: Path, count: int) -> list[float]:
    with opened(path, os.O_RDONLY) as descriptor:
        reads = (partial(os.pread, descriptor, BLOCK, at) for at in random_offsets(path, count))
        return sorted(1000 * seconds_for(read) for read in reads)


def latency(volume: Volume, slow: Proxy, options: argparse.Namespace) -> Iterator[Figure]:
    volume.remount()
    healthy = statistics.median(read_milliseconds(volume / "large", options.reads))
    trips = f"{healthy / options.delay:.2f} round trips"
    yield Figure("cold 4 KiB read, median", healthy, "ms", trips)

    volume.remount()
    slow.delay = options.slow_delay / 1000
    times = read_milliseconds(volume / "large", options.reads)
    for name, value in ("median", statistics.median(times)), ("99th percentile", percentile(times)):
        title = f"with one backend at {options.slow_delay} ms, {name}"
        yield Figure(title, value, "ms", f"{value / healthy:.2f}× the healthy median")


def percentile(ascending: list[float]) -> float:
    return ascending[(99 * len(ascending) - 1) // 100]


def three_links(options: argparse.Namespace) -> Iterator[Figure]:
    with remote_volume(options.dir) as (volume, proxies):
        for proxy in proxies:
            proxy.delay, proxy.bytes_per_second = options.delay / 1000, options.rate * 1e6
        yield from throughput(volume, options)
        yield from latency(volume, proxies[0], options)


def saves_beside_upload(volume: Volume, line: Proxy, name: str) -> Iterator[Figure]:
    """The upload would take two minutes, so it is broken off after the last save."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        start, sent = time.monotonic(), line.counts["bytes_up"]
        upload = pool.submit(write_file, volume / "large", 100 * MiB)
        try:
            times = []
            for number in range(SAVES):
                time.sleep(3)
                save = partial(write_synced, volume / "document", noise(31_000, number))
                times.append(seconds_for(save))
            speed = (line.counts["bytes_up"] - sent) / (time.monotonic() - start)
            if upload.done():
                upload.result()
        finally:
            volume.abort()
    yield Figure(f"{name}: a save, median", statistics.median(times), "s")
    yield Figure(f"{name}: a save, longest", max(times), "s")
    share = f"{speed / LINE_BYTES_PER_SECOND:.0%} of the line"
    yield Figure(f"{name}: uploads meanwhile", 8 * speed / 1e6, "Mbit/s", share)


def one_line(options: argparse.Namespace) -> Iterator[Figure]:
    for durability in options.durability:
        settings = {} if durability == "backends" else {"durability": durability}
        with remote_volume(options.dir, 1, **settings) as (volume, (line,)):
            line.delay, line.bytes_per_second = options.delay / 1000, LINE_BYTES_PER_SECOND
            yield from saves_beside_upload(volume.mount(), line, f"`durability: {durability}`")


PARTS = {
    "links": Part(
        three_links,
        "One run, on three WebDAV backends at {delay} ms a request and {rate} MB/s each: a file of "
        "{size:,} bytes, written with fsync and read in a fresh mount, and {reads} random reads.",
    ),
    "saves": Part(
        one_line,
        "Three WebDAV backends share one line of 10 Mbit/s, at {delay} ms a request. While a file "
        f"of 100 MiB goes up, one of 31 kB is saved with fsync {SAVES} times, 3 s apart.",
    ),
}


def main() -> None:
    parser = measuring.new_parser("network", __doc__)
    parser.add_argument("--delay", type=positive, default=50, help="ms a request")
    parser.add_argument("--slow-delay", type=positive, default=1000, help="ms, on the slow link")
    parser.add_argument("--rate", type=positive, default=20, help="MB/s a link")
    parser.add_argument("--size", type=byte_size, default="512MiB", help="of the file")
    parser.add_argument("--reads", type=positive, default=200, help="random reads")
    parser.add_argument(
        "--durability", nargs="+", default=["backends", "local"], help="to save under"
    )
    add_part_option(parser, PARTS)
    options = measuring.parse(parser)

    random_pool()
    report_parts(options, PARTS)


if __name__ == "__main__":
    main()
