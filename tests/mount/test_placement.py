"""However the config names and orders the backends, each gets only the shares that are its own."""

import shutil
import signal

from reader import Reader
from support.members import EITHER_WAY, assert_survives_any_loss, change, fill, move, shares_in
from support.trees import KiB, MiB, manifest, noise, write_synced

SUBSET = {"default": {"scheme": "shamir", "backends": ["b0", "b1", "b2"]}}


def convergent(*backends):
    policy = {"scheme": "caont-rs", "data": 2, "parity": 1}
    return {"default": policy | ({"backends": list(backends)} if backends else {})}


def swap_names(volume, one, other):
    """The config then names no policies, so the recorded ones hold."""
    backends = volume.config["backends"]
    backends[one], backends[other] = backends[other], backends[one]
    del volume.config["policies"]


def stripes_in(volume, place):
    return [stripe for stripe, _ in shares_in(volume.root / place)]


def slots_in(volume, *places):
    return [{number for _, number in shares_in(volume.root / place)} for place in places]


def test_a_backend_that_takes_an_absent_ones_name_gets_one_share_of_a_stripe(new_volume):
    volume = new_volume(4, policies=SUBSET).init()
    fill(volume, mounted=False)
    volume.take_away("b1")
    swap_names(volume, "b0", "b1")
    write_synced(volume.mount() / "meanwhile", noise(MiB))
    content = manifest(volume.path)
    volume.unmount()

    stripes = stripes_in(volume, "b0")
    assert len(set(stripes)) == len(stripes) == 3 and stripes == stripes_in(volume, "b2")
    volume.put_back("b0")
    volume.command("repair")
    assert stripes_in(volume, "b3") == []
    assert_survives_any_loss(volume, content)


def test_a_journal_goes_to_its_policys_backends_though_they_were_renamed(new_volume):
    volume = new_volume(4, policies=SUBSET, timeout="1s", commit_interval="1h").init().mount()
    (volume / "pending").write_bytes(noise(MiB))
    with volume.without("b0", "b1", "b2"):
        volume.kill(signal.SIGTERM)
    assert list(volume.state_dir.glob("spool*"))
    swap_names(volume, "b0", "b3")

    volume.mount().sync()
    assert [len(stripes_in(volume, f"b{i}")) for i in range(4)] == [1, 1, 1, 0]
    volume.cold_remount()
    assert (volume / "pending").read_bytes() == noise(MiB)


def test_a_journaled_convergent_stripe_has_a_row_for_each_chunk(new_volume):
    def row_sizes(journaled):
        policy = {"scheme": "caont-rs", "dedup_secret": "shared by the group"}
        volume = new_volume(policies={"default": policy}, timeout="1s", commit_interval="1h")
        (volume.init().mount() / "file").write_bytes(noise(500 * KiB))
        if journaled:
            with volume.without("b0", "b1"):
                volume.kill(signal.SIGTERM)
            assert list(volume.state_dir.glob("spool*"))
            volume.mount()
        volume.unmount()
        stripes = Reader([volume.directory(name) for name in volume.backends]).catalog.stripes
        return [size for stripe in stripes.values() for size in stripe.row_sizes]

    direct = row_sizes(journaled=False)
    assert len(direct) > 1 and row_sizes(journaled=True) == direct


@EITHER_WAY
def test_a_recorded_policy_takes_in_the_replacement_of_its_backend(new_volume, mounted):
    volume = new_volume(4, policies=SUBSET).init()
    del volume.config["policies"]
    fill(volume, mounted)
    move(volume, "b1", "new")
    change(volume, "replace", "b1")

    write_synced((volume if mounted else volume.mount()) / "after", noise(MiB))
    assert [len(stripes_in(volume, place)) for place in ("b0", "new", "b2", "b3")] == [3, 3, 3, 0]
    assert_survives_any_loss(volume, manifest(volume.path))


def test_convergent_slots_stay_when_the_config_is_reordered(new_volume):
    volume = new_volume(policies=convergent()).init()
    fill(volume, mounted=False)
    volume.config["backends"] = dict(reversed(volume.config["backends"].items()))
    volume.cold_remount()
    write_synced(volume / "after", noise(MiB))
    assert len(stripes_in(volume, "b0")) == 3
    assert slots_in(volume, "b0", "b1", "b2") == [{0}, {1}, {2}]


@EITHER_WAY
def test_convergent_slots_stay_when_a_backend_is_removed(new_volume, mounted):
    volume = new_volume(4, policies=convergent()).init()
    content = fill(volume, mounted)
    del volume.config["backends"]["b0"]
    assert change(volume, "remove", "b0")["reencoded_stripes"] == 2
    assert slots_in(volume, "b1", "b2", "b3") == [{1}, {2}, {0}]
    assert_survives_any_loss(volume, content)


def test_a_policy_that_would_shift_a_convergent_slot_is_weaker(new_volume):
    volume = new_volume(4, policies=convergent("b0", "b1", "b2")).init()
    fill(volume, mounted=False)
    volume.config["policies"] = convergent("b1", "b2", "b3")
    volume.command("restripe")
    assert slots_in(volume, "b0", "b1", "b2", "b3") == [{0}, {1}, {2}, {0}]

    volume.config["policies"] = convergent("b0", "b1", "b3")
    assert "would send b0 another share" in volume.refused_mount(expect=2)
    volume.mount("--allow-weaker")
    volume.remount()
    write_synced(volume / "after", noise(MiB))
    assert slots_in(volume, "b0", "b1", "b3") == [{0, 2}, {1}, {0}]


