"""Volumes on rclone remotes, and what becomes of their rclone processes."""

import json
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import pytest

from support.commands import run, strewfs, wait_until
from support.proxy import Proxy
from support.rclone import PROGRAMS, RcloneSftp, Remotes, children_of, environment_of, is_running
from support.servers import Minio, Nginx
from support.trees import MiB, assert_same_tree, noise, write_synced

FOLDER = "mes données/coffre à outils"


@pytest.fixture
def remotes(request, scratch, monkeypatch):
    remotes = Remotes(scratch, getattr(request, "param", "current"))
    monkeypatch.setenv("PATH", remotes.path)
    monkeypatch.setenv("RCLONE_CONFIG", str(remotes.file))
    return remotes


def all_online(volume):
    return all(backend["state"] == "online" for backend in volume.status()["backends"])


@pytest.mark.parametrize("remotes", PROGRAMS, indirect=True)
def test_a_volume_outlasts_a_killed_rclone_and_each_lost_remote(new_volume, start, remotes, tree):
    servers = [start(Nginx, tls=False), start(RcloneSftp), start(Minio)]
    accent = "e" if remotes.program == PROGRAMS["debian"] else "é"  # 1.60 has ASCII names only
    with Proxy(servers[0]) as proxy:
        lines = {"dav": proxy, "sftp": servers[1], "s3": servers[2]}
        backends = {n: remotes.add(f"caf{accent} {n}", line, FOLDER) for n, line in lines.items()}
        volume = new_volume(backends).init().mount()
        run("cp", "-a", tree, volume / "tree")
        volume.sync()
        first_children = children_of(volume.daemon.pid)
        assert len(first_children) == 3
        killed = threading.Event()

        def kill_all_mid_upload(request, forward):
            if len(request.body) < MiB // 4 or killed.is_set():
                return forward(request)
            killed.set()
            request.body = request.body[:1000]  # a torn object stays behind
            request.headers["content-length"] = "1000"
            forward(request)
            for child in first_children:
                os.kill(child, signal.SIGKILL)
            return None

        proxy.inject(kill_all_mid_upload, method="PUT")
        write_synced(volume / "large", noise(9 * MiB))
        volume.sync()
        assert killed.is_set()
        volume.command("scrub")  # which insists that every share is whole
        assert "was killed; starting another" in volume.log
        children = children_of(volume.daemon.pid)
        assert len(children) == 3
        assert not set(children) & set(first_children)
        volume.unmount()
        assert not [child for child in children if Path(f"/proc/{child}").exists()]

    remotes.add(f"caf{accent} dav", servers[0], FOLDER)
    for name, server in zip(backends, servers):
        server.kill()
        volume.cold_remount()
        assert_same_tree(volume / "tree", tree)
        assert (volume / "large").read_bytes() == noise(9 * MiB)
        assert volume.backend_status(name)["state"] == "offline"
        wait_until(lambda: not volume.status()["read_only"], "the others make a quorum")
        write_synced(volume / f"without {name}", noise(MiB, name))
        volume.unmount()
        server.start()
        volume.command("repair")
        volume.command("scrub")
        assert volume.status()["irregular_stripes"] == 0
    volume.cold_remount("-o", "ro")
    for name in backends:
        assert (volume / f"without {name}").read_bytes() == noise(MiB, name)


def test_independence_is_unknown_under_an_encrypted_rclone_config(
    on_one_remote, remotes, monkeypatch
):
    doubt = 'unknown whether backend "cloud" is independent'
    assert doubt not in on_one_remote.command("check-config").stdout
    remotes.encrypt("config-password")
    monkeypatch.setenv("RCLONE_CONFIG_PASS", "config-password")
    for verb in ["check-config", "status"]:
        assert doubt in on_one_remote.command(verb).stdout


@pytest.fixture
def on_one_remote(new_volume, start, remotes):
    volume = new_volume(2)
    volume.server = start(Nginx, tls=False)
    volume.config["backends"]["cloud"] = remotes.add("cloud", volume.server)
    return volume.init()


def test_rclone_stays_with_a_daemon_in_the_background_and_dies_with_it(on_one_remote):
    volume = on_one_remote
    with open(volume.root / "inherited", "w") as inherited:
        strewfs("mount", volume.config_file, volume.path, pass_fds=[inherited.fileno()])
    write_synced(volume / "file", noise(MiB))
    daemon = volume.status(volume.path)["pid"]
    (rclone,) = [pid for pid in children_of(daemon) if "RCLONE_RC_PASS" in environment_of(pid)]
    for descriptor in Path(f"/proc/{rclone}/fd").iterdir():
        assert not re.search(f"/dev/fuse|{volume.root}", os.path.realpath(descriptor))
    assert is_running(rclone)
    os.kill(daemon, signal.SIGKILL)
    wait_until(lambda: not is_running(rclone), "rclone is gone")
    wait_until(lambda: not is_running(daemon), "the daemon is gone")


def test_a_hung_rclone_is_replaced(on_one_remote):
    volume = on_one_remote
    volume.config["timeout"] = "3s"
    volume.mount()
    wait_until(lambda: all_online(volume), "all are online")
    hung = children_of(volume.daemon.pid)
    for child in hung:
        os.kill(child, signal.SIGSTOP)
    write_synced(volume / "file", b"goes to the two directories")
    wait_until(lambda: not any(map(is_running, hung)), "the hung rclone is gone", 60)
    wait_until(lambda: all_online(volume), "all are online again", 60)


