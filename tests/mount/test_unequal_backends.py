"""Backends of any sizes and speeds: the space is used, and the reports foretell how much."""

import errno
import json
import os

import pytest

from support.commands import strewfs, wait_until
from support.members import change
from support.mounts import mount_tmpfs
from support.needs import need_root
from support.proxy import Proxy
from support.quota import Quota
from support.servers import Nginx, RcloneMount
from support.trees import KiB, MiB, fails_with, noise, write_synced

MB = 1_000_000
PIECE = noise(256 * KiB)


def free_bytes(volume):
    space = os.statvfs(volume.path)
    return space.f_bavail * space.f_frsize


def foretold_by_check_config(volume):
    report = json.loads(strewfs("check-config", volume.config_file, "--json").stdout)
    return report["directories"][0]["room_bytes"]


def fill_up(volume, name="filler"):
    """Writes one file until the volume is full, and gives its size. All of it must get stored."""
    with open(volume / name, "wb", buffering=0) as file:
        with fails_with(errno.ENOSPC):
            for _ in range(4000):
                file.write(PIECE)
        os.fsync(file.fileno())
        return file.tell()


def assert_is_filler(path, size):
    assert path.stat().st_size == size
    with open(path, "rb") as file:
        while piece := file.read(len(PIECE)):
            assert piece == PIECE[: len(piece)]


def set_capacities(volume, sizes):
    for name, size in zip(volume.backends, sizes):
        volume.config["backends"][name] = {"url": str(volume.directory(name)), "capacity": size}
    return volume


def put_on_disks(volume, sizes):
    need_root()
    for name, size in zip(volume.backends, sizes):
        mount_tmpfs(volume.directory(name), size)
    return volume


def held_by(volume, name):
    return sum(path.stat().st_size for path in volume.objects(name))


def shapes_of(volume, name):
    return {(stripe["data"], stripe["parity"]) for stripe in volume.explain(name)["stripes"]}


