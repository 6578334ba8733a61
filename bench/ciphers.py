"""Times each AES mode under RSA and ECC signatures, at three strengths, on slow links.

This is the experiment of Contiu, Leblond and Réveillère (DAIS 2017), through a real mount. A read
fetches a whole file from the backends; a write makes a file and calls fsync, so it signs a commit.
For a look in two minutes: bench/run ciphers --shrink 512 --operations 20 --jobs 9
"""

import argparse
import contextlib
import itertools
import math
import os
import random
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import measuring
from measuring import cpu_seconds, positive, progress, seconds_for
from reporting import markdown_table, report
from support.commands import TOOLS
from support.mounts import scratch_directory
from support.proxy import Proxy
from support.servers import Nginx
from support.signing_keys import make_key
from support.trees import KiB, MiB, opened
from support.volume import Volume
from workloads import random_pool, read_file, write_file

MODES = ["ctr", "gcm", "cbc"]
STRENGTHS = [128, 192, 256]
KEYS = {"ECC": ["P-256", "P-384", "P-521"], "RSA": ["3072", "7680", "15360"]}
READ_PERCENTS = [5, 50, 95, 100]
FILES_TO_READ = 8  # of each kind of sizes
SMALLEST, LARGEST = KiB, 64 * MiB
SIZES: dict[str, Callable[[random.Random], float]] = {
    "mostly small": lambda chance: chance.lognormvariate(math.log(256 * KiB) - 0.5, 1),
    "uniform": lambda chance: chance.uniform(SMALLEST, LARGEST),
    "mostly large": lambda chance: chance.triangular(SMALLEST, LARGEST, LARGEST),
}


@dataclass(frozen=True)
class Setup:
    family: str
    strength: int
    mode: str

    @property
    def key(self) -> str:
        return KEYS[self.family][STRENGTHS.index(self.strength)]


@dataclass(frozen=True)
class Operation:
    name: str
    bytes_to_write: int = 0  # 0: it reads


@dataclass(frozen=True)
class Sample:
    """The times are of one operation, on average; the CPU time is the daemon's."""

    setup: Setup
    sizes: str
    read_percent: int
    milliseconds: float
    cpu_milliseconds: float


def key_file(setup: Setup, folder: Path) -> Path:
    """Kept between runs, since the largest RSA key takes minutes to draw."""
    path = folder / f"{setup.family}-{setup.key}.pem"
    if not path.with_suffix(".pub").exists():
        progress(f"drawing {path.name}")
        folder.mkdir(parents=True, exist_ok=True)
        if setup.family == "RSA":
            make_key(path, "RSA", f"rsa_keygen_bits:{setup.key}")
        else:
            make_key(path, "EC", f"ec_paramgen_curve:{setup.key}")
    return path


def draw_size(sizes: str, chance: random.Random, options: argparse.Namespace) -> int:
    shrink: int = options.shrink
    return math.ceil(min(max(SIZES[sizes](chance), SMALLEST), LARGEST) / shrink)


def plan(sizes: str, read_percent: int, options: argparse.Namespace) -> list[Operation]:
    """The same for every setup."""
    chance = random.Random(f"{sizes} {read_percent}")
    reads = round(options.operations * read_percent / 100)
    operations = [Operation(f"{sizes} {number % FILES_TO_READ}") for number in range(reads)]
    for number in range(reads, options.operations):
        size = draw_size(sizes, chance, options)
        operations.append(Operation(f"{sizes} {read_percent}-{number}", size))
    return chance.sample(operations, len(operations))


@contextlib.contextmanager
def remote_volume(
    setup: Setup, nginx: Nginx, options: argparse.Namespace
) -> Iterator[tuple[Volume, list[Proxy]]]:
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(scratch_directory(options.dir))
        proxies = [stack.enter_context(Proxy(nginx)) for _ in range(3)]
        volume = Volume(
            root,
            {f"b{i}": proxy.config(f"{root.name}-{i}") for i, proxy in enumerate(proxies)},
            policies={"default": {"cipher": f"aes-{setup.strength}-{setup.mode}"}},
            signature={"key_file": str(key_file(setup, options.key_dir))},
        )
        stack.callback(volume.close)
        yield volume.init(), proxies


