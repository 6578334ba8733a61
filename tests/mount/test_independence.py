"""Backends at one provider count as one."""

import collections
import errno
import json
import os

import pytest

from support.commands import strewfs
from support.members import EITHER_WAY, change, fill, shares_in
from support.trees import KiB, assert_same_tree, fails_with, manifest, noise, write_synced


def join(volume, name, provider):
    volume.config["backends"][name] = {"url": str(volume.directory(name)), "provider": provider}
    return volume


def with_passphrase(volume):
    (volume.root / "passphrase").write_text("open sesame")
    volume.config["key"] = {"passphrase_file": str(volume.root / "passphrase")}
    return volume


def check(volume):
    return json.loads(strewfs("check-config", volume.config_file, "--json").stdout)


def assert_get_one_share_between_them(volume, *names):
    held = collections.Counter(
        stripe for name in names for stripe, _ in shares_in(volume.directory(name))
    )
    assert set(held.values()) == {1}


def assert_reads_without(volume, content, *names):
    with volume.without(*names):
        volume.cold_remount("-o", "ro")
        assert_same_tree(volume.path, content)
        volume.unmount()


def assert_do_not_open_the_key(volume, *names):
    volume.forget_state()
    with volume.without(*(set(volume.backends) - set(names))):
        assert "the volume key needs" in "".join(volume.status()["problems"])


# Only `check-config` is given these addresses, and it contacts nobody.
@pytest.mark.parametrize(
    ("one", "other", "provider"),
    [
        ({"url": "s3://bucket/a"}, {"url": "s3://bucket/b"}, "amazonaws.com"),
        (
            {"url": "s3://one", "endpoint": "https://s3.eu-west-1.amazonaws.com"},
            {"url": "s3://other"},
            "amazonaws.com",
        ),
        (
            {"url": "s3://one", "endpoint": "https://NAS.invalid:9000"},
            {"url": "https://nas.invalid./dav"},
            "nas.invalid",
        ),
        (
            {"url": "https://a.invalid"},
            {"url": "https://b.invalid", "provider": "One"},
            "a.invalid",
        ),
        ({"url": "x", "provider": "acme"}, {"url": "y", "provider": "acme"}, "provider: acme"),
        ({"url": "https://a.invalid"}, {"url": "y", "provider": "a.invalid"}, "a.invalid"),
    ],
)
def test_two_at_one_provider_and_a_disk_need_a_passphrase(new_volume, one, other, provider):
    volume = new_volume({"one": one, "other": other, "disk": "disk"})
    refusal = strewfs("check-config", volume.config_file, expect=2).stderr
    assert f'backends "one" and "other" are at one provider ({provider})' in refusal
    assert "one provider alone holds the whole key" in refusal and "set a passphrase" in refusal

    report = check(with_passphrase(volume))
    (root,) = report["directories"]
    assert (root["data"], root["survives"]) == (1, "the loss of any 1 of 2 providers")
    assert root["readers"] == "whoever holds 1 provider and the passphrase"


def test_init_refuses_too_few_providers_and_writes_nothing(new_volume):
    volume = join(new_volume(), "b1", "b0")
    assert "add a provider, or set a passphrase" in volume.command("init", expect=2).stderr
    with_passphrase(volume).config["policies"] = {"default": {"scheme": "shamir"}}
    assert (
        'has 2 providers, too few for policy "default"' in volume.command("init", expect=2).stderr
    )
    assert not any(volume.directory(name).exists() for name in volume.backends)


def test_loopback_servers_and_directories_are_allowed_and_said_to_share(new_volume):
    servers = {f"s{i}": f"http://127.0.0.1:9/{i}" for i in range(2)}
    report = check(new_volume(servers | {"a": "a", "b": "b", "far": "https://far.invalid"}))
    assert report["directories"][0]["survives"] == "the loss of any 1 of 5 backends"
    host, disk = report["shared"]
    assert host.startswith('backends "s0" and "s1" share a host')
    assert disk.startswith('backends "a" and "b" share the disk')

    volume = new_volume()
    line = 'backends "b0", "b1" and "b2" share the disk'
    assert line in volume.command("init").stdout
    assert line in volume.mount().command("status").stdout
    assert line in strewfs("explain", volume.path).stdout


@pytest.mark.parametrize("scheme", ["aes", "shamir", "caont-rs"])
def test_a_provider_with_two_backends_may_be_lost_and_learns_nothing(new_volume, scheme):
    volume = join(new_volume(4, policies={"default": {"scheme": scheme}}), "b1", "b0").init()
    content = fill(volume, folders=("a", "b", "c"))
    status = volume.status()
    assert (status["state"], status["survives"]) == ("healthy", 1)
    assert volume.explain("a/10")["survives"] == 1
    volume.unmount()
    assert_get_one_share_between_them(volume, "b0", "b1")
    for lost in (["b0", "b1"], ["b2"]):
        assert_reads_without(volume, content, *lost)
    assert_do_not_open_the_key(volume, "b0", "b1")

    volume.config["backends"]["b1"].pop("provider")  # as in another machine's config
    volume.config.pop("policies")
    volume.objects("b3", "marker")[0].unlink()
    volume.command("repair")
    assert_do_not_open_the_key(volume, "b0", "b1")
    volume.mount()
    for number in range(6):
        write_synced(volume / f"later{number}", noise(100 * KiB, number))
    assert_get_one_share_between_them(volume, "b0", "b1")


