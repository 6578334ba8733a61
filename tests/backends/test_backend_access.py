"""Every way to get in, and what is said when one is wrong. `Subject` checks each message for
leaked credentials."""

import base64

import pytest

from support.proxy import Reply
from support.servers import Azurite, Garage, Minio, Nginx, RcloneWebDav, running

WRONG_KEY = base64.b64encode(b"not the key").decode()


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        (Minio, {"access_key": "wrong-access"}, "access key is not known"),
        (Minio, {"secret_key": "wrong-secret"}, "secret key is wrong"),
        (Minio, {"session_token": "wrong-token"}, "session token is wrong"),
        (Minio, {"url": "s3://absent/vault"}, 'no bucket "absent"'),
        (Minio, {"region": "us-west-2"}, 'set "region: eu-test-1"'),
        (Garage, {"secret_key": "wrong-secret"}, "secret_key"),
        (Garage, {"url": "s3://absent/vault"}, 'no bucket "absent"'),
        (Garage, {"region": "us-west-2"}, 'set "region: eu-test-1"'),
        (Nginx, {"password": "wrong-password"}, "check user and password"),
        (Nginx, {"ca_file": None}, "certificate"),
        (Nginx, {"ca_file": "vault.yaml"}, "PEM file"),
        (RcloneWebDav, {"user": None, "password": None}, "check user and password"),
        (Azurite, {"key": WRONG_KEY}, "key was refused"),
        (Azurite, {"url": "azure://account1/absent/vault"}, 'no container "absent"'),
    ],
)
def test_a_wrong_setting_is_named(kind, settings, words, shared, subject_on):
    subject = subject_on(shared(kind)).changed(**settings)
    for call in [["try-out"], ["list", "marker"], ["get", "log/1"], ["remove", "log/1"]]:
        message = subject.fails(*call)
        assert message.startswith("denied"), message
        assert words in message


def test_a_certificate_for_another_host_is_refused(shared, subject_on):
    subject = subject_on(shared(Nginx))
    elsewhere = subject.changed(url=subject.config["url"].replace("127.0.0.1", "localhost"))
    assert "certificate" in elsewhere.fails("try-out")


@pytest.mark.parametrize(("kind", "skew"), [(Minio, -7200), (Minio, 7200), (Garage, -200_000)])
def test_a_wrong_clock_is_named_and_worked_around(kind, skew, shared, subject_on):
    subject = subject_on(shared(kind))
    subject.environment = {"CLOCK_SKEW_SECONDS": str(skew)}
    process = subject.start("try-out")
    _, errors = subject.finish(process)
    assert process.returncode == 0, errors
    assert errors.count("this machine's clock is") == 1
    assert ("behind" if skew < 0 else "ahead") in errors


@pytest.mark.parametrize("kind", [Nginx, RcloneWebDav])
def test_a_missing_webdav_root_is_neither_empty_nor_made(kind, shared, subject_on):
    server = shared(kind)
    subject = subject_on(server).changed(url=f"{server.origin}/absent")
    for call in [["list", "log"], ["get", "log/1"], ["remove", "log/1"], ["put", "data/00/1"]]:
        assert subject.fails(*call).startswith("unavailable: there is no WebDAV folder")
    assert not (server.data / "absent").exists()


def test_a_body_limit_is_named(tmp_path, subject_on):
    with running(Nginx, tmp_path / "nginx", body_limit="1m") as nginx:
        subject = subject_on(nginx)
        subject.ok("try-out")
        assert "body size limit" in subject.fails("put", "data/00/1", data=bytes(4 << 20))


def test_webdav_takes_a_bearer_token(shared, subject_on):
    subject = subject_on(shared(Nginx)).changed(user=None, password=None)
    subject.changed(bearer_token=Nginx.bearer_token).ok("try-out")
    assert subject.changed(bearer_token="wrong-token").fails("try-out").startswith("denied")


def test_azure_takes_a_sas(shared, subject_on):
    azurite = shared(Azurite)
    subject = subject_on(azurite).changed(key=None)
    subject.changed(sas=azurite.sas()).ok("try-out")
    for sas in [azurite.sas(permissions="rl"), azurite.sas(expiry="2001-01-01T00:00:00Z")]:
        assert "SAS was refused" in subject.changed(sas=sas).fails("try-out")


def test_s3_takes_a_session_token(shared, subject_on):
    subject = subject_on(shared(Minio)).changed(**shared(Minio).temporary_credentials())
    subject.ok("try-out")
    assert subject.changed(session_token=None).fails("try-out").startswith("denied")


def test_s3_takes_the_bucket_in_the_host_name(shared, subject_on):
    endpoint = f"http://localhost:{shared(Minio).port}"
    subject_on(shared(Minio)).changed(endpoint=endpoint, addressing="virtual-host").ok("try-out")


def test_s3_takes_keys_from_where_the_aws_tools_keep_them(tmp_path, shared, subject_on):
    subject = subject_on(shared(Minio)).changed(access_key=None, secret_key=None, region=None)
    assert "has no credentials" in subject.fails("try-out")

    (tmp_path / ".aws").mkdir()
    work = "work-" + "x" * 300
    (tmp_path / ".aws/config").write_text(f"\ufeff[profile {work}]\nRegion = {Minio.region}\n")
    (tmp_path / ".aws/credentials").write_text(
        "[default]\r\naws_access_key_id=other\r\naws_secret_access_key=other\r\n"
        f"[{work}]\r\naws_access_key_id = {Minio.access_key}\r\n"
        f"aws_secret_access_key = {Minio.secret_key}\r\n# aws_secret_access_key = old\r\n"
    )
    subject.changed(profile=work).ok("try-out")
    assert 'profile "home"' in subject.changed(profile="home").fails("try-out")
    assert subject.fails("try-out").startswith("denied")

    subject.environment = {
        "AWS_ACCESS_KEY_ID": Minio.access_key,
        "AWS_SECRET_ACCESS_KEY": Minio.secret_key,
        "AWS_REGION": Minio.region,
    }
    subject.ok("try-out")


def test_a_proxy_is_taken_from_the_environment(proxy_to, subject_on):
    proxy = proxy_to(Minio)
    subject = subject_on(proxy.server)
    subject.environment = {"http_proxy": proxy.origin, "no_proxy": "127.0.0.1"}
    subject.ok("try-out")
    assert proxy.counts["requests"] == 0
    subject.environment = {"http_proxy": proxy.origin, "no_proxy": ""}
    subject.ok("try-out")
    assert proxy.counts["PUT"] == 1


@pytest.mark.parametrize("kind", [Minio, Nginx, Azurite])
def test_a_server_that_quotes_the_request_leaks_nothing(kind, proxy_to, subject_on):
    def quote(request, forward):
        said = request.headers["authorization"]
        body = f"<Error><Code>{said}</Code><Message>{said}</Message></Error>"
        return Reply(403, {"x-ms-error-code": said}, body.encode())

    proxy = proxy_to(kind)
    proxy.inject(quote)
    assert subject_on(proxy).fails("get", "log/1") == (
        "denied: access is denied (the server answered 403); "
        "check the credentials and their permissions"
    )