def store_files_to_read(folder: Path, options: argparse.Namespace) -> None:
    """Each in a commit of its own, or reading one would fetch its neighbours too."""
    for sizes in SIZES:
        chance = random.Random(sizes)
        for number in range(FILES_TO_READ):
            write_file(folder / f"{sizes} {number}", draw_size(sizes, chance, options))


def perform(folder: Path, operations: list[Operation]) -> None:
    for operation in operations:
        path = folder / operation.name
        if operation.bytes_to_write:
            write_file(path, operation.bytes_to_write)
            continue
        read_file(path)
        with opened(path, os.O_RDONLY) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def measure(nginx: Nginx, options: argparse.Namespace, setup: Setup) -> list[Sample]:
    plans = {key: plan(*key, options) for key in itertools.product(SIZES, READ_PERCENTS)}
    samples = []
    with remote_volume(setup, nginx, options) as (volume, proxies):
        store_files_to_read(volume.mount().path, options)
        volume.remount()
        assert volume.daemon
        for proxy in proxies:
            proxy.delay = options.delay / 1000
        for key, operations in plans.items():
            cpu_before = cpu_seconds(volume.daemon.pid)
            seconds = seconds_for(partial(perform, volume.path, operations))
            cpu = cpu_seconds(volume.daemon.pid) - cpu_before
            each = 1000 / len(operations)
            samples.append(Sample(setup, *key, seconds * each, cpu * each))
    progress(f"aes-{setup.strength}-{setup.mode} under {setup.family} {setup.key}: done")
    return samples


def table(samples: list[Sample]) -> str:
    """A figure is the mean over what its row and column leave open."""

    def mean(chosen: Iterator[float]) -> str:
        return f"{statistics.mean(chosen):.0f}"

    rows = [["ms an operation", *(f"{p}% reads" for p in READ_PERCENTS), *SIZES, "CPU"]]
    for setup in dict.fromkeys(sample.setup for sample in samples):
        own = [sample for sample in samples if sample.setup == setup]
        rows.append(
            [
                f"aes-{setup.strength}-{setup.mode}, {setup.family} {setup.key}",
                *(mean(s.milliseconds for s in own if s.read_percent == p) for p in READ_PERCENTS),
                *(mean(s.milliseconds for s in own if s.sizes == sizes) for sizes in SIZES),
                f"{statistics.mean(s.cpu_milliseconds for s in own):.1f}",
            ]
        )
    return markdown_table(rows)


def main() -> None:
    parser = measuring.new_parser("ciphers", __doc__)
    add = parser.add_argument
    add("--strengths", nargs="+", type=int, choices=STRENGTHS, default=STRENGTHS, help="in bits")
    add("--shrink", type=positive, default=1, help="divides every file's size")
    add("--operations", type=positive, default=40, help="for each mix and kind of sizes")
    add("--delay", type=positive, default=50, help="ms a request")
    add("--jobs", type=positive, default=1, help="volumes at once, all RSA or all ECC")
    add("--key-dir", type=Path, default=TOOLS.parent / "bench-keys", help="keeps the test keys")
    options = measuring.parse(parser)

    random_pool()
    samples: list[Sample] = []
    for family in KEYS:
        setups = [Setup(family, *rest) for rest in itertools.product(options.strengths, MODES)]
        for setup in setups:
            key_file(setup, options.key_dir)
        for start in range(0, len(setups), options.jobs):
            with (
                scratch_directory(options.dir) as root,  # for one batch, to bound the space
                Nginx(root / "nginx", tls=False) as nginx,
                ThreadPoolExecutor(options.jobs) as jobs,
            ):
                batch = setups[start : start + options.jobs]
                samples += itertools.chain(*jobs.map(partial(measure, nginx, options), batch))
    method = (
        f"One run, {options.jobs} volumes at a time, each on three WebDAV backends at "
        f"{options.delay} ms a request: {options.operations} operations for each mix and kind of "
        f"sizes, on files of up to {LARGEST / options.shrink / KiB:,.0f} KiB."
    )
    report(options, method, table(samples), samples)


if __name__ == "__main__":
    main()
