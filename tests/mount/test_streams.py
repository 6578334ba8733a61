"""Standard streams that are closed or full."""

from support.commands import STREWFS, run, strewfs
from support.trees import noise, write_synced


def redirected(redirection, *arguments, **options):
    return run("sh", "-c", f'exec "$@" {redirection}', "sh", STREWFS, *arguments, **options)


def test_a_mount_that_starts_with_closed_streams_keeps_its_files(new_volume):
    volume = new_volume(memory="16MiB").init()
    for number in range(2):
        redirected("<&- >&- 2>&-", "mount", volume.config_file, volume.path)
        pid = volume.status(volume.path)["pid"]
        for name in range(1200):  # more than the catalog's cache holds
            (volume / f"{number}-{name}").symlink_to("x" * 3000)
        write_synced(volume / f"file{number}", noise(1000))
        assert (volume / f"{number}-0").readlink().name == "x" * 3000
        assert volume.status(volume.path)["pid"] == pid
        strewfs("unmount", volume.path)
    assert (volume.mount() / "file0").read_bytes() == noise(1000)


def test_a_report_that_cannot_be_written_fails_the_command(volume):
    write_synced(volume / "file", b"content")
    for arguments in [
        ("status", volume.path, "--json"),
        ("status", volume.path, "--prometheus"),
        ("status", volume.path),
        ("scrub", volume.path),
        ("explain", volume / "file"),
        ("snapshot", "list", volume.path, "--json"),
        ("check-config", volume.config_file),
        ("--help",),
        ("--version",),
    ]:
        assert "cannot write" in redirected(">/dev/full", *arguments, expect=1).stderr, arguments
    redirected(">/dev/full", "sync", volume.path)  # which prints nothing
