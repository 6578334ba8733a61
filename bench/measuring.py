"""What every benchmark measures with: the clock, cold caches and a daemon's resources."""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from support.commands import STREWFS, wait_until


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def drop_caches() -> None:
    os.sync()
    try:
        Path("/proc/sys/vm/drop_caches").write_text("3")
    except OSError as error:
        sys.exit(f"cannot drop the kernel's caches: {error}; run as root, or pass --keep-caches")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_for_zombie(pid: int) -> None:
    """Until a child has exited. It is not reaped, so that its CPU time can still be read."""
    flags = os.WEXITED | os.WNOWAIT | os.WNOHANG
    wait_until(lambda: os.waitid(os.P_PID, pid, flags), "the daemon exits", timeout=600)


def peak_resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?(?:([KMG])(?:i?B)?)?", text, re.IGNORECASE)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64M or 1GiB")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"bench/run {name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--dir", type=Path, help="where to work, in place of $TMPDIR")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures here")
    parser.add_argument("--docs", action="store_true", help="also update docs/performance.md")
    parser.set_defaults(name=name)
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if not STREWFS.exists():
        parser.error(f"{STREWFS} is missing; run scripts/build, or set STREWFS")
    return options


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
