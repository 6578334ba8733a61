"""The monthly bill of a volume, or of a plan."""

import json

import pytest

from support.commands import REPOSITORY, strewfs
from support.trees import MiB, noise

EXAMPLE = REPOSITORY / "config/backups.yaml"


def bills(*arguments):
    report = json.loads(strewfs("cost", *arguments, "--json").stdout)
    return {row["scheme"]: row for row in report["schemes"]}


def test_the_papers_case_saves_at_least_70_percent_over_aont_rs():
    bill = bills(EXAMPLE, "--weekly", "16TB", "--weeks", "26", "--dedup", "10")
    assert bill["aont-rs"]["total"] == pytest.approx(16 * 26 * 4 / 3 * 30, rel=0.002)
    assert bill["caont-rs"]["servers"] == 660
    assert bill["caont-rs"]["total"] == pytest.approx(16 * 26 / 10 * 4 / 3 * 30 + 660, rel=0.01)
    assert bill["caont-rs"]["total"] < 0.3 * bill["aont-rs"]["total"]


def test_a_volume_is_billed_for_what_it_holds(new_volume, scratch):
    prices = {"storage": 1e6, "egress": 90, "puts": 5, "gets": 0.4}
    volume = new_volume({name: {"url": str(scratch / name), "prices": prices} for name in "abc"})
    volume.init().mount()
    (volume / "file").write_bytes(noise(8 * MiB))
    volume.sync()
    bill = bills(volume.target, "--read", "2TB", "--written", "8000MiB")
    assert bill["aes"]["configured"]
    assert bill["aes"]["storage"] == pytest.approx(volume.stored_bytes("data") / 1e6, rel=0.01)
    assert bill["aes"]["egress"] == pytest.approx(180, rel=0.01)
    assert bill["aes"]["requests"] == pytest.approx(3 * 5 + 2e12 / MiB * 0.4 / 1000, rel=0.01)
    assert bill["shamir"]["egress"] == pytest.approx(360, rel=0.01)
    idle = json.loads(volume.command("cost", "--json").stdout)["idle_mount"]
    assert idle == pytest.approx(3 * 3 * 60 * 24 * 30.4 * 5 / 1000, rel=0.01)


@pytest.mark.parametrize(
    ("prices", "written", "billed"),
    [({}, "2TB", 2 * 90 / 30.4375), ({}, "0.1TB", 1), ({"minimum_days": 0}, "2TB", 1)],
)
def test_wasabi_bills_what_is_deleted_within_90_days(prices, written, billed, new_volume):
    """A plan contacts no backend."""
    volume = new_volume()
    volume.config["backends"]["b0"] = {
        "url": "s3://bucket/vault",
        "endpoint": "https://s3.eu-central-1.wasabisys.com",
        "access_key": "id",
        "secret_key": "secret",
        "prices": {"storage": 7, **prices},
    }
    bill = bills(volume.config_file, "--size", "1TB", "--written", written)
    assert bill["aes"]["storage"] == pytest.approx(7 * billed / 2, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "mend"),
    [
        ([EXAMPLE, "--size", "much"], "size with its unit"),
        ([EXAMPLE, "--size", "1TB", "--dedup", "0.5"], "at least 1"),
        ([EXAMPLE, "--weekly", "1TB"], "go together"),
        ([REPOSITORY / "config/local.yaml", "--size", "1TB"], "gives no prices"),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(arguments, mend):
    assert mend in strewfs("cost", *arguments, expect=2).stderr
