"""Backends that answer wrongly, slowly or not at all."""

import concurrent.futures
import contextlib
import errno
import os
import time

import pytest

from support.commands import run, wait_until
from support.proxy import (
    ShortPages,
    answer,
    cut_body,
    cut_body_quietly,
    ignore_range,
    lose_reply,
    web_page,
)
from support.servers import Minio, Nginx
from support.trees import MiB, assert_same_tree, fails_with, noise, opened, write_synced

PASSING_FAULTS = {
    "429": answer(429, headers={"retry-after": "0"}),
    "503": answer(503),
    "502 page": web_page(502),
    "cut body": cut_body,
    "lost reply": lose_reply,
}
LASTING_FAULTS = PASSING_FAULTS | {
    "login page": web_page(200),
    "403 page": web_page(403),
    "quietly cut body": cut_body_quietly,
    "ignored range": ignore_range,
    "huge reply": answer(200, bytes(32 * MiB)),
}


@pytest.fixture
def links(proxied, start):
    """A mounted volume on S3 and twice WebDAV, which holds "file"; and its three proxies."""

    def make(**settings):
        nginx = start(Nginx, tls=False)
        volume, proxies = proxied(start(Minio), nginx, nginx, **settings)
        write_synced(volume.mount() / "file", noise(2 * MiB))
        return volume, proxies

    return make


def test_passing_faults_on_every_backend_are_retried_unnoticed(links):
    volume, proxies = links()
    for name, fault in PASSING_FAULTS.items():
        for proxy in proxies:
            proxy.heal()
            for method in "GET", "PUT", "PROPFIND":
                proxy.inject(fault, every=4, times=2, method=method)
        write_synced(volume / name, noise(MiB, name))
        volume.cold_remount()
        assert (volume / name).read_bytes() == noise(MiB, name), name
    assert all(proxy.counts["faults"] >= 2 * len(PASSING_FAULTS) for proxy in proxies)


def test_a_lasting_fault_on_one_backend_is_read_around(links):
    volume, proxies = links(timeout="1s")
    for number, (name, fault) in enumerate(LASTING_FAULTS.items()):
        volume.unmount()
        proxies[number % 2].inject(fault)
        volume.cold_remount("-o", "ro")
        assert (volume / "file").read_bytes() == noise(2 * MiB), name
        proxies[number % 2].heal()


def test_a_lasting_fault_on_every_backend_gives_right_bytes_or_eio(links):
    volume, proxies = links(timeout="1s")
    for name, fault in LASTING_FAULTS.items():
        volume.remount("-o", "ro")
        for proxy in proxies:
            proxy.inject(fault, times=200)
        try:
            with opened(volume / "file", os.O_RDONLY | os.O_DIRECT) as descriptor:
                assert os.pread(descriptor, 4096, MiB) == noise(2 * MiB)[MiB : MiB + 4096], name
        except OSError as error:
            assert error.errno == errno.EIO, name
        for proxy in proxies:
            proxy.heal()


def test_short_list_pages_hide_no_commit(proxied, start, tree):
    minio = start(Minio)
    volume, proxies = proxied(minio, minio, minio)
    run("cp", "-a", tree, volume.mount() / "tree")
    for number in range(5):
        write_synced(volume / f"{number}", b"content")
    for proxy in proxies:
        proxy.inject(ShortPages(2), method="GET")
    volume.cold_remount()
    assert_same_tree(volume / "tree", tree)
    assert (volume / "4").read_text() == "content"


def test_sync_waits_for_a_backend_that_the_quorum_did_without(links):
    volume, proxies = links()
    volume.sync()
    stored = []

    def delay_commits(request, forward):
        if "/log/" not in request.target:
            return forward(request)
        time.sleep(3)
        stored.append(request.target)
        return forward(request)

    proxies[2].inject(delay_commits, method="PUT")
    (volume / "folder").mkdir()
    volume.sync()
    assert stored


def test_with_one_backend_frozen_reads_and_fsync_go_on(links):
    volume, proxies = links(timeout="2s")
    for number, proxy in enumerate(proxies):
        volume.remount()
        proxy.freeze()
        assert (volume / "file").read_bytes() == noise(2 * MiB)
        write_synced(volume / f"{number}", noise(MiB, number))
        proxy.thaw()
    volume.cold_remount()
    assert all((volume / f"{n}").read_bytes() == noise(MiB, n) for n in range(3))


def test_with_two_frozen_metadata_answers_and_all_resumes_without_a_remount(links):
    volume, proxies = links(timeout="2s")
    others = [volume / f"other{number}" for number in range(20)]
    for path in others:
        path.write_bytes(noise(100_000))
    volume.remount()
    proxies[0].freeze()
    proxies[1].freeze()

    def is_synced():
        with contextlib.suppress(OSError), opened(volume / "pending") as descriptor:
            os.fsync(descriptor)
            return True

    with concurrent.futures.ThreadPoolExecutor(30) as pool:
        syncing = pool.submit(write_synced, volume / "pending", noise(MiB))
        readers = [pool.submit(path.read_bytes) for path in others]
        assert "file" in run("ls", "-l", volume.path, timeout=10).stdout
        run("df", volume.path, timeout=10)
        with fails_with(errno.EIO):
            syncing.result(timeout=10)
        for reader in readers:
            assert reader.exception(timeout=60).errno == errno.EIO

    proxies[0].thaw()
    proxies[1].thaw()
    wait_until(is_synced, "fsync works again", 60)
    assert (volume / "file").read_bytes() == noise(2 * MiB)
    volume.cold_remount()
    assert (volume / "pending").read_bytes() == noise(MiB)
