"""Measures what a snapshot, a look into it and a diff cost as the volume grows."""

import argparse
import json
import statistics
from collections.abc import Iterator
from functools import partial

import measuring
from measuring import positive, seconds_for
from reporting import Figure, Part, add_part_option, report_parts
from support.commands import strewfs
from support.history import FOLDER, diff, make_many
from support.volume import Volume
from workloads import local_volume

SNAPSHOTS = 9


def path_of(number: int) -> str:
    return f"{number // 100}/file{number}"


def loaded_bytes(volume: Volume) -> int:
    """What a mount fetches to have the whole catalog."""
    volume.cold_remount()
    volume.command("gc", "--dry-run")
    return int(volume.counter("bytes_read"))


def costs(count: int, options: argparse.Namespace) -> Iterator[Figure]:
    with local_volume(options.dir) as volume:
        make_many(volume.mount().path, count)
        whole = loaded_bytes(volume)
        seconds, added = [], []
        for number in range(SNAPSHOTS):
            (volume / path_of(number * count // SNAPSHOTS)).write_text("changed")
            volume.sync()
            before = volume.counter("bytes_written")
            seconds.append(seconds_for(partial(volume.command, "snapshot create", f"s{number}")))
            volume.sync()
            added.append(volume.counter("bytes_written") - before)
        yield Figure("a snapshot takes", 1e3 * statistics.median(seconds), "ms")
        yield Figure("it uploads, to all backends", max(added) / 1e3, "kB")

        volume.remount()
        before = volume.counter("bytes_read")
        (volume / FOLDER / "s4" / path_of(count // 3)).read_bytes()
        fetched = volume.counter("bytes_read") - before
        yield Figure("reading a file in it fetches", 100 * fetched / whole, "% of the metadata")

        before = volume.counter("bytes_read")
        assert len(diff(volume, "s3", "s4")) == 1
        fetched = volume.counter("bytes_read") - before
        yield Figure("a diff of one file fetches", fetched / 1e3, "kB")
        yield Figure("it takes", 1e3 * seconds_for(partial(diff, volume, "s3", "s4")), "ms")

        volume.unmount()
        words = volume.config_file, path_of(count // 3), volume.root / "copy", "--snapshot", "s4"
        fetched = json.loads(strewfs("export", *words, "--json").stdout)["fetched_bytes"]
        yield Figure("exporting that file fetches", 100 * fetched / whole, "% of the metadata")


def snapshots(options: argparse.Namespace) -> Iterator[Figure]:
    few, many = options.files // 100, options.files
    for small, large in zip(list(costs(few, options)), list(costs(many, options))):
        growth = f"{large.value / small.value:.2f}× that of {few:,}"
        yield Figure(f"{many:,} files: {large.name}", large.value, large.unit, growth)


PARTS = {
    "snapshots": Part(
        snapshots,
        f"One run, on three directories. One file changes before each of {SNAPSHOTS} snapshots; "
        "their time is the median, and their upload the largest. The metadata is what a cold "
        "mount loads.",
    ),
}


def main() -> None:
    parser = measuring.new_parser("history", __doc__)
    add_part_option(parser, PARTS)
    parser.add_argument("--files", type=positive, default=100_000, help="also run at a hundredth")
    report_parts(measuring.parse(parser), PARTS)


if __name__ == "__main__":
    main()
