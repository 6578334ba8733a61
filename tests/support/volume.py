"""A strewfs volume, driven through the command line as its user would."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from support.commands import STREWFS, Result, strewfs, wait_until
from support.mounts import is_mounted, is_served, umount

STATUS_CODES = (0, 3, 4)


class Volume:
    """Everything lies under `root`: config, log, state, mount point and directory backends.

    `backends` is a number of directories, named b0, b1, ..., or the config's own mapping.
    `config` may be edited at any time; it is written out before each command that reads it.
    `volume / "a/b"` is a path on the mount.
    """

    def __init__(self, root: Path, backends: int | dict[str, Any] = 3, **settings: Any) -> None:
        if isinstance(backends, int):
            backends = {f"b{i}": str(root / f"b{i}") for i in range(backends)}
        self.root = root
        self.path = root / "mnt"
        self.config: dict[str, Any] = {
            "backends": backends,
            "state_dir": str(root / "state"),
            **settings,
        }
        self.daemon: subprocess.Popen[bytes] | None = None
        self.path.mkdir(parents=True, exist_ok=True)
        (root / "log").touch()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def config_file(self) -> Path:
        return self.save_config()

    def save_config(self) -> Path:
        file = self.root / "volume.yaml"
        text = json.dumps(self.config, indent=2)  # JSON is YAML
        if not file.exists() or file.read_text() != text:
            file.write_text(text)
        return file

    @property
    def target(self) -> Path:
        """What to give a command that takes either a mount point or a config."""
        return self.path if self.daemon else self.config_file

    @property
    def state_dir(self) -> Path:
        return Path(self.config["state_dir"])

    @property
    def log(self) -> str:
        """What every daemon so far has said."""
        return (self.root / "log").read_text(errors="replace")

    # Life cycle

    def init(self) -> "Volume":
        strewfs("init", self.config_file)
        return self

    def mount(self, *flags: str) -> "Volume":
        assert not self.daemon, "already mounted"
        with open(self.root / "log", "ab") as log:
            daemon = self.daemon = subprocess.Popen(
                [STREWFS, "mount", "-f", self.config_file, self.path, *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: daemon.poll() is not None or is_served(self.path), "it mounts", 120)
        if daemon.returncode is not None:
            self.daemon = None
            raise AssertionError(f"mount exited with {daemon.returncode}:\n{self.log[-4000:]}")
        return self

    def refused_mount(self, *flags: str, expect: int | Container[int] = 1) -> str:
        """Insists that the mount fails, and gives the reason."""
        result = strewfs("mount", self.config_file, self.path, *flags, expect=expect)
        assert not is_mounted(self.path)
        return result.stderr

    def unmount(self) -> None:
        strewfs("unmount", self.path, timeout=600)
        code = self.wait_for_exit()
        assert code == 0, f"the daemon exited with {code}:\n{self.log[-4000:]}"

    def wait_for_exit(self, timeout: float = 60) -> int:
        assert self.daemon, "not mounted"
        code = self.daemon.wait(timeout)
        self.daemon = None
        return code

    def kill(self, signal_number: int = signal.SIGKILL) -> int:
        """After SIGKILL the dead mount stays, for the next mount to clear."""
        assert self.daemon, "not mounted"
        self.daemon.send_signal(signal_number)
        return self.wait_for_exit()

    def forget_state(self) -> None:
        if self.state_dir.exists():
            shutil.rmtree(self.state_dir)

    def remount(self, *flags: str) -> None:
        if self.daemon:
            self.unmount()
        self.mount(*flags)

    def cold_remount(self, *flags: str) -> None:
        """Mounts from the backends alone, as a new machine would."""
        if self.daemon:
            self.unmount()
        self.forget_state()
        self.mount(*flags)

    def abort(self) -> None:
        """Fails every call that waits on the mount. Safe from any thread."""
        if daemon := self.daemon:
            daemon.kill()

    def close(self) -> None:
        """Leaves no daemon and no mount, whatever state they are in."""
        try:
            if not self.daemon and is_served(self.path):  # mounted in the background
                os.kill(self.status(self.path)["pid"], signal.SIGKILL)
        finally:
            if self.daemon:
                self.kill()
            while is_mounted(self.path):
                umount(self.path, lazy=True)

    # Commands

    def command(self, verb: str, *arguments: object, **options: Any) -> Result:
        """Runs `strewfs VERB VOLUME ARGUMENTS`; the verb may have several words."""
        return strewfs(*verb.split(), self.target, *arguments, **options)

    def sync(self) -> None:
        strewfs("sync", self.path, timeout=600)

    def status(self, target: Path | None = None) -> Any:
        result = strewfs("status", target or self.target, "--json", expect=STATUS_CODES)
        return json.loads(result.stdout)

    def backend_status(self, name: str) -> Any:
        return next(entry for entry in self.status()["backends"] if entry["name"] == name)

    def counter(self, name: str) -> int:
        """One of the backends' counters, summed."""
        return sum(entry[name] for entry in self.status()["backends"])

    def explain(self, name: str) -> Any:
        return json.loads(strewfs("explain", self / name, "--json").stdout)

    # Directory backends

    @property
    def backends(self) -> list[str]:
        return list(self.config["backends"])

    def directory(self, backend: str) -> Path:
        place = self.config["backends"][backend]
        return Path(place["url"] if isinstance(place, dict) else place)

    def objects(self, backend: str, folder: str = "") -> list[Path]:
        return sorted(p for p in (self.directory(backend) / folder).rglob("*") if p.is_file())

    def stored_bytes(self, folder: str = "") -> int:
        return sum(p.stat().st_size for name in self.backends for p in self.objects(name, folder))

    def take_away(self, *backends: str) -> None:
        for name in backends:
            self.directory(name).rename(f"{self.directory(name)}.away")

    def put_back(self, *backends: str) -> None:
        for name in backends:
            Path(f"{self.directory(name)}.away").rename(self.directory(name))

    @contextlib.contextmanager
    def without(self, *backends: str) -> Iterator[None]:
        self.take_away(*backends)
        yield
        self.put_back(*backends)
