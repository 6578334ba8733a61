"""Backends that answer reads and take no writes: full ones, and those that refuse."""

import errno
import os
import time

import pytest

from support.commands import run, wait_until
from support.mounts import mount_tmpfs, resize_tmpfs
from support.needs import need_root
from support.proxy import answer
from support.servers import Garage, Minio, Nginx, RcloneWebDav
from support.trees import KiB, MiB, fails_with, noise, write_synced
from support.volume import STATUS_CODES

SMALL_STRIPES = {"default": {"data": 2, "stripe_size": "1MiB"}}
# Stripes that cannot do without any of three backends.
FIXED_DATA = {"default": {"data": 2}}
STORAGE_CAP = (
    b"<Error><Code>AccessDenied</Code><Message>Cannot upload files, storage cap exceeded. "
    b"See the Caps &amp; Alerts page to increase your cap.</Message></Error>"
)


def status_text(volume):
    return volume.command("status", expect=STATUS_CODES).stdout


def wait_until_healthy(volume):
    wait_until(lambda: volume.status()["state"] == "healthy", "it is healthy", 60)


def fill(volume):
    with fails_with(errno.ENOSPC):
        for number in range(40):
            write_synced(volume / f"{number}", noise(MiB, number))


def refuse_puts_over(size, status):
    def fault(request, forward):
        refusal = answer(status)
        return refusal(request, forward) if len(request.body) > size else forward(request)

    return fault


def test_status_names_a_backend_whose_disk_is_full_for_as_long_as_it_is(new_volume):
    need_root()
    volume = new_volume(timeout="5s", policies=FIXED_DATA)
    mount_tmpfs(volume.directory("b1"), 8 * MiB)
    fill(volume.init().mount())

    status = volume.status()
    assert status["state"] == "degraded"
    assert [entry["state"] for entry in status["backends"]] == ["online", "full", "online"]
    text = status_text(volume)
    assert "backend b1 is full" in text
    assert text.split("\nbackend ")[1].splitlines()[0].endswith("free")
    volume.unmount()
    assert volume.backend_status("b1")["state"] == "full"

    volume.mount()
    resize_tmpfs(volume.directory("b1"), 64 * MiB)
    wait_until_healthy(volume)
    write_synced(volume / "new", noise(4 * MiB))


@pytest.mark.parametrize("kind", [Nginx, RcloneWebDav, Garage], ids=lambda kind: kind.__name__)
def test_a_real_server_that_is_full_gives_enospc_and_can_be_emptied(
    new_volume, start, scratch, kind
):
    if kind is Garage:
        server = start(kind)
        server._command("bucket", "set-quotas", server.bucket, "--max-size", str(4 * MiB))
    else:
        need_root()
        mount_tmpfs(scratch / kind.__name__, 4 * MiB)
        server = start(kind)
    backends = {"b0": str(scratch / "b0"), "b1": str(scratch / "b1"), "server": server.config()}
    volume = new_volume(backends, timeout="5s", policies=SMALL_STRIPES).init().mount()
    fill(volume)
    assert volume.backend_status("server")["state"] == "full"

    for name in os.listdir(volume.path):
        (volume / name).unlink()
    volume.command("gc", "--grace", "0s")
    write_synced(volume / "new", noise(2 * MiB))
    wait_until_healthy(volume)
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(2 * MiB)


def test_a_storage_cap_gives_enospc_and_an_fsync_tries_again_at_once(proxied, start):
    minio = start(Minio)
    volume, proxies = proxied(minio, minio, minio, timeout="5s", policies=FIXED_DATA)
    volume.mount()
    proxies[0].inject(answer(403, STORAGE_CAP), method="PUT")
    with open(volume / "file", "wb", buffering=0) as file:
        file.write(noise(MiB))
        for _ in range(4):  # each failure lengthens the pause
            with fails_with(errno.ENOSPC):
                os.fsync(file.fileno())
        assert volume.backend_status("b0")["state"] == "full"
        proxies[0].heal()
        os.fsync(file.fileno())
    assert volume.status()["state"] == "healthy"


def test_a_stripe_that_does_not_fit_is_not_sent_again_and_again(proxied, start):
    nginx = start(Nginx, tls=False)
    volume, proxies = proxied(nginx, nginx, nginx, timeout="5s", policies=FIXED_DATA)
    volume.mount()
    proxies[0].inject(refuse_puts_over(600 * KiB, 507), method="PUT")
    with fails_with(errno.ENOSPC):
        write_synced(volume / "file", noise(4 * MiB))

    before = [proxy.counts["bytes_up"] for proxy in proxies]
    for _ in range(10):
        time.sleep(0.5)
        assert volume.backend_status("b0")["state"] == "full"
    sent = [proxy.counts["bytes_up"] - earlier for proxy, earlier in zip(proxies, before)]
    assert sent[0] < 5 * MiB
    assert sent[1] + sent[2] < 200 * KiB


