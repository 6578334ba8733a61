"""`strewfs serve`: users share the saving, and nothing else."""

import contextlib
import http.client
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.commands import run, strewfs, wait_until
from support.servers import HOST, Minio, running
from support.share_server import SECRETS, ShareServer
from support.trees import KiB, MiB, assert_same_tree, flip_byte, noise

LISTING = {"Depth": "1"}
POLICY = {"scheme": "caont-rs", "data": 3, "parity": 1, "dedup_secret": "shared by the group"}


@pytest.fixture
def server(new_server):
    return new_server(max_body="1MiB")


@pytest.fixture
def servers(new_server):
    return [new_server(gc_interval="200ms") for _ in range(4)]


@pytest.fixture
def volume_of(servers, new_volume):
    def make(user):
        backends = {f"b{i}": server.config(user=user) for i, server in enumerate(servers)}
        return new_volume(backends, policies={"default": POLICY}).init().mount()

    return make


def stored_bytes(servers):
    return sum(server.stored_bytes() for server in servers)


@pytest.fixture
def small_files(scratch, scaled):
    if real := scaled(None, soak=Path("/usr/include")):
        return real
    (scratch / "files").mkdir()
    for number in range(1000):
        (scratch / f"files/{number}").write_bytes(noise(1 + number * 60, number))
    return scratch / "files"


def test_a_second_volume_with_the_same_tree_adds_under_a_tenth(servers, volume_of, small_files):
    totals = []
    for user in SECRETS:
        volume = volume_of(user)
        run("cp", "-a", small_files, volume / "tree")
        volume.unmount()
        for server in servers:
            server.kill()
            server.start()
        totals.append(stored_bytes(servers))
    print(f"the first stored {totals[0]} bytes, and the second added {totals[1] - totals[0]}")
    assert totals[1] - totals[0] < totals[0] * 0.1
    volume.cold_remount()
    assert_same_tree(volume / "tree", small_files)


def test_space_is_freed_when_the_last_user_deletes(servers, volume_of):
    volumes = [volume_of(user) for user in SECRETS]
    empty = stored_bytes(servers)
    for volume in volumes:
        (volume / "file").write_bytes(noise(6 * MiB))
        volume.sync()
    assert stored_bytes(servers) > empty + 8 * MiB
    for volume in volumes:
        volume.cold_remount()
        assert (volume / "file").read_bytes() == noise(6 * MiB)
        (volume / "file").unlink()
        volume.command("gc", "--grace", "0s")
    wait_until(lambda: stored_bytes(servers) < empty + MiB, "the servers free the cells")


def test_one_users_repair_mends_a_damaged_cell_for_both(servers, volume_of):
    """The file fits the first stripe of a link whose speed is not known yet."""
    anna, ben = volume_of("anna"), volume_of("ben")
    for volume in anna, ben:
        (volume / "file").write_bytes(noise(768 * KiB))
        volume.sync()
    # A share has 256 KiB, and a piece of the space reserve twice that.
    containers = servers[0].data.glob("containers/*/*")
    [container] = (path for path in containers if 256 * KiB < path.stat().st_size < 512 * KiB)
    flip_byte(container, 100 * KiB)
    ben.cold_remount()
    assert (ben / "file").read_bytes() == noise(768 * KiB)
    anna.command("scrub", expect=3)
    anna.command("repair")
    for volume in anna, ben:
        volume.command("scrub")


def test_scrub_finds_a_damaged_trailer_and_repair_restores_it(new_volume):
    volume = new_volume(4, policies={"default": POLICY}).init().mount()
    (volume / "file").write_bytes(noise(MiB))
    volume.sync()
    [share] = volume.objects("b0", "data")
    whole = share.read_bytes()
    assert whole.endswith(b"strewcel")
    flip_byte(share, len(whole) - 13)
    volume.cold_remount()
    assert (volume / "file").read_bytes() == noise(MiB)
    volume.command("scrub", expect=3)
    volume.command("repair")
    volume.command("scrub")
    assert whole in [path.read_bytes() for path in volume.objects("b0", "data")]


def test_a_user_cannot_list_read_or_delete_anothers_objects(server):
    def bens_view():
        return [
            server.ask(method, path, headers=LISTING, user="ben")
            for method in ("PROPFIND", "GET", "DELETE")
            for path in ("/", "/vault/", "/vault/log/", "/vault/log/1", "/anna/vault/log/1")
        ]

    before = bens_view()
    assert server.ask("PUT", "/vault/log/1", b"anna's")[0] == 201
    assert bens_view() == before
    assert server.ask("PUT", "/vault/log/1", b"ben's", user="ben")[0] == 201
    assert server.ask("GET", "/vault/log/1") == (200, b"anna's")
    assert b"/vault/log/1" in server.ask("PROPFIND", "/vault/log/", headers=LISTING)[1]