def test_a_refused_login_reaches_status_and_the_log_and_its_mend_needs_no_remount(
    on_one_remote, remotes
):
    volume = on_one_remote
    remotes.set("cloud", bearer_token="wrong-5f1c9e")
    volume.mount()
    mend = "correct them with `rclone config"
    wait_until(lambda: mend in json.dumps(volume.backend_status("cloud")), "status tells")
    wait_until(lambda: mend in volume.log, "the log tells")
    assert "5f1c9e" not in volume.log + json.dumps(volume.status())
    remotes.set("cloud", bearer_token=volume.server.bearer_token)
    wait_until(lambda: all_online(volume), "all are online", 60)


@pytest.mark.parametrize("mend", ["install it", "rclone listremotes", "RCLONE_CONFIG_PASS"])
def test_what_keeps_rclone_from_starting_reaches_status_and_the_log(
    on_one_remote, remotes, monkeypatch, mend
):
    volume = on_one_remote
    if mend == "install it":
        for program in "fusermount3", "umount":
            (volume.root / program).symlink_to(shutil.which(program))
        monkeypatch.setenv("PATH", str(volume.root))
    elif mend == "rclone listremotes":
        remotes.file.write_text("")
    else:
        remotes.encrypt("password")
    volume.mount()
    wait_until(lambda: mend in json.dumps(volume.backend_status("cloud")), "status tells")
    wait_until(lambda: mend in volume.log, "the log tells")


def test_init_takes_remotes_as_words_and_finds_rclones_own_config(
    scratch, start, remotes, monkeypatch
):
    server = start(Nginx, tls=False)
    remotes.add("my cloud", server)
    (scratch / "rclone").mkdir()
    remotes.file.rename(scratch / "rclone/rclone.conf")
    monkeypatch.delenv("RCLONE_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(scratch))
    strewfs("init", scratch / "v.yaml", "rclone:my cloud:a #1: é", scratch / "b", scratch / "c")
    assert list((server.data / "a #1: é/marker").iterdir())


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("cloud:vault", "write rclone:REMOTE:PATH"),
        ("rclone:cloud", "write rclone:REMOTE:PATH"),
        ("rclone:cloud/vault", "write rclone:REMOTE:PATH"),
        ("rclone://cloud:vault", "write rclone:REMOTE:PATH"),
        ("rclone::sftp,pass=5f1c9e:vault", "no options"),
        ("rclone:cloud,pass=5f1c9e:vault", "no options"),
        ("rclone: cloud:vault", "the same place"),
        ("rclone:cloud:a/../b", "without them"),
        ("RCLONE:cloud:vault//inner/", "lies inside"),
    ],
)
def test_a_mistyped_remote_is_refused_with_the_mend(new_volume, remotes, url, told):
    volume = new_volume({"a": "rclone:cloud:vault", "b": "rclone:other:", "c": url})
    refusal = strewfs("check-config", volume.config_file, expect=2).stderr
    assert told in refusal
    assert "5f1c9e" not in refusal


def test_a_remotes_top_without_quotes_is_refused_with_the_mend(scratch):
    (scratch / "v.yaml").write_text("backends:\n  drive: rclone:gdrive:\n")
    assert "quote a value" in strewfs("check-config", scratch / "v.yaml", expect=2).stderr


def test_rclones_config_is_refused_inside_a_backend(new_volume, remotes):
    volume = new_volume({"a": "rclone:a:", "b": "rclone:b:", "c": str(remotes.file.parent)})
    assert "could read it" in strewfs("check-config", volume.config_file, expect=2).stderr


def test_stripes_are_larger_where_a_provider_takes_few_files(new_volume, remotes):
    # check-config starts no rclone, so these remotes are never reached.
    remotes.set("gdrive", type="drive")
    remotes.set("secret", type="crypt", remote="gdrive:inner")
    remotes.set("nas", type="sftp", host="127.0.0.1")
    volume = new_volume(2)
    volume.config["backends"] |= {"drive": "rclone:secret:vault", "nas": "rclone:nas:vault"}
    volume.config["policies"] = {
        "near": {"backends": ["b0", "b1", "nas"]},
        "chosen": {"stripe_size": "8MiB"},
    }
    volume.config["directories"] = {"/near": "near", "/chosen": "chosen"}
    report = json.loads(strewfs("check-config", volume.config_file, "--json").stdout)
    sizes = {rule["policy"]: rule["stripe_size"] for rule in report["directories"]}
    assert sizes == {"default": 32 * MiB, "near": 8 * MiB, "chosen": 8 * MiB}


def test_large_stripes_halve_the_files_within_the_default_memory(new_volume):
    def files_after_a_copy(**policy):
        volume = new_volume(policies={"default": policy}, commit_interval="1h").init().mount()
        write_synced(volume / "file", noise(32 * MiB))
        return len(volume.objects("b0", "data"))

    assert files_after_a_copy(stripe_size="32MiB") == 2
    assert files_after_a_copy() >= 4
