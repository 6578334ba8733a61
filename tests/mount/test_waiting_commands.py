"""Commands take turns, those that need no turn never wait, and all find a running mount."""

import contextlib
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from support.commands import STREWFS, strewfs, wait_until
from support.mounts import is_mounted, is_served
from support.servers import Nginx
from support.trees import MiB, noise, write_synced


@pytest.fixture
def launch():
    """`launch(*arguments)` starts strewfs, which is ended with the test."""
    with contextlib.ExitStack() as running:

        def start(*arguments):
            process = subprocess.Popen(
                [STREWFS, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            running.enter_context(process)
            running.callback(process.kill)
            return process

        yield start


class Gate:
    """A fault for a proxy: reads of shares wait until it is opened."""

    def __init__(self):
        self.reached = threading.Event()
        self.opened = threading.Event()

    def __call__(self, request, forward):
        if "/data/" in request.target:
            self.reached.set()
            self.opened.wait(60)
        return forward(request)


@pytest.fixture
def gated(proxied, start):
    """A mounted volume that holds a file, and the gate in front of that file's shares."""
    nginx = start(Nginx, tls=False)
    volume, proxies = proxied(nginx, nginx, nginx)
    write_synced(volume.mount() / "file", noise(MiB))
    gate = Gate()
    for proxy in proxies:
        proxy.inject(gate, method="GET")
    yield volume, gate
    gate.opened.set()


def test_commands_and_a_mount_wait_for_a_command_on_an_unmounted_volume(gated, launch):
    volume, gate = gated
    volume.unmount()
    config = volume.config_file
    first = launch("repair", config)
    assert gate.reached.wait(30)
    waiting = [launch("snapshot", "create", config, name) for name in "abc"]
    waiting.append(launch("mount", config, volume.path))
    for process in waiting:
        assert "waiting for another command" in process.stderr.readline()
    assert volume.status()["state"] == "healthy"

    gate.opened.set()
    assert [process.wait(60) for process in [first, *waiting]] == [0] * 5
    assert is_served(volume.path)
    listed = json.loads(strewfs("snapshot", "list", config, "--json").stdout)["snapshots"]
    assert sorted(snapshot["name"] for snapshot in listed) == list("abc")
    strewfs("unmount", volume.path)


def test_status_sync_and_unmount_do_not_wait_behind_other_commands(gated, launch):
    volume, gate = gated
    launch("scrub", volume.path)
    assert gate.reached.wait(30)
    sockets = count_sockets(volume.daemon)
    waiting = [launch("gc", volume.path) for _ in range(50)]
    wait_until(lambda: count_sockets(volume.daemon) >= sockets + 45, "they have all asked")

    strewfs("status", volume.path, timeout=10)
    strewfs("status", volume.config_file, timeout=10)
    strewfs("sync", volume.path, timeout=10)
    assert [process.poll() for process in waiting] == [None] * 50
    unmount = launch("unmount", volume.path)
    wait_until(lambda: not is_mounted(volume.path), "it is unmounted", 10)
    gate.opened.set()
    assert unmount.wait(60) == 0 and volume.wait_for_exit() == 0


def count_sockets(process):
    with contextlib.suppress(FileNotFoundError):
        return sum("socket" in os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir())
    return count_sockets(process)


@pytest.mark.parametrize("options", ["rw", "ro"])
@pytest.mark.parametrize("lacking", ["the config's variable", "XDG_STATE_HOME"])
def test_cron_reaches_a_mount_through_its_config(
    new_volume, scratch, monkeypatch, lacking, options
):
    volume = new_volume()
    del volume.config["state_dir"]
    if lacking != "XDG_STATE_HOME":
        monkeypatch.setenv("PHRASE_FILE", str(scratch / "phrase"))
        (scratch / "phrase").write_text("a phrase")
        volume.config["key"] = {"passphrase_file": "${PHRASE_FILE}"}
    volume.init().mount("-o", options)

    def from_cron(*words):
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(scratch / "home")}
        return json.loads(strewfs(*words, volume.config_file, "--json", env=environment).stdout)

    assert from_cron("status")["pid"] == volume.daemon.pid
    assert from_cron("scrub")["state"] == "healthy"
    if options == "rw":
        from_cron("gc")
        from_cron("snapshot", "create")
        assert len(from_cron("snapshot", "list")["snapshots"]) == 1
