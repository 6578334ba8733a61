"""Release 1 took any two backends for independent."""

from formats.samples import as_this_user_sees, contents_of
from support.members import change
from support.trees import noise, write_synced


def test_a_volume_with_two_backends_at_one_provider_opens_is_told_and_can_be_mended(stored):
    volume = stored("v1/history")
    expected = as_this_user_sees(volume.expected[None])
    volume.config["backends"]["b1"] = {"url": "b1", "provider": "b0"}
    assert contents_of(volume.mount().path) == expected

    status = volume.status()
    assert (status["state"], status["survives"]) == ("degraded", 0)
    (key,) = [problem for problem in status["problems"] if "shares of the key" in problem]
    assert "could read everything" in key and "strewfs backend add" in key

    write_synced(volume / "new", noise(1000))
    (stripe,) = volume.explain("new")["stripes"]
    assert stripe["survives"] == 1 and "b2" in {share["backend"] for share in stripe["shares"]}
    (volume / "new").unlink()
    volume.unmount()
    assert "not protected as this config asks" in volume.command("check-config").stdout
    with volume.without("b2"):  # the migration has not made the key depend on it
        volume.cold_remount("-o", "ro")
        assert contents_of(volume.path) == expected
        volume.unmount()

    volume.config["backends"]["b3"] = "b3"
    change(volume, "add", "b3")
    volume.command("restripe")
    status = volume.status()
    assert (status["state"], status["survives"]) == ("healthy", 1)
    with volume.without("b0", "b1"):
        volume.cold_remount("-o", "ro")
        assert contents_of(volume.path) == expected