@pytest.mark.parametrize(
    "fault",
    [answer(403), answer(502), refuse_puts_over(600 * KiB, 413)],
    ids=["denied", "failing gateway", "body limit"],
)
def test_a_backend_that_refuses_puts_is_named_read_and_left_in_peace(proxied, start, fault):
    nginx = start(Nginx, tls=False)
    volume, proxies = proxied(nginx, nginx, nginx, timeout="2s")
    write_synced(volume.mount() / "old", noise(MiB))
    volume.sync()
    proxies[0].inject(fault, method="PUT")
    write_synced(volume / "new", noise(4 * MiB))
    wait_until(lambda: volume.backend_status("b0").get("refuses_writes"), "it is named", 15)
    assert "backend b0 refuses writes" in status_text(volume)

    def traffic():
        return sum(proxy.counts["bytes_up"] + proxy.counts["bytes_down"] for proxy in proxies)

    time.sleep(1.5)  # for what was under way
    before, log = traffic(), volume.log
    for _ in range(6):
        time.sleep(0.5)
        report = volume.backend_status("b0")
        assert (report["state"], report["refuses_writes"]) == ("online", True)
    assert traffic() - before < 4 * MiB
    assert "online again" not in volume.log[len(log) :]

    proxies[1].inject(answer(403), method="GET")
    with open(volume / "old", "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert file.read() == noise(MiB)


def test_a_refusing_backend_gets_its_shares_once_a_probe_succeeds(proxied, start):
    nginx = start(Nginx, tls=False)
    volume, proxies = proxied(nginx, nginx, nginx, timeout="2s")
    volume.mount()
    proxies[0].inject(answer(403), method="PUT")
    write_synced(volume / "new", noise(MiB))
    assert volume.backend_status("b0").get("refuses_writes")
    proxies[0].heal()
    wait_until_healthy(volume)
    assert volume.status()["survives"] == 1


def test_read_only_disks_do_not_count_towards_a_quorum(new_volume):
    need_root()
    volume = new_volume(timeout="2s")
    disks = [mount_tmpfs(volume.directory(name), 64 * MiB) for name in ("b0", "b1")]
    write_synced(volume.init().mount() / "old", noise(MiB))
    volume.sync()
    for disk in disks:
        run("mount", "-o", "remount,ro", disk)
    with open(volume / "new", "wb", buffering=0) as file:
        file.write(noise(MiB, "new"))
        with fails_with(errno.EIO):
            os.fsync(file.fileno())
        refusing = [entry.get("refuses_writes") for entry in volume.status()["backends"]]
        assert refusing == [True, True, False]
        assert (volume / "old").read_bytes() == noise(MiB)
        for disk in disks:
            run("mount", "-o", "remount,rw", disk)
        os.fsync(file.fileno())
    wait_until_healthy(volume)


def test_the_space_reserve_is_tried_when_a_full_server_blames_the_credentials(proxied, start):
    nginx = start(Nginx, tls=False)
    volume, proxies = proxied(nginx, nginx, nginx, timeout="2s")
    write_synced(volume.mount() / "file", noise(MiB))
    volume.sync()

    def refuse_while_it_has_its_reserve(folder):
        def fault(request, forward):
            is_full = "/ballast/" in request.target or any(folder.iterdir())
            return answer(403)(request, forward) if is_full else forward(request)

        return fault

    for number, proxy in enumerate(proxies):
        folder = nginx.data / f"vault{number}" / "ballast"
        proxy.inject(refuse_while_it_has_its_reserve(folder), method="PUT")
    (volume / "file").unlink()
    volume.sync()
    volume.cold_remount("-o", "ro")
    assert os.listdir(volume.path) == []


def test_objects_that_a_server_calls_web_pages_are_judged_by_their_tags(proxied, start):
    def call_it_html(request, forward):
        reply = forward(request)
        reply.headers["content-type"] = "text/html; charset=utf-8"
        return reply

    rclone = start(RcloneWebDav)
    volume, proxies = proxied(rclone, rclone, rclone, timeout="2s")
    write_synced(volume.mount() / "file", noise(MiB))
    for proxy in proxies:
        proxy.inject(call_it_html, method="GET")
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)
    assert volume.status()["state"] == "healthy"
