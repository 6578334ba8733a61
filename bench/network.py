"""Measures a default volume on three slow links, against what those links allow.

The backends are WebDAV, each behind its own proxy that adds the delay and limits the rate.
"""

import argparse
import contextlib
import os
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import measuring
from measuring import byte_size, positive, seconds_for
from reporting import Figure, report_figures
from support.mounts import scratch_directory
from support.proxy import Proxy
from support.servers import Nginx
from support.trees import MiB, opened
from support.volume import Volume
from workloads import BLOCK, random_offsets, random_pool, read_file, write_file

BACKENDS, DATA_SHARES = 3, 2


@contextlib.contextmanager
def remote_volume(parent: Path | None) -> Iterator[tuple[Volume, list[Proxy]]]:
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(scratch_directory(parent))
        nginx = stack.enter_context(Nginx(root / "nginx", tls=False))
        proxies = [stack.enter_context(Proxy(nginx)) for _ in range(BACKENDS)]
        volume = Volume(root, {f"b{i}": proxy.config(f"b{i}") for i, proxy in enumerate(proxies)})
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


def main() -> None:
    parser = measuring.new_parser("network", __doc__)
    parser.add_argument("--delay", type=positive, default=50, help="ms a request")
    parser.add_argument("--slow-delay", type=positive, default=1000, help="ms, on the slow link")
    parser.add_argument("--rate", type=positive, default=20, help="MB/s a link")
    parser.add_argument("--size", type=byte_size, default="512MiB", help="of the file")
    parser.add_argument("--reads", type=positive, default=200, help="random reads")
    options = measuring.parse(parser)

    random_pool()
    with remote_volume(options.dir) as (volume, proxies):
        for proxy in proxies:
            proxy.delay, proxy.bytes_per_second = options.delay / 1000, options.rate * 1e6
        figures = [*throughput(volume, options), *latency(volume, proxies[0], options)]
    method = (
        f"One run, on three WebDAV backends at {options.delay} ms a request and {options.rate} "
        f"MB/s each: a file of {options.size / MiB:,.0f} MiB, written with fsync and read in a "
        f"fresh mount, and {options.reads} random reads."
    )
    report_figures(options, method, figures)


if __name__ == "__main__":
    main()
