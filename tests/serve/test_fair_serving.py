"""`strewfs serve` among slow clients, partial updates and late listings."""

import base64
import contextlib
import select
import socket

import pytest

from support.commands import wait_until
from support.servers import HOST
from support.share_server import SECRETS
from support.trees import KiB, MiB, noise


@pytest.fixture
def connect():
    """Opens a connection to a server and sends it some bytes."""
    with contextlib.ExitStack() as stack:

        def open_link(server, sent):
            link = stack.enter_context(socket.socket())
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KiB)
            link.settimeout(10)
            link.connect((HOST, server.port))
            with contextlib.suppress(ConnectionError):
                link.sendall(sent)
            return link

        yield open_link


def head(method, path, size=0):
    """Anna's. With a body, the server says when it has taken the head in."""
    login = base64.b64encode(f"anna:{SECRETS['anna']}".encode()).decode()
    expect = "Expect: 100-continue\r\n" if size else ""
    return (
        f"{method} {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Basic {login}\r\n"
        f"{expect}Content-Length: {size}\r\n\r\n"
    ).encode()


def assert_ben_is_served(server):
    assert server.ask("PUT", "/b", noise(MiB), user="ben")[0] == 201
    assert server.ask("GET", "/b", user="ben") == (200, noise(MiB))


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Content-Range", "bytes 0-3/10", 400),
        ("Range", "bytes=0-3", 400),
        ("X-Update-Range", "append", 400),
        ("OC-Chunked", "1", 400),
        ("Upload-Offset", "4", 400),
        ("Content-Encoding", "gzip", 415),
    ],
)
def test_a_put_of_a_part_leaves_the_object_alone(new_server, header, value, status):
    server = new_server(tls=False)
    server.ask("PUT", "/a", b"0123456789")
    assert server.ask("PUT", "/a", b"part", {header: value})[0] == status
    assert server.ask("PATCH", "/a", b"part", {header: value})[0] == 405
    assert server.ask("GET", "/a") == (200, b"0123456789")


@pytest.mark.parametrize("tls", [False, True])
def test_slow_heads_with_no_login_keep_nobody_out(new_server, connect, tls):
    server = new_server(tls=tls, connections=32)
    for _ in range(100):
        connect(server, b"\x16\x03" if tls else b"GET / HTTP/1.1\r\nHost: te")
    assert_ben_is_served(server)


def test_a_head_that_trickles_is_cut_off(new_server, connect):
    link = connect(new_server(tls=False, timeout="1s"), b"GET / HTTP/1.1\r\nPadding: ")
    for _ in range(40):
        if select.select([link], [], [], 0.2)[0]:
            return
        link.sendall(b"x")
    pytest.fail("the connection is still open")


def test_a_slow_upload_delays_no_other_user(new_server, connect):
    server = new_server(tls=False, memory="16MiB", timeout="5min")
    link = connect(server, head("PUT", "/a", 8 * MiB))
    assert b" 100 " in link.recv(100)
    link.sendall(noise(8 * MiB)[:MiB])
    assert_ben_is_served(server)
    link.sendall(noise(8 * MiB)[MiB:])
    assert b" 201 " in link.recv(100)
    assert server.ask("GET", "/a") == (200, noise(8 * MiB))


def test_a_slow_download_delays_no_other_user(new_server, connect):
    server = new_server(tls=False, memory="16MiB", timeout="5min")
    server.ask("PUT", "/a", noise(12 * MiB))
    assert b" 200 " in connect(server, head("GET", "/a")).recv(100)
    assert_ben_is_served(server)


def test_one_user_cannot_take_all_the_connections(new_server, connect):
    server = new_server(tls=False, connections=4, timeout="5min")
    for number in range(4):
        assert b" 100 " in connect(server, head("PUT", f"/{number}", 10)).recv(100)
    assert_ben_is_served(server)


def test_a_recipe_that_is_listed_late_keeps_its_cells(new_server):
    server = new_server(tls=False, gc_interval="100ms")
    server.ask("PUT", "/late", noise(MiB))
    server.kill()
    (recipe,) = server.data.glob("recipes/*/*")
    recipe.rename(server.directory / "on its way")
    server.start()

    server.ask("PUT", "/brief", noise(MiB, 1))
    server.ask("DELETE", "/brief")
    wait_until(lambda: server.stored_bytes() < 3 * MiB // 2, "space is freed")
    (server.directory / "on its way").rename(recipe)
    wait_until(lambda: server.ask("GET", "/late") == (200, noise(MiB)), "it is served", 10)