def test_a_backend_can_be_removed_beside_two_at_one_provider(new_volume):
    volume = with_passphrase(join(new_volume(4), "b1", "b0")).init()
    content = fill(volume, folders=("a",))
    volume.unmount()
    del volume.config["backends"]["b3"]
    volume.command("backend remove", "b3", "--allow-weaker")
    assert_reads_without(volume, content, "b0", "b1")


def test_a_further_link_never_splits_the_share_of_a_provider(new_volume):
    volume = join(new_volume(4), "b1", "b0").init()
    join(volume, "b3", "b2").objects("b3", "marker")[0].unlink()
    volume.command("repair", expect=(0, 3))
    assert_do_not_open_the_key(volume, "b0", "b1")


def test_a_commit_at_one_provider_alone_is_not_acknowledged(new_volume):
    volume = with_passphrase(join(new_volume(timeout="1s"), "b1", "b0")).init().mount()
    with open(volume / "file", "wb", buffering=0) as file:
        os.fsync(file.fileno())
        with volume.without("b2"):
            os.fchmod(file.fileno(), 0o600)
            with fails_with(errno.EIO):
                os.fsync(file.fileno())
            assert "providers" in "".join(volume.status()["problems"])
        volume.status()
    volume.unmount()

    volume.take_away("b2")
    assert json.loads(volume.command("recover", "--json", expect=range(5)).stdout)["lost"] == ["b2"]
    volume.config["backends"]["b2"] = str(volume.root / "new")
    change(volume, "replace", "b2")
    assert (volume.mount() / "file").stat().st_mode & 0o777 == 0o600


@EITHER_WAY
def test_a_second_backend_at_a_provider_adds_space_and_no_share(new_volume, mounted):
    volume = new_volume().init()
    fill(volume, mounted)
    volume.config["backends"]["more"] = {"url": str(volume.root / "more"), "provider": "b0"}
    assert "count as one" in change(volume, "add", "more")["notes"][0]
    if not mounted:
        volume.mount()
    for number in range(6):
        write_synced(volume / f"after{number}", noise(KiB, number))
    content = manifest(volume.path)
    assert volume.status()["state"] == "healthy"
    volume.unmount()
    assert shares_in(volume.directory("more"))
    assert_get_one_share_between_them(volume, "b0", "more")
    assert_reads_without(volume, content, "b0", "more")
    assert_do_not_open_the_key(volume, "b0", "more")


def test_moving_a_backend_to_anothers_provider_is_weaker(new_volume):
    volume = new_volume(4).init()
    content = fill(volume)
    volume.config["backends"]["b3"] = {"url": str(volume.root / "new"), "provider": "b0"}
    assert "would have only 3 providers" in change(volume, "replace", "b3", expect=2)
    assert change(volume, "replace", "b3", "--allow-weaker")["rebuilt_stripes"] == 0
    status = volume.status()
    assert (status["state"], status["survives"]) == ("healthy", 1)
    volume.unmount()
    assert_get_one_share_between_them(volume, "b0", "b3")
    assert_reads_without(volume, content, "b0", "b3")
    assert_do_not_open_the_key(volume, "b0", "b3")


def test_a_removal_that_leaves_too_few_providers_is_refused(new_volume):
    volume = join(new_volume(4), "b1", "b0").init()
    fill(volume)
    del volume.config["backends"]["b3"]
    assert "alone could read the volume key" in change(volume, "remove", "b3", expect=2)


def test_a_volume_that_took_a_providers_backends_for_independent_is_mended(new_volume):
    volume = new_volume(4).init()
    content = fill(volume, mounted=False)
    assert "key reshare" in "".join(check(join(volume, "b1", "b0"))["warnings"])
    status = volume.mount().status()
    assert (status["state"], status["survives"]) == ("degraded", 0)
    assert volume.explain("10")["survives"] == 0
    key, stripes = status["problems"]
    assert key.endswith("run `strewfs key reshare`") and stripes.endswith("run `strewfs restripe`")

    volume.command("key reshare")
    volume.command("restripe")
    status = volume.status()
    assert (status["state"], status["survives"]) == ("healthy", 1)
    assert json.loads(volume.command("restripe", "--json").stdout)["stripes"] == 0
    volume.unmount()
    assert_reads_without(volume, content, "b0", "b1")
    assert_do_not_open_the_key(volume, "b0", "b1")


def test_its_secrecy_is_lowered_to_suit_the_providers_only_when_asked(new_volume):
    volume = new_volume(4, policies={"default": {"scheme": "ssms"}}).init()
    fill(volume, mounted=False)
    write_synced(join(volume, "b1", "b0").mount() / "new", noise(KiB))
    assert volume.explain("new")["secrecy"] == 2
    assert "restripe --allow-weaker" in "".join(volume.status()["problems"])
    volume.command("key reshare")
    volume.command("restripe", "--allow-weaker")
    volume.remount()
    assert (volume.explain("new")["secrecy"], volume.status()["state"]) == (1, "healthy")


def test_a_volume_that_is_all_at_one_provider_goes_on_as_it_was(new_volume):
    volume = new_volume().init()
    join(join(volume, "b1", "b0"), "b2", "b0")
    with volume.without("b2"):
        write_synced(volume.mount() / "meanwhile", noise(KiB))
        volume.unmount()
    volume.command("repair")
    content = fill(volume)
    assert volume.explain("meanwhile")["stripes"][0]["data"] == 2
    assert volume.status()["survives"] == 0
    volume.unmount()
    assert_reads_without(volume, content, "b0")
