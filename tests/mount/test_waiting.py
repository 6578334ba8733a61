"""Backends that are late or hang hold up only those who need them, and only within `timeout`."""

import concurrent.futures
import errno
import os
import pty
import signal
import subprocess
import sys
import threading
import time

import pytest

from support.commands import STREWFS, run, strewfs, wait_until
from support.mounts import is_mounted, mount_tmpfs
from support.needs import need_root
from support.proxy import Reply
from support.servers import Nginx
from support.trees import MiB, fails_with, noise, opened, write_synced


@pytest.fixture
def remote(start, proxied):
    """`remote(**settings)` gives a mount on three WebDAV backends, and their proxies."""
    server = start(Nginx, tls=False)

    def make(**settings):
        volume, proxies = proxied(server, server, server, **settings)
        return volume.mount(), proxies

    return make


def freeze(proxies):
    for proxy in proxies:
        proxy.freeze()


def thaw(proxies):
    for proxy in proxies:
        proxy.thaw()


def start_waiting(script, *paths):
    """Starts a program that prints a line just before the call that is to hang."""
    program = subprocess.Popen([sys.executable, "-c", script, *paths], stdout=subprocess.PIPE)
    program.stdout.readline()
    time.sleep(0.3)
    assert program.poll() is None
    return program


def test_a_mount_waits_for_backends_that_come_late(new_volume):
    volume = new_volume().init()
    volume.take_away(*volume.backends)
    timer = threading.Timer(2, volume.put_back, volume.backends)
    timer.start()
    try:
        write_synced(volume.mount() / "file", b"written")
    finally:
        timer.join()


def test_a_mirror_becomes_writable_when_its_quorum_is_back(new_volume, scratch):
    (scratch / "phrase").write_text("a phrase for the mirror")
    volume = new_volume(2, timeout="1s", key={"passphrase_file": str(scratch / "phrase")}).init()
    write_synced(volume.mount() / "old", b"old")
    (volume / "unsent").write_bytes(b"unsent")
    with volume.without("b1"):
        volume.kill(signal.SIGTERM)
        volume.mount()
        assert os.listdir(volume.path) in (["old"], ["old", "unsent"])
        (volume / "unsent").exists()  # the kernel caches the answer
        with fails_with(errno.EROFS):
            (volume / "old").write_bytes(b"refused")

    wait_until(lambda: not volume.status()["read_only"], "the mount is writable")
    write_synced(volume / "new", b"new")
    for _ in range(2):
        files = {path.name: path.read_text() for path in volume.path.iterdir()}
        assert files == {"old": "old", "unsent": "unsent", "new": "new"}
        volume.cold_remount()


def test_backends_on_read_only_media_mount_read_only(new_volume):
    need_root()
    volume = new_volume(timeout="2s")
    disks = [mount_tmpfs(volume.directory(name), 16 * MiB) for name in volume.backends]
    write_synced(volume.init().mount() / "file", b"archived")
    volume.unmount()
    for disk in disks:
        run("mount", "-o", "remount,ro", disk)

    assert (volume.mount() / "file").read_text() == "archived"
    with fails_with(errno.EROFS):
        (volume / "new").touch()
    assert "Read-only file system" in volume.log and "recover" not in volume.log
    volume.unmount()


CALLS = {
    "fsync": "f = os.open(path, os.O_RDWR); os.write(f, b'x'); print(flush=True); os.fsync(f)",
    "read": "f = os.open(path, os.O_RDONLY); print(flush=True); os.read(f, 4096)",
    "write": "f = os.open(path, os.O_RDWR); print(flush=True); os.write(f, bytes(64 << 20))",
}


@pytest.mark.parametrize("call", CALLS)
def test_a_program_that_waits_for_hung_backends_dies_when_it_is_killed(remote, call):
    volume, proxies = remote(timeout="1h", memory="16MiB")
    write_synced(volume / "file", noise(MiB))
    volume.remount()
    freeze(proxies)
    program = start_waiting(f"import os, sys; path = sys.argv[1]; {CALLS[call]}", volume / "file")
    try:
        program.kill()
        assert program.wait(20) == -signal.SIGKILL
    finally:
        thaw(proxies)
    write_synced(volume / "after", b"after")


def test_a_signal_that_is_handled_does_not_fail_an_fsync(remote):
    volume, proxies = remote()
    write_synced(volume / "file", b"")
    freeze(proxies)
    script = (
        "import ctypes, os, signal, sys; signal.signal(signal.SIGUSR1, lambda *_: None);"
        "f = os.open(sys.argv[1], os.O_RDWR); os.write(f, b'x'); print(flush=True);"
        "sys.exit(ctypes.CDLL(None).fsync(f))"
    )
    program = start_waiting(script, volume / "file")
    program.send_signal(signal.SIGUSR1)
    time.sleep(0.3)
    thaw(proxies)
    assert program.wait(60) == 0


