"""A backend whose listings do not end is given up, within the memory budget."""

import pytest

from support.memory import memory_growth
from support.proxy import Proxy, Reply
from support.servers import Nginx
from support.trees import MiB, write_synced

HEAD = b'<D:multistatus xmlns:D="DAV:">'
ENTRY = (
    b"<D:response><D:href>/data/00/%x</D:href><D:propstat><D:prop>"
    b"<D:getcontentlength>1</D:getcontentlength></D:prop>"
    b"<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response>"
)


def listing_of_shares(body, pause=0):
    """A fault that answers for the folders of shares alone."""
    return lambda request, forward: (
        Reply(207, {}, body, pause=pause) if "/data/" in request.target else forward(request)
    )


FAULTS = {
    "trickle": lambda: listing_of_shares(HEAD + b" " * 2000, pause=0.1),
    "tiny elements": lambda: listing_of_shares(HEAD + b"<a/>" * 8_000_000 + b"</D:multistatus>"),
    "invented objects": lambda: listing_of_shares(
        HEAD + b"".join(map(ENTRY.__mod__, range(160_000)))
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_gc_gives_up_a_backend_whose_listing_does_not_end(start, new_volume, fault):
    with Proxy(start(Nginx, tls=False)) as proxy:
        volume = new_volume(timeout="1s", memory="16MiB")
        volume.config["backends"]["b0"] = proxy.config()
        write_synced(volume.init().mount() / "file", b"kept")
        proxy.inject(FAULTS[fault](), method="PROPFIND")
        with memory_growth(volume) as growth:
            result = volume.command("gc", expect=(0, 3), timeout=60)
        assert "b0" in result.stdout + result.stderr and "listing" in result.stdout + result.stderr
        assert growth.size_bytes < 32 * MiB
        proxy.heal()
        assert (volume / "file").read_bytes() == b"kept"
