"""What providers do to a mounted volume: tokens expire, and single objects are archived or held."""

from support.proxy import answer
from support.servers import Azurite, Minio, RcloneS3
from support.trees import MiB, noise, write_synced

DATA = noise(MiB)


def test_a_volume_lives_on_rclones_s3_server(new_volume, start):
    server = start(RcloneS3)
    volume = new_volume({f"b{i}": server.config(f"vault{i}") for i in range(3)}).init().mount()
    write_synced(volume / "file", DATA)
    volume.cold_remount()
    assert (volume / "file").read_bytes() == DATA


def test_a_mount_outlives_its_session_token(proxied, start, scratch):
    minio = start(Minio)
    volume, proxies = proxied(minio, minio, minio)

    def issue():
        keys = minio.temporary_credentials()
        for name, secret in keys.items():
            (scratch / name).write_text(secret)
        return keys

    old = issue()
    for backend in volume.config["backends"].values():
        del backend["access_key"], backend["secret_key"]
        backend.update({f"{name}_file": str(scratch / name) for name in old})
    volume.mount()
    issue()

    def expire(request, forward):
        if request.headers["x-amz-security-token"] != old["session_token"]:
            return forward(request)
        return answer(400, b"<Error><Code>ExpiredToken</Code></Error>")(request, forward)

    for proxy in proxies:
        proxy.inject(expire)
    write_synced(volume / "file", DATA)
    assert volume.status()["state"] == "healthy"
    assert "offline" not in volume.log


def only_for(name, fault):
    return lambda request, forward: (
        fault(request, forward) if name in request.target else forward(request)
    )


def shares_of(volume, name):
    return [share for stripe in volume.explain(name)["stripes"] for share in stripe["shares"]]


def test_an_archived_share_leaves_its_backend_online(proxied, start):
    minio = start(Minio)
    volume, proxies = proxied(minio, minio, minio, read="minimal")
    volume.mount()
    write_synced(volume / "file", DATA)
    archived = answer(403, b"<Error><Code>InvalidObjectState</Code></Error>")
    share = shares_of(volume, "file")[0]
    for proxy in proxies:
        proxy.inject(only_for(share["object"], archived), method="GET")
    volume.cold_remount()
    assert (volume / "file").read_bytes() == DATA
    report = volume.command("scrub", expect=3)
    assert "archived" in report.stdout + report.stderr
    assert {backend["state"] for backend in volume.status()["backends"]} == {"online"}
    assert "offline" not in volume.log


def test_a_blob_with_snapshots_holds_up_no_other_removal(proxied, start):
    azurite = start(Azurite)
    volume, proxies = proxied(azurite, azurite, azurite)
    volume.mount()
    for name in "ab":
        write_synced(volume / name, noise(MiB, name))
    held = shares_of(volume, "a")[0]["object"]
    refusal = answer(409, headers={"x-ms-error-code": "SnapshotsPresent"})
    for proxy in proxies:
        proxy.inject(only_for(held, refusal), method="DELETE")
    for name in "ab":
        (volume / name).unlink()
    report = volume.command("gc", "--grace", "0s", expect=(0, 3))
    assert "held by its snapshots" in report.stdout + report.stderr
    assert 0 < volume.status()["condemned_bytes"] < MiB
    write_synced(volume / "c", DATA)
    assert volume.status()["state"] == "healthy"
    for proxy in proxies:
        proxy.heal()
    volume.command("gc", "--grace", "0s")
    assert volume.status()["condemned_bytes"] == 0