def test_a_wrong_secret_is_refused(server, new_volume):
    for user, secret in [("anna", ""), ("anna", SECRETS["ben"]), ("carl", SECRETS["anna"])]:
        for method in "PUT", "GET", "PROPFIND", "DELETE", "MKCOL":
            assert server.ask(method, "/log/1", b"x", user=user, secret=secret)[0] == 401
    assert server.ask("GET", "/log/1", headers={"Authorization": "Basic ?"})[0] == 401
    assert server.stored_bytes() == 0
    backends = {f"b{i}": server.config(f"v{i}") | {"password": "wrong"} for i in range(3)}
    assert "credentials" in strewfs("init", new_volume(backends).config_file, expect=(1, 2)).stderr


def test_odd_requests_are_refused(server):
    odd = ["/../ben/x", "/a/../x", "/a/%2e%2e/x", "/a%00b", "/a//x", "/a?x", "/a\\x", "/<a>", "/a/"]
    for path in [*odd, "/" + "a" * 600]:
        for method in "PUT", "GET", "DELETE":
            assert server.ask(method, path, b"x")[0] == 400, (method, path)
    assert server.ask("MOVE", "/a")[0] == 405
    assert server.ask("PROPFIND", "/", headers={"Depth": "infinity"})[0] == 403
    assert server.ask("PUT", "/a", headers={"Transfer-Encoding": "chunked"})[0] == 411
    assert server.stored_bytes() == 0


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    for size in MiB + 1, 1 << 62:
        assert server.ask("PUT", "/a", headers={"Content-Length": str(size)})[0] == 413
    assert server.stored_bytes() == 0
    assert server.ask("PUT", "/a", noise(MiB))[0] == 201


def test_connections_are_bounded_and_silent_ones_are_closed(new_server):
    server = new_server(tls=False, connections=2, timeout="1s")
    with contextlib.ExitStack() as stack:
        for link in [
            stack.enter_context(socket.create_connection((HOST, server.port), timeout=20))
            for _ in range(4)
        ]:
            with contextlib.suppress(ConnectionResetError):
                assert link.recv(1) == b""

    def is_served():
        with contextlib.suppress(ConnectionError):
            return server.ask("GET", "/a")[0] == 404

    wait_until(is_served, "it serves again")


def test_requests_wait_for_memory_and_all_are_served(new_server):
    server = new_server(tls=False, memory="16MiB")

    def round_trip(number):
        content = noise(3 * MiB, number)
        assert server.ask("PUT", f"/{number}", content)[0] == 201
        assert server.ask("GET", f"/{number}") == (200, content)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(round_trip, range(16)))


def test_kill_9_loses_nothing_acknowledged(new_server):
    server = new_server(tls=False, gc_interval="10ms")
    acknowledged = []

    def content(name):
        return noise(100 * KiB, name)

    def upload(prefix):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for name in (f"/{prefix}/{number}" for number in range(300)):
                if server.ask("PUT", name, content(name))[0] == 201:
                    acknowledged.append(name)

    for turn in range(1, 5):
        threads = [threading.Thread(target=upload, args=[f"{turn}-{i}"]) for i in range(4)]
        enough = len(acknowledged) + 30
        for thread in threads:
            thread.start()
        wait_until(lambda enough=enough: len(acknowledged) >= enough, "uploads are acknowledged")
        server.kill()
        for thread in threads:
            thread.join()
        server.start()
    for name in acknowledged:
        assert server.ask("GET", name) == (200, content(name))


def test_it_stores_through_s3_and_another_server_takes_over(scratch, new_server):
    with running(Minio, scratch / "minio") as minio:
        first = new_server(backend=minio.config("store"))
        assert first.ask("PUT", "/a", noise(5 * MiB))[0] == 201
        second = new_server(backend=minio.config("store"))
        assert second.ask("GET", "/a") == (200, noise(5 * MiB))
        assert first.ask("PUT", "/b", b"late")[0] == 503


def test_a_backend_that_is_away_is_never_taken_for_empty(server):
    server.ask("PUT", "/log/1", b"one")
    assert "Address already in use" in strewfs("serve", server.config_file, expect=1).stderr
    server.data.rename(server.directory / "away")
    server.data.mkdir()
    assert server.ask("PUT", "/log/2", b"two")[0] == 503
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(30) == 0
    assert "is it mounted?" in strewfs("serve", server.config_file, expect=1).stderr
    assert not list(server.data.iterdir())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"listen": "localhost:80"}, "numeric address"),
        ({"listen": 70000}, "write a port"),
        ({"users": {}}, "has no users"),
        ({"users": {"anna": {"secret": "short"}}}, "at least 16"),
        ({"tls": {"key_file": "server.yaml"}}, "certificate_file"),
        ({"tls": {"certificate_file": "server.yaml", "key_file": "server.yaml"}}, "PEM"),
    ],
)
def test_a_bad_config_is_refused(scratch, settings, words):
    server = ShareServer(scratch / "server", tls=False)
    server.settings |= settings
    assert words in strewfs("serve", server.config_file, "--init", expect=2, timeout=30).stderr
