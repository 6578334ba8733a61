"""Whatever comes back from a server, a call gives the right answer or says "unavailable"."""

import random
import signal
import time

import pytest

from support import proxy as faults
from support.proxy import Reply, ShortPages, answer, web_page
from support.servers import Azurite, Minio, Nginx, running

DATA = random.Random(1).randbytes(300_000)

FAULTS = {
    "429": answer(429, headers={"retry-after": 0}),
    "503": answer(503),
    "page-200": web_page(200),
    "page-404": web_page(404),
    "page-502": web_page(502),
    "lost-reply": faults.lose_reply,
    "cut-body": faults.cut_body,
    "quietly-cut-body": faults.cut_body_quietly,
}

every_protocol = pytest.mark.parametrize("kind", [Minio, Nginx, Azurite])


@pytest.fixture
def line(kind, proxy_to, subject_on):
    """A proxy, and a backend behind it that holds DATA as log/1."""
    proxy = proxy_to(kind)
    subject = subject_on(proxy)
    subject.ok("try-out")
    subject.ok("put", "log/1", data=DATA)
    return proxy, subject


@every_protocol
def test_a_passing_fault_changes_no_result(line):
    proxy, subject = line
    for name, fault in FAULTS.items():

        def despite_fault(*words, fault=fault, method=None, data=b""):
            proxy.inject(fault, times=1, method=method)
            return subject.ok(*words, data=data)

        despite_fault("put", f"log/{name}", method="PUT", data=DATA)
        assert despite_fault("get", f"log/{name}") == DATA, name
        assert despite_fault("get", f"log/{name}", 5, 100) == DATA[5:105], name
        assert len(despite_fault("list", "log").split()) == 2, name
        despite_fault("remove", f"log/{name}")
    assert subject.names_in("log") == ["log/1"]
    assert proxy.counts["faults"] == 5 * len(FAULTS)


@every_protocol
def test_a_lasting_fault_is_unavailable_and_never_absent(line):
    proxy, subject = line
    subject.timeout = "100ms"
    for name, fault in FAULTS.items():
        proxy.heal()
        proxy.inject(fault)
        calls = [("get", "log/1"), ("get", "log/1", 5, 100), ("list", "log"), ("list", "marker")]
        if "cut" not in name:  # their replies have no body
            calls += [("put", "log/2"), ("remove", "log/3")]
        for words in calls:
            assert subject.fails(*words).startswith("unavailable"), (name, words)


@every_protocol
def test_an_ignored_range_gives_the_right_bytes(line):
    proxy, subject = line
    proxy.inject(faults.ignore_range)
    for offset, size in [(0, 1), (1000, 5000), (len(DATA) - 7, 7)]:
        assert subject.ok("get", "log/1", offset, size) == DATA[offset : offset + size]


@pytest.mark.parametrize("kind", [Minio, Azurite])
def test_short_list_pages_are_all_read(line):
    proxy, subject = line
    for number in range(2, 6):
        subject.ok("put", f"log/{number}")
    proxy.inject(answer(503), every=2)
    proxy.inject(ShortPages(2))
    assert subject.names_in("log") == [f"log/{number}" for number in range(1, 6)]
    assert proxy.counts["faults"] == 8


@pytest.mark.parametrize("kind", [Minio])
def test_a_listing_that_goes_in_circles_ends(line):
    proxy, subject = line
    page = (
        b"<ListBucketResult><IsTruncated>true</IsTruncated>"
        b"<NextContinuationToken>again</NextContinuationToken></ListBucketResult>"
    )
    proxy.inject(answer(200, page))
    assert "does not end" in subject.fails("list", "log")


@every_protocol
def test_replies_are_bounded(line):
    proxy, subject = line
    huge = bytes(100 << 20)
    for status, words, fault in [
        (200, ("get", "log/1"), "corrupt"),
        (500, ("get", "log/1"), "unavailable"),
        (207, ("list", "log"), "unavailable"),
    ]:
        proxy.heal()
        proxy.counts.clear()
        subject.timeout = "20s" if fault == "corrupt" else "100ms"
        proxy.inject(answer(status, huge))
        assert subject.fails(*words).startswith(fault)
        assert proxy.counts["bytes_down"] <= proxy.counts["requests"] * len(huge) * 0.75


@every_protocol
def test_a_frozen_server_is_given_up(line):
    proxy, subject = line
    subject.timeout = "200ms"
    proxy.freeze()
    assert "silent" in subject.fails("get", "log/1")
    assert "silent" in subject.fails("put", "log/2", data=bytes(8 << 20))


@pytest.mark.parametrize("kind", [Minio])
def test_a_cancelled_call_does_not_wait_for_its_timeout(line):
    proxy, subject = line
    subject.timeout = "1h"

    def cancel(request, forward):
        process.send_signal(signal.SIGUSR1)
        proxy.freeze()
        return Reply(503, {})

    proxy.delay = 0.05
    proxy.inject(cancel)
    process = subject.start("get", "log/1")
    assert "given up" in subject.finish(process)[1]


@pytest.mark.parametrize("kind", [Minio])
def test_slow_transfers_outlast_the_timeout(line):
    proxy, subject = line
    subject.timeout = "1s"
    proxy.bytes_per_second = len(DATA) / 1.5
    assert subject.ok("get", "log/1") == DATA
    proxy.bytes_per_second = 4 << 20
    subject.ok("put", "log/2", data=bytes(8 << 20))


@pytest.mark.parametrize("kind", [Minio])
def test_upload_limit_holds_back_a_put_beyond_the_timeout(line):
    _, subject = line
    subject.timeout = "1s"
    start = time.monotonic()
    subject.changed(upload_limit="200KiB/s").ok("put", "log/2", data=DATA)
    assert time.monotonic() - start > 1.3  # a busy machine cannot make this fail
    assert subject.ok("get", "log/2") == DATA


@pytest.mark.parametrize("kind", [Minio])
def test_s3_errors_are_read_by_their_code(line):
    proxy, subject = line

    def error(status, code):
        proxy.inject(answer(status, f"<Error><Code>{code}</Code></Error>".encode()), times=1)

    for status, code in [(400, "RequestTimeout"), (403, "SlowDown"), (409, "OperationAborted")]:
        error(status, code)
        subject.ok("put", "log/2")
    error(403, "QuotaExceeded")
    assert subject.fails("put", "log/2").startswith("full")
    error(403, "AccessDenied")
    assert subject.fails("get", "log/absent").startswith("denied")
    proxy.inject(answer(301, headers={"x-amz-bucket-region": "ap-south-1"}))
    assert 'set "region: ap-south-1"' in subject.fails("get", "log/1")


@pytest.mark.parametrize("kind", [Minio, Azurite])
def test_a_redirect_is_not_followed(line):
    proxy, subject = line
    proxy.counts.clear()
    proxy.inject(answer(307, headers={"location": f"{proxy.origin}/elsewhere"}))
    assert "redirect" in subject.fails("get", "log/1")
    assert proxy.counts["requests"] == 1


def test_a_dead_server_fails_without_retries_and_serves_again_when_back(tmp_path, subject_on):
    with running(Nginx, tmp_path / "nginx") as nginx:
        subject = subject_on(nginx)
        subject.ok("try-out")
        subject.ok("put", "log/1", data=DATA)
        nginx.kill()
        message = subject.fails("get", "log/1")
        assert message.startswith("unavailable: cannot reach")
        assert "tried" not in message
        nginx.start()
        assert subject.ok("get", "log/1") == DATA
