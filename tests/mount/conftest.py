import contextlib

import pytest

from support.proxy import Proxy
from support.servers import running


@pytest.fixture
def start(scratch):
    """`start(kind)` runs a server for the length of the test."""
    with contextlib.ExitStack() as servers:
        yield lambda kind, **options: servers.enter_context(
            running(kind, scratch / kind.__name__, **options)
        )


@pytest.fixture
def proxied(new_volume):
    """`proxied(*servers)` gives a new volume, and the proxies in front of its backends."""
    with contextlib.ExitStack() as open_proxies:

        def make(*servers, **settings):
            proxies = [open_proxies.enter_context(Proxy(server)) for server in servers]
            backends = {f"b{i}": proxy.config(f"vault{i}") for i, proxy in enumerate(proxies)}
            return new_volume(backends, **settings).init(), proxies

        yield make
