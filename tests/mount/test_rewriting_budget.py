"""What a mount rewrites by itself is in proportion to what was written, and gc joins stripes."""

import json
import os
import random
import time

from support.trees import KiB, MiB, noise, opened, write_synced


def test_scattered_writes_do_not_have_their_file_uploaded_again(new_volume):
    volume = new_volume(gc_grace="1s").init().mount()
    write_synced(volume / "image", noise(32 * MiB))
    before = volume.counter("bytes_written")
    chance = random.Random(1)
    for _ in range(2):
        with opened(volume / "image") as image:
            for _ in range(400):
                os.pwrite(image, bytes(4 * KiB), chance.randrange(32 * MiB // 4096) * 4096)
            os.fsync(image)
        time.sleep(4)  # the mount looks for work every second, in files that have rested for one
    assert volume.counter("bytes_written") - before < 5 * 800 * 4 * KiB


def test_gc_joins_small_stripes_and_then_leaves_them(volume):
    for number in range(300):
        write_synced(volume / f"{number}", noise(2000, number))

    def gc(*flags):
        return json.loads(volume.command("gc", "--grace", "0s", "--json", *flags).stdout)

    assert gc("--dry-run")["compacted_stripes"] == gc()["compacted_stripes"] == 300
    assert sum(len(volume.objects(name)) for name in volume.backends) < 100
    assert gc()["moved_bytes"] == 0
    volume.cold_remount()
    assert all((volume / f"{n}").read_bytes() == noise(2000, n) for n in range(300))
