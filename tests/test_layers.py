"""Includes point only down the layers, and each outside library stays in its own folder."""

import re

import pytest

from support.commands import REPOSITORY

# The highest first. Folders on one line are beside each other.
LAYERS = [
    "cli",
    "fuse control share_server",
    "daemon",
    "jobs",
    "fs volume",
    "pack log",
    "meta keys",
    "config",
    "stripe",
    "pool coding",
    "backends",
    "crypto",
    "base",
]
DEPTHS = {folder: depth for depth, line in enumerate(LAYERS) for folder in line.split()}
HOMES = {
    "fuse3?/|fuse_lowlevel": "fuse",
    "sqlite3": "meta",
    "curl/": "backends",
    "yaml-cpp/": "config",
    "microhttpd": "share_server",
}


def includes(delimiter):
    for top in "src", "backends":
        for path in sorted((REPOSITORY / top).rglob("*")):
            if path.suffix in (".cc", ".h"):
                parts = path.relative_to(REPOSITORY).parts
                for header in re.findall(rf'^#include {delimiter}([^">]+)', path.read_text(), re.M):
                    yield parts[top == "src"], header, "/".join(parts)


def test_includes_point_only_down():
    found = [(folder, header.split("/")[0], path) for folder, header, path in includes('"')]
    assert {folder for folder, _, _ in found} <= set(DEPTHS)
    upward = [
        f"{path} includes {other}/"
        for folder, other, path in found
        if other != folder and DEPTHS[other] <= DEPTHS[folder]
    ]
    assert found
    assert not upward


@pytest.mark.parametrize("library", HOMES)
def test_a_library_is_included_in_one_folder_alone(library):
    users = {folder for folder, header, _ in includes("<") if re.match(library, header)}
    assert users <= {HOMES[library]}
