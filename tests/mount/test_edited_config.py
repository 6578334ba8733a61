"""A config that is edited under a running mount, and dry runs while data is pending."""

import json
import os
from pathlib import Path

from support.commands import strewfs
from support.members import change, fill
from support.servers import Minio, Nginx
from support.trees import KiB, MiB, noise, write_synced

COUNTS = {
    "restripe": ["stripes", "bytes"],
    "gc": ["compacted_stripes", "moved_bytes"],
    "backend remove": ["reencoded_stripes", "bytes"],
}


def assert_dry_run_agrees(volume, verb, *arguments):
    volume.save_config()
    dry, real = (
        json.loads(volume.command(verb, *arguments, "--json", *flags).stdout)
        for flags in (["--dry-run"], [])
    )
    assert all(dry[count] == real[count] > 0 for count in COUNTS[verb]), (dry, real)


def test_the_callers_variables_serve_a_mount(new_volume, start):
    volume = new_volume().init()
    fill(volume)
    backend = start(Nginx, tls=False).config()
    secret = backend["password"]
    volume.config["backends"]["b1"] = backend | {"password": "${NEW_SECRET}"}
    assert "NEW_SECRET" in change(volume, "replace", "b1", expect=2)
    exported = os.environ | {"NEW_SECRET": secret}
    assert change(volume, "replace", "b1", env=exported)["reencoded_stripes"] == 2
    volume.command("restripe", env=exported)
    volume.command("key reshare", env=exported)
    assert volume.status()["state"] == "healthy"
    process = Path(f"/proc/{volume.daemon.pid}")
    seen = [
        volume.log.encode(),
        *((process / name).read_bytes() for name in ("cmdline", "environ")),
    ]
    assert not any(secret.encode() in text for text in seen)


def test_the_callers_aws_keys_serve_a_mount(volume, start):
    backend = volume.config["backends"]["b3"] = start(Minio).config()
    keys = {
        "AWS_ACCESS_KEY_ID": backend.pop("access_key"),
        "AWS_SECRET_ACCESS_KEY": backend.pop("secret_key"),
    }
    change(volume, "add", "b3", env=os.environ | keys)
    assert volume.backend_status("b3")["state"] == "online"


def test_reports_say_when_the_old_policies_still_apply(new_volume):
    volume = new_volume(policies={"default": {"backends": ["b2", "b0", "b1"]}}).init().mount()
    write_synced(volume / "file", noise(KiB))

    def hints():
        reports = [
            volume.command("status"),
            strewfs("check-config", volume.config_file),
            strewfs("explain", volume / "file"),
        ]
        return ["still applies the old ones" in report.stdout for report in reports]

    assert hints() == [False] * 3
    volume.config["policies"]["default"]["scheme"] = "shamir"
    volume.save_config()
    assert hints() == [True] * 3
    volume.command("restripe")
    assert hints() == [False] * 3


def test_a_dry_restripe_counts_pending_data(new_volume):
    volume = new_volume(commit_interval="1h").init().mount()
    (volume / "file").write_bytes(noise(MiB))
    volume.config["policies"] = {"default": {"scheme": "shamir"}}
    assert_dry_run_agrees(volume, "restripe")


def test_a_dry_removal_counts_pending_data(new_volume):
    volume = new_volume(4, commit_interval="1h").init().mount()
    (volume / "file").write_bytes(noise(MiB))
    del volume.config["backends"]["b3"]
    assert_dry_run_agrees(volume, "backend remove", "b3")


def test_a_dry_gc_counts_pending_data(new_volume):
    volume = new_volume(commit_interval="1h").init().mount()
    (volume / "file").write_bytes(noise(4 * MiB))
    os.truncate(volume / "file", MiB)
    assert_dry_run_agrees(volume, "gc")
