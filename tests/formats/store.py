"""Writes the sample volumes into a folder of archives. Run by scripts/store-format-volumes."""

import argparse
from pathlib import Path

from formats.recipes import RECIPES, journal, team
from formats.samples import Sample
from support.mounts import scratch_directory


def main():
    parser = argparse.ArgumentParser(prog="scripts/store-format-volumes")
    parser.add_argument("folder", type=Path, help="such as tests/formats/v2")
    parser.add_argument("--overwrite", action="store_true", help="only for an unreleased format")
    arguments = parser.parse_args()
    if any(arguments.folder.glob("*.tar.xz")) and not arguments.overwrite:
        parser.error(
            f"{arguments.folder} has volumes; pass --overwrite only if no release wrote them"
        )
    with scratch_directory() as scratch:
        # Those in a subfolder do not open like the rest, and have tests of their own.
        recipes = RECIPES | {"unsent/journal": journal, "coordinated/team": team}
        for name, recipe in recipes.items():
            (scratch / name).mkdir(parents=True)
            recipe(scratch / name)
        for name, recipe in recipes.items():
            archive = arguments.folder / f"{name}.tar.xz"
            archive.parent.mkdir(parents=True, exist_ok=True)
            Sample(scratch / name).pack(archive, with_state=recipe is journal)


if __name__ == "__main__":
    main()
