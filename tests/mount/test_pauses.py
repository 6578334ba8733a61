"""A daemon that its own machine stops, or starves of memory and threads."""

import concurrent.futures
import os
import re
import resource
import signal
import time
from pathlib import Path

import pytest

from support.commands import run
from support.servers import Nginx
from support.trees import KiB, MiB, noise, write_synced


def test_fsyncs_outlast_a_stop_that_is_longer_than_the_timeout(proxied, start):
    nginx = start(Nginx, tls=False)
    volume, proxies = proxied(nginx, nginx, nginx, timeout="3s")
    volume.mount()
    contents = {f"{size}": noise(size) for size in (10, 10 * KiB, 100 * KiB, MiB)}
    for proxy in proxies:
        proxy.freeze()
    with concurrent.futures.ThreadPoolExecutor(len(contents)) as pool:
        syncs = [pool.submit(write_synced, volume / name, each) for name, each in contents.items()]
        time.sleep(0.5)
        volume.daemon.send_signal(signal.SIGSTOP)
        try:
            time.sleep(4)
        finally:
            volume.daemon.send_signal(signal.SIGCONT)
        time.sleep(0.2)
        for proxy in proxies:
            proxy.thaw()
        for sync in syncs:
            sync.result(timeout=30)

    assert "offline" not in volume.log
    volume.cold_remount()
    assert {name: (volume / name).read_bytes() for name in contents} == contents


@pytest.mark.parametrize("spare_mib", [0, 30, 60, 150])
def test_writers_fail_and_the_mount_goes_on_when_memory_is_refused(new_volume, spare_mib):
    volume = new_volume(timeout="3s").init().mount()
    write_synced(volume / "old", noise(KiB))
    pid = volume.daemon.pid
    # A new thread could otherwise put the daemon far over a limit that is about to be set.
    volume.daemon.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)
    used = int(re.search(r"VmSize:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * KiB
    limits = resource.prlimit(pid, resource.RLIMIT_AS)
    resource.prlimit(pid, resource.RLIMIT_AS, (used + spare_mib * MiB, limits[1]))
    volume.daemon.send_signal(signal.SIGCONT)

    def write(number):
        command = ["dd", "if=/dev/urandom", f"of={volume / str(number)}", "bs=1M", "count=24"]
        return run(*command, "conv=fsync", expect=(0, 1), timeout=20).returncode

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, number) for number in range(4)]
        _, hanging = concurrent.futures.wait(writers, timeout=15)
        if hanging:
            volume.abort()
    assert not hanging
    failures = sum(writer.result() for writer in writers)
    assert failures > 0 or spare_mib > 0
    assert "old" in run("ls", volume.path, timeout=10).stdout
    assert volume.status()["mounted"]

    resource.prlimit(pid, resource.RLIMIT_AS, limits)
    write_synced(volume / "new", noise(MiB))
    volume.cold_remount()
    assert (volume / "new").read_bytes() == noise(MiB)
    assert os.path.getsize(volume / "old") == KiB
