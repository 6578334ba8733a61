"""Measures the daemon's peak resident memory under a small budget and much work."""

import concurrent.futures
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import measuring
from measuring import byte_size, positive
from reporting import Figure, report_figures
from support.trees import KiB, MiB, inode_count, make_scattered
from support.volume import Volume
from workloads import DEADLINE_SECONDS, local_volume, read_file, write_file


def at_once(work: Callable[[str], None], count: int) -> None:
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(work, map(str, range(count))))


def peak_during(work: Callable[[], object], volume: Volume) -> int:
    volume.remount()
    work()
    volume.sync()
    assert volume.daemon
    return measuring.peak_resident_bytes(volume.daemon.pid)


def overwrite(path: Path) -> None:
    path.write_bytes(b"new")


def note_stall(
    name: str, remove: Callable[[Path], None], volume: Volume, stalls: list[Figure]
) -> None:
    """Times `df` again and again, until the old contents have been freed."""
    inodes, longest = inode_count(volume.path), 0.0
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        removal = pool.submit(remove, volume / "scattered")
        deadline = time.monotonic() + DEADLINE_SECONDS
        while time.monotonic() < deadline:
            is_done = removal.done()
            start = time.monotonic()
            count = inode_count(volume.path)
            longest = max(longest, time.monotonic() - start)
            if is_done and count < inodes + (remove is overwrite):
                break
            time.sleep(0.005)
        removal.result()
    stalls.append(Figure(f"{name}: longest stall", 1000 * longest, "ms", ""))


def main() -> None:
    parser = measuring.new_parser("memory", __doc__)
    parser.add_argument("--memory", type=byte_size, default="128MiB", help="the budget")
    parser.add_argument("--size", type=byte_size, default="10GiB", help="of the large file")
    parser.add_argument("--files", type=positive, default=200, help="to use at once")
    parser.add_argument("--file-size", type=byte_size, default="16MiB", help="of each of those")
    parser.add_argument("--extents", type=positive, default=4_000_000, help="of a file to remove")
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
        stalls: list[Figure] = []
        for verb, remove in ("removing", Path.unlink), ("overwriting", overwrite):
            name = f"{verb} a file of {options.extents:,} extents"
            make_scattered(volume / "scattered", options.extents)
            peaks[name] = peak_during(partial(note_stall, name, remove, volume, stalls), volume)
            (volume / "scattered").unlink(missing_ok=True)
    figures = [
        Figure(name, peak / MiB, "MiB", f"{peak / options.memory:.2f}× the budget")
        for name, peak in peaks.items()
    ] + stalls
    method = (
        f"Peak resident memory of the daemon with `memory: {options.memory / MiB:g}MiB`, on three "
        "directories; one run, each row in a fresh mount."
    )
    report_figures(options, method, figures)


if __name__ == "__main__":
    main()
