"""Measures sequential speed under each kind of signature, beside an unsigned volume."""

import argparse
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import measuring
from measuring import byte_size, positive, seconds_for
from reporting import markdown_table, report
from support.mounts import scratch_directory
from support.signing_keys import make_key
from support.trees import MiB
from workloads import local_volume, random_pool, read_file, write_file

UNSIGNED = "unsigned"
# One for each size of SHA-2, which is all that bulk data feels.
KEYS = {
    "Ed25519": ["ED25519"],
    "P-384": ["EC", "ec_paramgen_curve:P-384"],
    "P-521": ["EC", "ec_paramgen_curve:P-521"],
}


@dataclass(frozen=True)
class Speed:
    """In MB/s."""

    key: str
    write: float
    read: float


def measure(name: str, keys: Path, options: argparse.Namespace) -> Speed:
    settings = {} if name == UNSIGNED else {"signature": {"key_file": str(keys / name)}}
    with local_volume(options.dir, **settings) as volume:
        writing = seconds_for(partial(write_file, volume.mount() / "large", options.size))
        volume.remount()
        if not options.keep_caches:
            measuring.drop_caches()
        reading = seconds_for(partial(read_file, volume / "large"))
    return Speed(name, options.size / writing / 1e6, options.size / reading / 1e6)


def median_of(name: str, runs: list[Speed]) -> Speed:
    own = [run for run in runs if run.key == name]
    return Speed(
        name,
        statistics.median(run.write for run in own),
        statistics.median(run.read for run in own),
    )


def table(speeds: list[Speed]) -> str:
    rows = [["key", "write, MB/s", "against unsigned", "read, MB/s", "against unsigned"]]
    for speed in speeds:
        write = [f"{speed.write:,.0f}", f"{speed.write / speeds[0].write:.2f}×"]
        read = [f"{speed.read:,.0f}", f"{speed.read / speeds[0].read:.2f}×"]
        rows.append([speed.key, *write, *read])
    return markdown_table(rows)


def main() -> None:
    parser = measuring.new_parser("signing", __doc__)
    parser.add_argument("--keys", nargs="+", choices=KEYS, default=list(KEYS), help="the rows")
    parser.add_argument("--size", type=byte_size, default="1GiB", help="of the file")
    parser.add_argument("--repeats", type=positive, default=3, help="runs to take the median of")
    parser.add_argument("--keep-caches", action="store_true", help="leave the kernel's caches warm")
    options = measuring.parse(parser)

    random_pool()
    names = [UNSIGNED, *options.keys]
    with scratch_directory(options.dir) as keys:
        for name in options.keys:
            make_key(keys / name, *KEYS[name])
        runs = [measure(name, keys, options) for _ in range(options.repeats) for name in names]
    speeds = [median_of(name, runs) for name in names]
    method = (
        f"Medians of {options.repeats} runs, taken in turn, on three directories: a file of "
        f"{options.size / MiB:,.0f} MiB, written with fsync and read in a fresh mount."
    )
    report(options, method, table(speeds), speeds)


if __name__ == "__main__":
    main()
