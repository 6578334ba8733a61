"""Backs a real tree up every week as a tar, and shows what each version adds."""

import random
from pathlib import Path
from typing import Any

import measuring
from measuring import positive, progress
from reporting import markdown_table, report
from support.commands import run
from support.mounts import scratch_directory
from support.trees import MiB
from workloads import local_volume

POLICIES: dict[str, dict[str, Any]] = {
    "caont-rs": {"scheme": "caont-rs"},
    "caont-rs, 8 KiB": {"scheme": "caont-rs", "chunk_size": "8KiB"},
    "caont-rs, 8 KiB, zstd": {"scheme": "caont-rs", "chunk_size": "8KiB", "compression": "zstd"},
}


def edit_some(tree: Path, week: int, percent: float) -> None:
    """Repeats a line in a share of the files, chosen at random."""
    chance = random.Random(week)
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    for path in chance.sample(files, round(len(files) * percent / 100)):
        lines = path.read_bytes().splitlines(keepends=True) or [b"\n"]
        lines.insert(chance.randrange(len(lines)), chance.choice(lines))
        path.write_bytes(b"".join(lines))


def back_up(policy: dict[str, Any], options: Any) -> list[tuple[int, int]]:
    """For each week, the size of the tar and how much more the backends hold."""
    weeks = []
    with (
        scratch_directory(options.dir) as root,
        local_volume(options.dir, backends=4, policies={"default": policy}) as volume,
    ):
        run("cp", "-a", options.tree, root / "tree", timeout=600)
        volume.mount()
        for week in range(options.weeks):
            before, archive = volume.stored_bytes(), volume / f"week{week}.tar"
            run("tar", "--sort=name", "-b", "2048", "-cf", archive, "-C", root, "tree", timeout=600)
            volume.sync()
            weeks.append((archive.stat().st_size, volume.stored_bytes() - before))
            edit_some(root / "tree", week, options.changed)
    return weeks


def main() -> None:
    parser = measuring.new_parser("backups", __doc__)
    parser.add_argument("--tree", type=Path, default=Path("/usr/include"), help="to back up")
    parser.add_argument("--weeks", type=positive, default=16, help="versions")
    parser.add_argument("--changed", type=float, default=1, help="percent of files, each week")
    options = measuring.parse(parser)

    rows = [["policy", "first week", "each later week", "all weeks", "saved"]]
    results = []
    for name, policy in POLICIES.items():
        progress(name)
        weeks = back_up(policy, options)
        results.append({"policy": name, "weeks": weeks})
        written, stored = (sum(column) for column in zip(*weeks))
        later = (stored - weeks[0][1]) / max(len(weeks) - 1, 1)
        sizes = [f"{size / MiB:,.1f} MiB" for size in (weeks[0][1], later, stored)]
        rows.append([name, *sizes, f"{1 - stored / (written * 4 / 3):.0%}"])
    method = (
        f"{options.weeks} tars of a real tree ({weeks[0][0] / MiB:.0f} MiB each) on four "
        f"directories at k=3. Between them a script edits {options.changed:g}% of the files, "
        "scattered at random. Sizes are all that the backends hold; the saving is against the same "
        "shares without dedup."
    )
    report(options, method, markdown_table(rows), results)


if __name__ == "__main__":
    main()
