"""Volumes on real S3, WebDAV and Azure servers and on a cloud mount, and their set-up errors."""

import base64
import re

import pytest

from support.commands import run, strewfs
from support.servers import Azurite, Garage, Minio, Nginx, RcloneMount, RcloneWebDav
from support.trees import MiB, assert_same_tree, files_containing, noise, write_synced


@pytest.mark.parametrize(
    "kinds",
    [(Minio, Nginx, None), (Garage, Azurite, RcloneWebDav), (RcloneMount, Nginx, None)],
    ids=lambda kinds: "+".join(kind.__name__ if kind else "directory" for kind in kinds),
)
def test_a_tree_reads_back_with_each_server_down_in_turn(new_volume, start, scratch, tree, kinds):
    servers = [start(kind) for kind in kinds if kind]
    backends = {type(server).__name__.lower(): server.config() for server in servers}
    if None in kinds:
        backends["directory"] = str(scratch / "directory")
    volume = new_volume(backends, timeout="3s").init().mount()
    run("cp", "-a", tree, volume / "tree")
    (volume / "large").write_bytes(noise(9 * MiB))
    volume.sync()
    assert volume.status()["state"] == "healthy"
    volume.unmount()

    for server in servers:
        server.stop() if isinstance(server, Azurite | Garage) else server.kill()
        volume.cold_remount()
        assert_same_tree(volume / "tree", tree)
        assert (volume / "large").read_bytes() == noise(9 * MiB)
        volume.unmount()
        server.start()


def beside_two_directories(new_volume, cloud):
    volume = new_volume(2, timeout="2s")
    volume.config["backends"]["cloud"] = cloud
    return volume


WRONG_SECRET = base64.b64encode(b"not the right secret at all").decode()

# Each is a change to a working backend, and a pattern for how it must be named.
MISTAKES = {
    Minio: [
        ({"secret_key": WRONG_SECRET}, "secret.key"),
        ({"access_key": WRONG_SECRET}, "access.key"),
        ({"url": "s3://no-such-bucket/vault"}, "bucket"),
        ({"region": "eu-wrong-1"}, "region"),
    ],
    Nginx: [({"password": WRONG_SECRET}, "password"), ({"ca_file": None}, "certificate")],
    Azurite: [({"key": WRONG_SECRET}, "key"), ({"url": "azure://account1/none/x"}, "container")],
}


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_mistake_is_named_with_its_backend_at_init_and_mount(new_volume, start, kind):
    right = start(kind).config()
    volume = beside_two_directories(new_volume, right)

    def assert_each_mistake_is_named(attempt):
        for change, pattern in MISTAKES[kind]:
            volume.config["backends"]["cloud"] = {k: v for k, v in (right | change).items() if v}
            told = attempt()
            assert re.search(f"cloud.*{pattern}", told, re.IGNORECASE), told
            assert WRONG_SECRET not in told
        volume.config["backends"]["cloud"] = right

    def mount_degraded():
        told = strewfs("mount", volume.config_file, volume.path).stderr
        strewfs("unmount", volume.path)
        return told

    assert_each_mistake_is_named(lambda: strewfs("init", volume.config_file, expect=(1, 2)).stderr)
    volume.init()  # the failed attempts have left nothing in the way
    assert_each_mistake_is_named(mount_degraded)


def test_credentials_come_from_files_and_variables_and_appear_nowhere(
    new_volume, start, monkeypatch
):
    minio, nginx, azurite = start(Minio), start(Nginx), start(Azurite)
    backends = {"s3": minio.config(), "dav": nginx.config(), "blob": azurite.config()}
    volume = new_volume(backends, timeout="1s", commit_interval="1h")
    (volume.root / "s3.secret").write_text(backends["s3"].pop("secret_key") + "\n")
    backends["s3"]["secret_key_file"] = "s3.secret"
    monkeypatch.setenv("DAV_PASSWORD", nginx.password)
    backends["dav"]["password"] = "${DAV_PASSWORD}"
    del backends["blob"]["key"]
    backends["blob"]["sas"] = azurite.sas()

    results = [strewfs("init", volume.config_file)]
    write_synced(volume.mount() / "file", noise(MiB))
    (volume / "file").write_text("cannot be stored")  # once the loss is noticed, writes are refused
    for server in minio, nginx, azurite:
        server.kill()
    results.append(strewfs("sync", volume.path, expect=1))
    for flags in [], ["--json"]:
        results.append(strewfs("check-config", volume.config_file, *flags))
        results.append(strewfs("status", volume.path, *flags, expect=4))
        results.append(strewfs("explain", volume / "file", *flags))
    volume.kill()
    results.append(strewfs("mount", volume.config_file, volume.path, expect=1))

    told = volume.log + "".join(result.stdout + result.stderr for result in results)
    basic = base64.b64encode(f"{nginx.user}:{nginx.password}".encode()).decode()
    for secret in minio.secret_key, nginx.password, basic, azurite.sas().partition("sig=")[2]:
        assert secret not in told
        assert not files_containing(volume.state_dir, secret.encode())