@pytest.mark.parametrize("limit", [put_on_disks, set_capacities], ids=["disks", "capacities"])
@pytest.mark.parametrize(
    ("mebibytes", "parity"), [([100, 400, 2000], 1), ([60, 150, 300, 700, 900], 2)], ids=str
)
def test_unequal_backends_hold_nearly_all_that_is_possible(
    new_volume, scaled, limit, mebibytes, parity
):
    divisor = scaled(4, soak=1)
    sizes = [size * MiB // divisor for size in mebibytes]
    policy = {"parity": parity, "stripe_size": 8 * MiB // divisor}
    volume = limit(new_volume(len(sizes), policies={"default": policy}), sizes)
    checked = foretold_by_check_config(volume)
    foretold = free_bytes(volume.init().mount())

    held = fill_up(volume)
    possible = sum(sizes[:-parity])
    print(
        f"held {held / MiB}, df {foretold / MiB}, check-config {checked / MiB} of {possible / MiB}"
    )
    assert held > 0.85 * possible
    assert foretold == pytest.approx(held, rel=0.1) and checked == pytest.approx(held, rel=0.1)
    assert free_bytes(volume) < 0.05 * possible
    assert shapes_of(volume, "filler") == {(k + 1, parity) for k in range(len(sizes) - parity)}
    volume.unmount()
    assert all(held_by(volume, name) <= size for name, size in zip(volume.backends, sizes))
    for name in volume.backends[-parity:]:
        del volume.config["backends"][name]
    volume.cold_remount("-o", "ro")
    assert_is_filler(volume / "filler", held)


def test_two_small_backends_beside_a_huge_one_hold_their_sum(new_volume):
    volume = set_capacities(new_volume(), ["40MB", "200MB", "75GB"])
    assert "room for     about 2" in strewfs("init", volume.config_file).stdout
    assert free_bytes(volume.mount()) == pytest.approx(240 * MB, rel=0.05)
    assert fill_up(volume) == pytest.approx(240 * MB, rel=0.1)


def test_a_stripe_that_was_narrowed_to_use_the_space_is_regular(new_volume):
    volume = set_capacities(new_volume(), ["4MiB", "64MiB", "64MiB"]).init().mount()
    for number in range(12):
        write_synced(volume / str(number), noise(MiB, number))
    assert shapes_of(volume, "0") == {(2, 1)} and shapes_of(volume, "11") == {(1, 1)}
    stripes = volume.explain("11")["stripes"]

    volume.cold_remount()
    status = volume.status()
    assert (status["state"], status["survives"], status["irregular_stripes"]) == ("healthy", 1, 0)
    note = "backend b0 is full, so new data goes to the others"
    wait_until(lambda: volume.status()["notes"] == [note], "all that it holds is counted")
    assert volume.status()["state"] == "healthy"
    for verb in ("scrub", "repair", "restripe", "gc"):
        volume.command(verb)
    assert volume.explain("11")["stripes"] == stripes


def test_a_stripe_that_lacked_a_backend_is_made_anew_once(new_volume):
    volume = set_capacities(new_volume(4), ["4MiB", "64MiB", "64MiB", "64MiB"]).init()
    with volume.without("b3"):
        write_synced(volume.mount() / "file", noise(12 * MiB))
        assert volume.status()["irregular_stripes"] > 0
        volume.unmount()
    volume.command("repair")
    assert volume.status()["irregular_stripes"] == 0
    assert json.loads(volume.command("repair", "--json").stdout)["irregular_stripes"] == 0


@pytest.mark.parametrize(
    "policy",
    [{"data": 2}, {"scheme": "aont-rs"}, {"scheme": "ssms"}, {"scheme": "caont-rs"}],
    ids=str,
)
def test_a_given_data_and_secrecy_are_kept_at_the_cost_of_space(new_volume, policy):
    volume = new_volume(policies={"default": policy | {"stripe_size": "1MiB"}})
    set_capacities(volume, ["8MiB", "64MiB", "64MiB"])
    made = strewfs("init", volume.config_file).stdout
    assert ("without `data`" in made) == ("data" in policy)
    del volume.config["policies"]  # the volume has recorded them
    assert free_bytes(volume.mount()) == pytest.approx(13.5 * MiB, rel=0.06)
    with fails_with(errno.ENOSPC):
        for number in range(40):
            write_synced(volume / str(number), noise(MiB, number))
    assert 11 <= number <= 13
    assert all(shapes_of(volume, str(each)) == {(2, 1)} for each in range(number))


def test_a_policy_with_spares_spends_the_largest_backend_first(new_volume):
    volume = new_volume(4, policies={"default": {"data": 2, "stripe_size": "512KiB"}})
    set_capacities(volume, ["16MiB", "16MiB", "16MiB", "64MiB"]).init().mount()
    assert free_bytes(volume) == pytest.approx(3 * 13.5 * MiB, rel=0.05)
    assert fill_up(volume) > 0.95 * 3 * 13.5 * MiB  # taking turns would give two thirds of that


def test_backends_on_one_disk_are_not_each_promised_all_of_it(new_volume, scratch):
    need_root()
    disk = mount_tmpfs(scratch / "disk", 90 * MiB)
    volume = new_volume({name: str(disk / name) for name in "abc"})
    checked = foretold_by_check_config(volume)
    foretold = free_bytes(volume.init().mount())
    held = fill_up(volume)
    assert held > 0.85 * 60 * MiB
    assert foretold == pytest.approx(held, rel=0.1) and checked == pytest.approx(held, rel=0.1)


class MountWithNoQuota(RcloneMount):
    def _arguments(self):
        return [*super()._arguments(), "--disable", "About"]


def test_a_capacity_overrules_the_petabyte_of_a_mount_with_no_quota(new_volume, start):
    mount = start(MountWithNoQuota)
    assert os.statvfs(mount.mount_point).f_bavail * os.statvfs(mount.mount_point).f_frsize >= 2**50
    backends = {name: mount.config(name) | {"capacity": "8MiB"} for name in "abc"}
    volume = new_volume(backends, policies={"default": {"stripe_size": "1MiB"}}).init().mount()
    foretold = free_bytes(volume)
    assert fill_up(volume) == pytest.approx(foretold, rel=0.1)
    volume.unmount()


@pytest.fixture
def silent_accounts(new_volume, start):
    """A volume on accounts that never say how full they are, and their quotas."""
    server = start(Nginx, tls=False)
    with Proxy(server) as a, Proxy(server) as b, Proxy(server) as c:
        lines = {"a": a, "b": b, "c": c}
        volume = new_volume(
            {name: line.config(name) for name, line in lines.items()},
            policies={"default": {"stripe_size": "1MiB"}},
        )
        yield volume, {name: Quota(lines[name], n * MiB) for name, n in zip(lines, (8, 24, 64))}


def test_a_capacity_serves_where_a_provider_does_not_tell(silent_accounts):
    volume, quotas = silent_accounts
    assert foretold_by_check_config(volume) is None
    assert "no `capacity` is given for a, b, c" in volume.command("check-config").stdout
    for name, quota in quotas.items():
        volume.config["backends"][name]["capacity"] = quota.limit
    foretold = free_bytes(volume.init().mount())

    write_synced(volume / "first", noise(10 * MiB))
    for flags in (["-o", "ro"], []):  # what is stored counts, though no provider says so
        volume.cold_remount(*flags)
        assert free_bytes(volume) == pytest.approx(foretold - 10 * MiB, abs=1.5 * MiB)
    assert 10 * MiB + fill_up(volume) == pytest.approx(foretold, rel=0.1)
    assert volume.counter("errors") == 0

    for name in ("first", "filler"):
        (volume / name).unlink()
    volume.command("gc", "--grace", "0s")
    assert free_bytes(volume) == pytest.approx(foretold, abs=1.5 * MiB)


def test_stripes_narrow_when_a_provider_says_only_that_it_is_full(silent_accounts):
    volume, _ = silent_accounts
    volume.init().mount()
    for number in range(26):
        write_synced(volume / str(number), noise(MiB, number))
    assert shapes_of(volume, "25") == {(1, 1)}
    assert volume.status()["irregular_stripes"] == 0


def test_gc_frees_parts_of_narrow_stripes_on_a_full_volume(new_volume):
    volume = new_volume(policies={"default": {"stripe_size": "2MiB"}})
    sizes = [8 * MiB, 32 * MiB, 200 * MiB]
    set_capacities(volume, sizes).init().mount()
    for number in range(100):
        (volume / str(number)).write_bytes(noise(256 * KiB, number))
    fill_up(volume)
    for number in range(0, 100, 2):
        (volume / str(number)).unlink()
    volume.command("gc", "--grace", "0s")
    write_synced(volume / "after", noise(9 * MiB))
    volume.cold_remount()
    assert all((volume / str(n)).read_bytes() == noise(256 * KiB, n) for n in range(1, 100, 2))
    assert all(held_by(volume, name) <= size for name, size in zip(volume.backends, sizes))


def test_a_backend_can_be_replaced_by_a_smaller_one(new_volume):
    volume = new_volume(policies={"default": {"stripe_size": "1MiB"}}).init()
    write_synced(volume.mount() / "file", noise(16 * MiB))
    volume.config["backends"]["b0"] = {"url": str(volume.root / "small"), "capacity": "4MiB"}
    report = change(volume, "replace", "b0")
    assert report["rebuilt_stripes"] > 0 and report["reencoded_stripes"] > 0
    assert held_by(volume, "b0") <= 4 * MiB
    assert volume.status()["state"] == "healthy"
    volume.unmount()
    with volume.without("b1"):
        assert (volume.mount("-o", "ro") / "file").read_bytes() == noise(16 * MiB)


def test_a_spare_stands_in_for_a_backend_that_slows_down(proxied, start):
    nginx = start(Nginx, tls=False)
    volume, lines = proxied(nginx, nginx, nginx, nginx, policies={"default": {"data": 2}})
    write_synced(volume.mount() / "before", noise(8 * MiB))
    lines[0].bytes_per_second = 400_000
    before = lines[0].counts["bytes_up"]

    write_synced(volume / "file", noise(32 * MiB))
    stripes = volume.explain("file")["stripes"]
    assert {(stripe["data"], len(stripe["shares"])) for stripe in stripes} == {(2, 3)}
    assert lines[0].counts["bytes_up"] - before < 10 * MiB  # its even part is 12 MiB
    assert volume.status()["irregular_stripes"] == 0
