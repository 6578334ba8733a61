"""The suite of tests/unit/backends/conformance_test.cc, on every real server."""

import pytest

from support.proxy import ShortPages, answer, cut_body, ignore_range, lose_reply, web_page
from support.servers import (
    Azurite,
    Garage,
    Minio,
    Nginx,
    RcloneMount,
    RcloneS3,
    RcloneWebDav,
    running,
)
from support.share_server import ShareServer


@pytest.mark.parametrize(
    "kind", [Minio, Garage, RcloneS3, Nginx, RcloneWebDav, RcloneMount, Azurite]
)
def test_backend_conforms(kind, shared, subject_on):
    subject_on(shared(kind)).check_conformance()


def test_cloud_mount_with_a_write_cache_conforms(tmp_path, subject_on):
    with running(RcloneMount, tmp_path / "rclone", cache_mode="full") as mount:
        subject_on(mount).check_conformance()


@pytest.mark.parametrize("kind", [Minio, Nginx, Azurite])
def test_backend_conforms_on_a_bad_line(kind, proxy_to, subject_on):
    proxy = proxy_to(kind)
    for fault, every in [(answer(429), 19), (web_page(502), 23), (lose_reply, 29), (cut_body, 31)]:
        proxy.inject(fault, every=every)
    pages = ShortPages(5)
    proxy.inject(lambda request, forward: ignore_range(request, lambda r: pages(r, forward)))
    subject_on(proxy).check_conformance()


def test_a_real_servers_pages_are_followed(shared, subject_on):
    subject_on(shared(Garage)).check_conformance("Crowd.*")


def test_connections_are_kept_alive(proxy_to, subject_on):
    proxy = proxy_to(Minio)
    subject_on(proxy).check_conformance("NewPlace.*")
    assert proxy.counts["requests"] > 5
    assert proxy.counts["connections"] == 1


def test_unmounted_cloud_mount_is_offline_and_stays_empty(tmp_path, subject_on):
    with running(RcloneMount, tmp_path / "rclone") as mount:
        (mount.data / "marker").mkdir()
        (mount.data / "marker/1").write_text("marker")
        subject = subject_on(mount).changed(url=str(mount.mount_point))
        subject.ok("put", "log/1", data=b"one")
        mount.kill()
        assert "is it mounted?" in subject.fails("put", "log/2")
        assert subject.fails("get", "log/1").startswith("unavailable")
        assert not list(mount.mount_point.iterdir())
        mount.start()
        assert subject.ok("get", "log/1") == b"one"


@pytest.mark.parametrize("tls", [True, False])
def test_share_server_conforms(tls, tmp_path, subject_on):
    with ShareServer(tmp_path / "server", tls, gc_interval="10ms") as server:
        subject = subject_on(server).changed(url=f"{server.origin}/some/place")
        subject.check_conformance("NewPlace.*:Member.*" if tls else "Crowd.*")
