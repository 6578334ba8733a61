"""What a test needs from the machine. Without it the test is skipped; under CI it fails."""

import os

import pytest

from support.commands import find_program


def need(present: object, what: str) -> None:
    if present:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def need_root() -> None:
    need(os.geteuid() == 0, "root")


def need_program(name: str) -> str | None:
    path = find_program(name)
    need(path, f"{name}, which scripts/test installs")
    return path
