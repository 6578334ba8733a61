"""Each scheme through a real mount: what it survives, fetches, stores and hides."""

import itertools
import os

import pytest

from support.trees import KiB, MiB, files_containing, noise, opened, write_synced

CELL = 16 * KiB
TAG = 16

# On seven backends.
POLICIES = {
    "rs": {"scheme": "rs", "data": 5, "parity": 2},
    "aes": {"scheme": "aes", "data": 5, "parity": 2},
    "chacha": {"scheme": "chacha", "data": 5, "parity": 2},
    "ssms": {"scheme": "ssms", "data": 5, "parity": 2, "secrecy": 4},
    "aont-rs": {"scheme": "aont-rs", "data": 5, "parity": 2},
    "shamir": {"scheme": "shamir", "data": 3, "parity": 2, "secrecy": 2},
    "secure-raid": {"scheme": "secure-raid", "data": 3, "parity": 2, "secrecy": 2},
}
CELLS_FETCHED = {
    "rs": 1,
    "aes": 1,
    "chacha": 1,
    "ssms": 1,
    "aont-rs": 5,
    "shamir": 5,
    "secure-raid": 3,
}
SIZES = [1, CELL - 1, CELL + 1, 5 * CELL, 300_001]


def volume_with_every_scheme(new_volume, **settings):
    volume = new_volume(
        7,
        policies={"default": {"parity": 2}, **POLICIES},
        directories={f"/{name}": name for name in POLICIES},
        **settings,
    )
    volume.init().mount()
    for scheme in POLICIES:
        (volume / scheme).mkdir()
    for size in SIZES:
        for scheme in POLICIES:
            (volume / f"{scheme}/{size}").write_bytes(noise(size, scheme))
        volume.sync()
    return volume


def assert_every_scheme_reads(volume):
    for scheme, size in itertools.product(POLICIES, SIZES):
        assert (volume / f"{scheme}/{size}").read_bytes() == noise(size, scheme), (scheme, size)


def test_files_of_every_scheme_survive_the_loss_of_every_pair(new_volume):
    volume = volume_with_every_scheme(new_volume)
    assert all(volume.explain(f"{scheme}/1")["scheme"] == scheme for scheme in POLICIES)
    volume.unmount()
    for pair in itertools.combinations(volume.backends, 2):
        with volume.without(*pair):
            volume.cold_remount("-o", "ro")
            assert_every_scheme_reads(volume)
            volume.unmount()


@pytest.mark.parametrize(("writer", "reader"), [("isa-l", "jerasure"), ("jerasure", "isa-l")])
def test_one_engine_decodes_what_the_other_encoded(new_volume, writer, reader):
    volume = volume_with_every_scheme(new_volume, engine=writer)
    volume.unmount()
    volume.config["engine"] = reader
    volume.take_away("b1", "b4")
    volume.cold_remount()
    assert_every_scheme_reads(volume)


def test_every_scheme_works_with_the_kernels_randomness(new_volume):
    volume = volume_with_every_scheme(new_volume, random="kernel")
    volume.cold_remount()
    assert_every_scheme_reads(volume)


def fetched_by_reading(volume, name, offset, expected):
    gets, size = volume.counter("share_gets"), volume.counter("share_bytes_read")
    with opened(volume / name, os.O_RDONLY) as descriptor:
        assert os.pread(descriptor, 4 * KiB, offset) == expected[offset : offset + 4 * KiB]
    return volume.counter("share_gets") - gets, volume.counter("share_bytes_read") - size


@pytest.mark.parametrize("scheme", POLICIES)
def test_a_cold_small_read_fetches_only_the_cells_it_needs(new_volume, scheme):
    # On a busy machine a hedged read may rightly ask for more.
    volume = new_volume(7, policies={"default": POLICIES[scheme]}, read="minimal").init().mount()
    content = noise(4 * MiB)
    write_synced(volume / "file", content)
    volume.cold_remount()
    cells = CELLS_FETCHED[scheme]
    key_shares = POLICIES[scheme]["secrecy"] + 1 if scheme == "ssms" else 0

    gets, size = fetched_by_reading(volume, "file", 151 * CELL + 4 * KiB, content)
    assert gets == cells + key_shares
    assert 0 <= size - cells * (CELL + TAG) <= key_shares * 128
    second = fetched_by_reading(volume, "file", 47 * CELL + 4 * KiB, content)
    assert second == (cells, cells * (CELL + TAG))


@pytest.mark.parametrize("scheme", POLICIES)
def test_a_scheme_costs_its_stated_space_and_only_rs_shows_the_content(new_volume, scheme):
    volume = new_volume(7, policies={"default": POLICIES[scheme]}).init().mount()
    write_synced(volume / "file", b"plain as the day" * (2 * MiB // 16))

    expansion = 7 / POLICIES[scheme]["data"]
    assert expansion <= volume.stored_bytes("data") / (2 * MiB) < 1.01 * expansion
    showing = [b for b in volume.backends if files_containing(volume.directory(b), b"plain as")]
    assert bool(showing) == (scheme == "rs")


@pytest.mark.parametrize("scheme", ["ssms", "aont-rs", "shamir", "secure-raid"])
def test_a_sharing_scheme_hides_the_content_without_a_cipher(new_volume, scheme):
    volume = new_volume(7, policies={"default": POLICIES[scheme] | {"cipher": "none"}})
    content = b"plain as the day" * 20_000
    write_synced(volume.init().mount() / "file", content)
    assert volume.explain("file")["cipher"] == "none"
    assert not any(files_containing(volume.directory(b), b"plain as") for b in volume.backends)
    volume.cold_remount()
    assert (volume / "file").read_bytes() == content
