from pathlib import Path

import pytest

from formats.samples import Sample

FOLDER = Path(__file__).parent


def pytest_generate_tests(metafunc):
    """A test that takes `archive` runs on every stored volume of every format."""
    if "archive" in metafunc.fixturenames:
        archives = [str(path.relative_to(FOLDER)) for path in FOLDER.glob("v*/*.tar.xz")]
        assert archives
        metafunc.parametrize("archive", sorted(name.removesuffix(".tar.xz") for name in archives))


@pytest.fixture
def stored(watched, scratch):
    """`stored("v1/schemes")` gives a copy of that volume, with no state directory."""
    return lambda name: watched(Sample.unpack(FOLDER / f"{name}.tar.xz", scratch / name))