def test_one_refusal_names_the_lower_parity_and_the_shifted_slot(new_volume):
    volume = new_volume(4, policies={"default": convergent()["default"] | {"parity": 2}}).init()
    fill(volume, mounted=False)
    volume.config["policies"] = convergent("b1", "b2", "b3")
    shift = "would send b3 another share"
    for refusal in volume.refused_mount(expect=2), volume.command("restripe", expect=2).stderr:
        assert "parity would fall from 2 to 1" in refusal and shift in refusal
    assert shift in volume.command("restripe", "--dry-run", "--allow-weaker").stdout
    assert shift in volume.mount("--allow-weaker").log


def test_without_a_cipher_a_new_secret_frees_no_slot(new_volume):
    def policies(secret, *names):
        return {
            "default": convergent(*names)["default"] | {"cipher": "none", "dedup_secret": secret}
        }

    volume = new_volume(4, policies=policies("first", "b0", "b1", "b2")).init()
    volume.config["policies"] = policies("second", "b2", "b1", "b0")
    write_synced(volume.mount() / "file", noise(KiB))
    assert slots_in(volume, "b0", "b1", "b2") == [{0}, {1}, {2}]


def test_a_removal_that_shifts_a_slot_says_so(new_volume):
    volume = new_volume(4, policies={"default": convergent()["default"] | {"parity": 2}}).init()
    fill(volume, mounted=False)
    del volume.config["backends"]["b0"]
    volume.config["policies"] = convergent()
    shift = "would send b3 another share"
    refusal = change(volume, "remove", "b0", expect=2)
    assert "parity would fall from 2 to 1" in refusal and shift in refusal
    assert any(shift in note for note in change(volume, "remove", "b0", "--allow-weaker")["notes"])


def test_another_data_makes_another_package_of_a_chunk(new_volume):
    def start_of_package(data):
        policy = {"scheme": "caont-rs", "data": data, "dedup_secret": "shared by the group"}
        volume = new_volume(data + 1, policies={"default": policy}).init()
        write_synced(volume.mount() / "file", noise(KiB))
        volume.unmount()
        (share,) = volume.directory("b0").glob("data/*/*")
        return share.read_bytes()[:64]

    assert start_of_package(3) == start_of_package(3) != start_of_package(4)


def test_older_convergent_stripes_stay_on_their_own_policys_backends(new_volume):
    def policies(**other):
        own = convergent("b3", "b4", "b5")["default"] | other
        return convergent("b0", "b1", "b2") | {"other": own}

    volume = new_volume(6, policies=policies(), directories={"/other": "other"}).init().mount()
    volume.unmount()
    with volume.without("b5"):
        fill(volume, mounted=False, folders=("other",))
        volume.config["policies"] = policies(parity=0)
        volume.mount("--allow-weaker").unmount()
    volume.command("repair")
    assert slots_in(volume, "b0", "b1", "b2", "b5") == [set(), set(), set(), {2}]


def test_a_deleted_policys_stripes_are_narrowed_to_recorded_slots(new_volume):
    wide = {"scheme": "caont-rs", "data": 3, "parity": 1}
    volume = new_volume(
        4, policies={"default": {"data": 2}, "wide": wide}, directories={"/a": "wide"}
    )
    content = fill(volume.init(), mounted=False, folders=("a",))
    del volume.config["policies"]["wide"], volume.config["directories"]
    volume.mount("--allow-weaker").unmount()
    backends = volume.config["backends"]
    volume.config["backends"] = {name: backends[name] for name in ("b2", "b1", "b0")}
    assert change(volume, "remove", "b3", "--allow-weaker")["reencoded_stripes"] == 2

    catalog = Reader([volume.directory(name) for name in volume.backends]).catalog
    (history,) = [each for each in catalog.settings[b"policies"].slot_histories if each.k == 2]
    assert len(catalog.stripes) == 2
    for stripe in catalog.stripes.values():
        assert [[share.member] for share in stripe.shares] == history.holders
    assert slots_in(volume, "b0", "b1", "b2") == [{0}, {1}, {2}]
    assert_survives_any_loss(volume, content)


def test_a_place_that_had_another_convergent_slot_is_weaker(new_volume):
    volume = new_volume(policies=convergent()).init()
    content = fill(volume, mounted=False)
    move(volume, "b0", "new")
    change(volume, "replace", "b0")
    shutil.rmtree(volume.root / "b0")

    move(volume, "b1", "b0")
    assert "two shares of the same chunks" in change(volume, "replace", "b1", expect=2)
    assert stripes_in(volume, "b0") == []
    report = change(volume, "replace", "b1", "--allow-weaker")
    assert report["reencoded_stripes"] == 2 and "two shares of the same" in report["notes"][0]
    assert_survives_any_loss(volume, content)


def test_a_place_that_a_backend_has_moved_from_gets_none_of_the_old_stripes(new_volume):
    volume = new_volume().init()
    content = fill(volume, mounted=False)
    volume.directory("b0").rename(volume.root / "moved")
    move(volume, "b0", "moved")
    volume.mount().unmount()
    seen = set(stripes_in(volume, "moved"))

    move(volume, "b1", "b0")
    assert change(volume, "replace", "b1")["reencoded_stripes"] == 2
    assert seen.isdisjoint(stripes_in(volume, "b0"))
    assert_survives_any_loss(volume, content)
