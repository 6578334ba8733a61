"""Measures the daemon's peak resident memory under a small budget and much work."""

import concurrent.futures
from collections.abc import Callable
from functools import partial

import measuring
from measuring import byte_size, positive
from reporting import Figure, report_figures
from support.trees import KiB, MiB
from support.volume import Volume
from workloads import local_volume, read_file, write_file


def at_once(work: Callable[[str], None], count: int) -> None:
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(work, map(str, range(count))))


def peak_during(work: Callable[[], object], volume: Volume) -> int:
    volume.remount()
    work()
    volume.sync()
    assert volume.daemon
    return measuring.peak_resident_bytes(volume.daemon.pid)


def main() -> None:
    parser = measuring.new_parser("memory", __doc__)
    parser.add_argument("--memory", type=byte_size, default="128MiB", help="the budget")
    parser.add_argument("--size", type=byte_size, default="10GiB", help="of the large file")
    parser.add_argument("--files", type=positive, default=200, help="to use at once")
    parser.add_argument("--file-size", type=byte_size, default="16MiB", help="of each of those")
    options = measuring.parse(parser)

    with local_volume(options.dir, memory=f"{options.memory // KiB}KiB") as volume:
        large = f"one file of {options.size / MiB:,.0f} MiB"
        many = f"{options.files} files of {options.file_size / MiB:g} MiB at once"
        tasks: dict[str, Callable[[], object]] = {
            "idle": lambda: None,
            f"writing {large}": partial(write_file, volume / "large", options.size),
            f"reading {large}": partial(read_file, volume / "large"),
            f"writing {many}": lambda: at_once(
                lambda name: write_file(volume / name, options.file_size), options.files
            ),
            f"reading {many}": lambda: at_once(
                lambda name: read_file(volume / name, 128 * KiB), options.files
            ),
        }
        peaks = {name: peak_during(work, volume) for name, work in tasks.items()}
    figures = [
        Figure(name, peak / MiB, "MiB", f"{peak / options.memory:.2f}× the budget")
        for name, peak in peaks.items()
    ]
    method = (
        f"Peak resident memory of the daemon with `memory: {options.memory / MiB:g}MiB`, on three "
        "directories; one run, each row in a fresh mount."
    )
    report_figures(options, method, figures)


if __name__ == "__main__":
    main()
