import contextlib

import pytest

from support.share_server import SECRETS, ShareServer


@pytest.fixture
def new_server(scratch):
    servers = []
    with contextlib.ExitStack() as stack:

        def make(**settings):
            servers.append(ShareServer(scratch / f"server{len(servers)}", **settings))
            return stack.enter_context(servers[-1])

        yield make
    for server in servers:
        log = server.log.read_text()
        print(f"--- log of {server.directory.name}\n{log[-3000:]}")
        assert not [secret for secret in SECRETS.values() if secret in log]