def test_many_fsyncs_share_one_timeout(remote):
    volume, proxies = remote(timeout="3s")
    (volume / "file").write_bytes(b"data")
    for number in range(160):
        (volume / f"{number}").touch()
    freeze(proxies)

    def fails(number):
        with opened(volume / f"{number}") as descriptor, fails_with(errno.EIO):
            os.fsync(descriptor)

    # In turns of 16, they would take ten timeouts.
    with concurrent.futures.ThreadPoolExecutor(160) as pool:
        calls = [pool.submit(fails, number) for number in range(160)]
        _, late = concurrent.futures.wait(calls, timeout=12)
        thaw(proxies)
    assert not late and not [call for call in calls if call.exception()]


def test_writers_that_wait_leave_the_mount_answering(remote):
    volume, proxies = remote(timeout="1h", memory="16MiB")
    freeze(proxies)
    content = noise(MiB)
    with concurrent.futures.ThreadPoolExecutor(100) as pool:
        try:
            writes = [pool.submit((volume / f"{n}").write_bytes, content) for n in range(100)]
            time.sleep(1)
            run("stat", "-f", volume.path, timeout=20)
            assert sum(not write.done() for write in writes) > 64
        finally:
            thaw(proxies)
    assert [write.result() for write in writes] == [MiB] * 100


def test_sync_gives_up_at_its_deadline_and_says_what_is_left(remote):
    volume, proxies = remote(timeout="1h")
    freeze(proxies)
    (volume / "file").write_bytes(noise(MiB))
    message = strewfs("sync", volume.path, "--timeout", "1s", expect=1).stderr
    assert "1 MiB left to upload" in message
    thaw(proxies)
    strewfs("sync", volume.path, "--timeout", "1min")


def test_sync_keeps_its_deadline_when_the_daemon_is_stopped(volume):
    volume.daemon.send_signal(signal.SIGSTOP)
    try:
        result = strewfs("sync", volume.path, "--timeout", "500ms", expect=1, timeout=20)
        assert "has not answered" in result.stderr
    finally:
        volume.daemon.send_signal(signal.SIGCONT)


def test_sync_shows_progress_on_a_terminal(remote):
    volume, proxies = remote()
    freeze(proxies)
    (volume / "file").write_bytes(noise(MiB))
    terminal, side = pty.openpty()
    with subprocess.Popen([STREWFS, "sync", volume.path], stderr=side) as command:
        os.close(side)
        try:
            shown = os.read(terminal, 1000)
        finally:
            thaw(proxies)
    os.close(terminal)
    assert b"1 MiB left to upload" in shown and command.returncode == 0


def test_sync_names_a_backend_that_is_still_behind(remote):
    volume, proxies = remote(timeout="2s")
    volume.sync()

    def keep_behind(request, forward):
        """The commit does not arrive, and its fence is slow but never silent."""
        if request.method == "PUT":
            return Reply(201, {})
        reply = forward(request)
        reply.pause = 0.05 if "/lease" in request.target else 0
        return reply

    proxies[2].inject(keep_behind)
    (volume / "file").touch()
    assert "backend b2 has yet to catch up" in strewfs("sync", volume.path).stderr


@pytest.mark.parametrize("with_fsync", [False, True])
def test_a_signal_puts_what_is_unsent_on_the_local_disk_first(remote, with_fsync):
    volume, proxies = remote(timeout="1h")
    freeze(proxies)
    script = (
        "import os, sys, time; file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT); "
        "os.write(file, open(sys.argv[2], 'rb').read()); print(flush=True); "
    ) + ("os.fsync(file)" if with_fsync else "time.sleep(60)")
    (volume.root / "source").write_bytes(noise(MiB))
    waiting = start_waiting(script, volume / "file", volume.root / "source")
    try:
        volume.daemon.terminate()
        wait_until((volume.state_dir / "journal/synced").exists, "the journal is synced", 20)
        volume.kill()
        assert not with_fsync or waiting.wait(20) != 0
    finally:
        waiting.kill()

    thaw(proxies)
    assert (volume.mount() / "file").read_bytes() == noise(MiB)
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)
    assert volume.status()["state"] == "healthy"


def test_a_log_that_nobody_reads_does_not_end_the_drain(new_volume):
    volume = new_volume(commit_interval="1h", timeout="1s").init()
    command = [STREWFS, "mount", "-f", volume.config_file, volume.path]
    volume.daemon = subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True)
    wait_until(lambda: is_mounted(volume.path), "it mounts")
    (volume / "file").write_bytes(b"unsent")
    volume.daemon.stderr.close()
    with volume.without(*volume.backends):  # so that the drain has something to say
        assert volume.kill(signal.SIGINT) == 1
    assert (volume.mount() / "file").read_bytes() == b"unsent"
