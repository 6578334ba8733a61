"""Taking the lease from another machine, whose calendar may differ."""

import signal

from support.commands import STREWFS, run
from support.needs import need_program, need_root
from support.trees import write_synced


def gc_with_clock(volume, clock, **options):
    """`clock` is as libfaketime takes it."""
    return run(need_program("faketime"), "-f", clock, STREWFS, "gc", volume.config_file, **options)


def test_a_fast_clock_does_not_take_a_live_writers_lease(volume, new_volume):
    other = new_volume(volume.config["backends"])
    assert "is being written by" in gc_with_clock(other, "+90s", expect=1).stderr
    write_synced(volume / "file", b"the writer goes on")


def test_a_slow_clock_waits_only_one_term_for_a_writer_that_has_stopped(volume, new_volume):
    other = new_volume(volume.config["backends"])
    volume.daemon.send_signal(signal.SIGSTOP)
    try:
        gc_with_clock(other, "-5h x20")  # its seconds are short, and so is the test
    finally:
        volume.kill()


def test_a_lease_that_cannot_be_deleted_is_named_as_the_cause(new_volume):
    need_root()
    volume = new_volume(timeout="1s").init().mount()
    volume.unmount()
    leases = [path for backend in volume.backends for path in volume.objects(backend, "lease")]
    for path in leases:
        run("mount", "--bind", path, path)  # a mount point cannot be unlinked
    try:
        result = volume.command("snapshot create", expect=(0, 1))
    finally:
        run("umount", *leases)
    assert "recover" not in result.stderr
    assert result.returncode == 0 or "delete" in result.stderr
