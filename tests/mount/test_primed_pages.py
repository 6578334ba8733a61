"""Small files that read-ahead has fetched reach the kernel as they are opened, and never stale."""

import ctypes
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import wait_until
from support.trees import noise, opened, write_synced

FILES = {f"{number:03}": noise(2000 + 11 * number, number) for number in range(200)}
FIRST_READ = [*FILES][:5] + [*FILES][-1:]
UNREAD = [name for name in FILES if name not in FIRST_READ]


def fill(volume):
    for name, content in FILES.items():
        (volume / name).write_bytes(content)
    volume.sync()
    return volume


def read_ahead(volume):
    """The fourth file starts the stripe's read-ahead, and the next two wait for it."""
    for name in FIRST_READ:
        assert (volume / name).read_bytes() == FILES[name]
    return volume


def opens_with_its_pages(path):
    with opened(path, os.O_RDONLY) as descriptor:
        with mmap.mmap(descriptor, 1, access=mmap.ACCESS_COPY) as page:
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
            state = ctypes.c_ubyte()
            assert ctypes.CDLL(None).mincore(address, ctypes.c_size_t(1), ctypes.byref(state)) == 0
    return state.value & 1 == 1


@pytest.fixture
def filled(new_volume):
    volume = fill(new_volume(commit_interval="10min").init().mount())
    volume.remount()
    return volume


def test_opening_files_fetches_nothing(filled):
    before = filled.counter("share_gets")
    assert not any(opens_with_its_pages(filled / name) for name in FILES)
    assert filled.counter("share_gets") == before


def test_what_was_read_ahead_comes_with_the_open(filled):
    read_ahead(filled)
    assert all(opens_with_its_pages(filled / name) for name in UNREAD)
    assert {name: (filled / name).read_bytes() for name in FILES} == FILES


def overwrite_start(path):
    with opened(path, os.O_WRONLY) as descriptor:
        os.write(descriptor, b"new")


@pytest.mark.parametrize(
    "change, result",
    [
        (overwrite_start, lambda old: b"new" + old[3:]),
        (lambda path: os.truncate(path, 10), lambda old: old[:10]),
        (lambda path: path.write_bytes(b"new"), lambda old: b"new"),
    ],
    ids=["write", "truncate", "replace"],
)
def test_a_change_that_races_with_the_first_open_is_never_undone(filled, change, result):
    read_ahead(filled)
    with ThreadPoolExecutor(2) as pool:
        for name in UNREAD:
            steps = [lambda path: os.close(os.open(path, os.O_RDONLY)), change]
            if int(name) % 2:
                steps.reverse()
            for step in [pool.submit(step, filled / name) for step in steps]:
                step.result()
            assert (filled / name).read_bytes() == result(FILES[name])


def test_a_reader_drops_such_pages_when_the_writer_changes_the_file(filled, new_volume):
    reader = read_ahead(new_volume(dict(filled.config["backends"])).mount("-o", "ro"))
    name = UNREAD[0]
    assert opens_with_its_pages(reader / name)
    new = noise(len(FILES[name]), "new")
    write_synced(filled / name, new)
    wait_until(lambda: (reader / name).read_bytes() == new, "the reader sees the change")
