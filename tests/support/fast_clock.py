"""Daemons whose minutes pass in seconds."""

import os
import time
from pathlib import Path
from unittest import mock

from support.commands import run
from support.volume import Volume


class FastClock:
    """Runs `rate` times as fast as the real one. Its library is built in `directory`."""

    def __init__(self, directory: Path, rate: int) -> None:
        self.rate = rate
        self._library = directory / "fast_clock.so"
        source = Path(__file__).with_suffix(".c")
        run("cc", "-shared", "-fPIC", "-O2", "-o", self._library, source)

    def now(self) -> float:
        return time.monotonic() * self.rate

    def mount(self, volume: Volume, *flags: str) -> Volume:
        settings = {
            "LD_PRELOAD": str(self._library),
            "CLOCK_RATE": str(self.rate),
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        }
        with mock.patch.dict(os.environ, settings):
            return volume.mount(*flags)
