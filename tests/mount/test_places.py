"""Nothing private is put where a provider, or the network, could read it."""

import subprocess

import pytest

from support.commands import STREWFS, run, strewfs
from support.mounts import is_mounted
from support.needs import need_root
from support.signing_keys import make_key

DAV = {"url": "http://nas.invalid/dav", "user": "me", "password": "hunter2"}
AZURE = {"url": "azure://account/box", "endpoint": "http://192.0.2.1:10000/account"}
S3 = {"url": "s3://bucket", "endpoint": "http://nas.invalid", "access_key": "a", "secret_key": "b"}


def check(volume, expect):
    """Contacts no backend."""
    return strewfs("check-config", volume.config_file, expect=expect).stderr


@pytest.mark.parametrize("key", ["state_dir", "disk_cache"])
def test_a_local_folder_is_refused_in_a_backend_that_is_bound_elsewhere(new_volume, scratch, key):
    need_root()
    volume = new_volume().init()
    (volume.directory("b1") / "inner").mkdir()
    (scratch / "bound").mkdir()
    run("mount", "--bind", volume.directory("b1") / "inner", scratch / "bound")
    place = str(scratch / "bound/local")
    volume.config[key] = place if key == "state_dir" else {"size": "1MiB", "directory": place}
    assert 'inside backend "b1"' in check(volume, 2)


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_mount_refuses_to_log_into_a_backend(new_volume, scratch, stream):
    volume = new_volume().init()
    (scratch / "link").symlink_to(volume.directory("b2"))
    with open(scratch / "link/mount.log", "w") as log:
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, stream: log}
        command = [STREWFS, "mount", volume.config_file, volume.path]
        result = subprocess.run(command, **streams, text=True, timeout=60)
    assert result.returncode == 2 and not is_mounted(volume.path)
    assert 'inside backend "b2"' in (result.stderr or (scratch / "link/mount.log").read_text())


def test_no_file_with_a_secret_may_lie_in_a_backend(new_volume):
    volume = new_volume().init()
    inside = volume.directory("b0")
    (inside / "password").write_text("hunter2")
    dav = {"url": "https://nas.invalid/dav", "user": "me"}
    volume.config["backends"]["b3"] = dav | {"password_file": str(inside / "password")}
    assert "the password_file lies inside" in check(volume, 2)

    volume.config["backends"]["b3"] = dav | {"password": "hunter2"}
    (inside / "copy.yaml").write_text(volume.config_file.read_text())
    assert (
        "the config, with its password,"
        in strewfs("check-config", inside / "copy.yaml", expect=2).stderr
    )

    volume.config["signature"] = {"key_file": str(make_key(inside / "signing.pem", "ed25519"))}
    assert "the private key lies inside" in check(volume, 2)


@pytest.mark.parametrize(
    "backend",
    [
        DAV,
        DAV | {"url": "HTTP://127.0.0.1.invalid/dav"},
        DAV | {"url": "http://localhost.invalid:8080/dav"},
        DAV | {"url": "http://[2001:db8::1]/dav"},
        DAV | {"allow_http": False},
        {"url": DAV["url"], "bearer_token": "hunter2"},
        AZURE | {"sas": "sig=hunter2"},
        S3 | {"session_token": "hunter2"},
    ],
)
def test_a_credential_goes_over_plain_http_only_if_that_is_allowed(new_volume, backend):
    volume = new_volume()
    volume.config["backends"]["b2"] = backend
    reason = check(volume, 2)
    assert "unencrypted" in reason and "allow_http: true" in reason and "hunter2" not in reason
    volume.config["backends"]["b2"] = backend | {"allow_http": True}
    check(volume, 0)


@pytest.mark.parametrize(
    "backend",
    [
        *(DAV | {"url": f"http://{host}/dav"} for host in ("LocalHost", "127.8.0.1:80", "[::1]:8")),
        DAV | {"url": "https://nas.invalid/dav"},
        {"url": DAV["url"]},
        AZURE | {"key": "aHVudGVyMg=="},
        S3,
    ],
)
def test_http_needs_no_permission_where_no_credential_crosses_a_network(new_volume, backend):
    volume = new_volume()
    volume.config["backends"]["b2"] = backend
    assert check(volume, 0) == ""
