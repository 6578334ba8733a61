"""Reading a volume's history as its user would."""

import json

from support.commands import strewfs, wait_until

FOLDER = ".strewfs-history"
AT_ONCE = {"keep": "30d", "every": "100ms"}


def points(volume):
    listing = json.loads(volume.command("history list", "--json").stdout)
    return [point["name"] for point in listing["points"]]


def snapshots(volume):
    listing = json.loads(volume.command("snapshot list", "--json").stdout)
    return [snapshot["name"] for snapshot in listing["snapshots"]]


def diff(volume, *names):
    report = json.loads(volume.command("snapshot diff", *names, "--json").stdout)
    return {entry["path"]: entry["change"] for entry in report["changes"]}


def await_point(volume):
    """Gives the name of the point that has the files as they are."""
    volume.sync()
    wait_until(
        lambda: (names := points(volume)) and not diff(volume, names[-1]), "a point is taken"
    )
    return points(volume)[-1]


def restore(path, *flags, **options):
    result = strewfs("restore", path, *flags, "--json", **options)
    return json.loads(result.stdout) if result.stdout else result.stderr


def make_many(folder, count):
    """Files of a few bytes, a hundred to a directory."""
    for number in range(count):
        (folder / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (folder / str(number // 100) / f"file{number}").write_text(str(number))
