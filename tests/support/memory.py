"""How much memory a running daemon takes."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

from support.volume import Volume


@dataclasses.dataclass
class Growth:
    size_bytes: int = 0


@contextlib.contextmanager
def memory_growth(volume: Volume) -> Iterator[Growth]:
    """By how much the daemon's resident memory, at its peak, exceeds what it was on entry."""
    assert volume.daemon
    process = Path(f"/proc/{volume.daemon.pid}")

    def peak() -> int:
        return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    (process / "clear_refs").write_text("5")  # lowers the peak to the present size
    before = peak()
    growth = Growth()
    yield growth
    growth.size_bytes = peak() - before
