"""AWS's files and variables mean what they do to AWS's tools, or are refused. Every endpoint here
is on loopback, and `Subject` leaves no way to any other."""

import os

import pytest

from support.proxy import answer
from support.servers import Minio, Nginx

CLOSED = "http://127.0.0.1:1"
KEYS = f"aws_access_key_id = {Minio.access_key}\naws_secret_access_key = {Minio.secret_key}\n"
REGION = f"region = {Minio.region}\n"


@pytest.fixture
def proxy(proxy_to):
    return proxy_to(Minio)


@pytest.fixture
def bare(proxy, subject_on, tmp_path):
    """`bare(config, credentials, **variables)` gives a backend that has only its `url`. In all of
    these, HERE stands for the proxy's address."""

    def subject(config="", credentials=f"[default]\n{KEYS}{REGION}", **variables):
        (tmp_path / ".aws").mkdir(exist_ok=True)
        (tmp_path / ".aws/config").write_text(config.replace("HERE", proxy.origin))
        (tmp_path / ".aws/credentials").write_text(credentials.replace("HERE", proxy.origin))
        made = subject_on(proxy).changed(
            endpoint=None, region=None, access_key=None, secret_key=None
        )
        made.environment = {k: v.replace("HERE", proxy.origin) for k, v in variables.items()}
        return made

    return subject


SERVICES = f"""[default]
endpoint_url = {CLOSED}
services = mine
[services mine]
s3 =
  endpoint_url = HERE
sts =
  endpoint_url = {CLOSED}
"""


@pytest.mark.parametrize(
    ("config", "variables"),
    [
        ("[default]\nendpoint_url = HERE/\n", {}),
        ("[profile default]\r\n  endpoint_url=HERE\r\n", {}),
        (SERVICES, {}),
        ("[default]\ns3 =\n\tendpoint_url = HERE\n", {}),
        (f"[default]\nendpoint_url = {CLOSED}\n", {"AWS_ENDPOINT_URL": "HERE"}),
        ("", {"AWS_ENDPOINT_URL": CLOSED, "AWS_ENDPOINT_URL_S3": "HERE"}),
    ],
)
def test_the_endpoint_is_found_in_the_order_of_the_aws_tools(config, variables, bare):
    bare(config, **variables).ok("list", "log")


def test_keys_in_the_config_go_to_no_endpoint_of_other_keys(bare):
    keys = {"access_key": Minio.access_key, "secret_key": Minio.secret_key}
    subject = bare("[default]\nendpoint_url = HERE\n").changed(**keys)
    assert subject.ok("describe") == b"https://bucket.s3.us-east-1.amazonaws.com"
    assert "give `endpoint`" in bare(AWS_ENDPOINT_URL="HERE").changed(**keys).fails("describe")


def test_what_the_config_says_comes_first(bare, proxy):
    subject = bare(AWS_ENDPOINT_URL=CLOSED, AWS_REGION="us-west-2")
    subject.changed(endpoint=proxy.origin, region=Minio.region).ok("list", "log")
    complete = bare("[default]\nregion = ?\ns3 =\n addressing_style = ?\n", "")
    complete.changed(**proxy.config()).ok("list", "log")


def test_variables_pick_the_profile_and_the_region(bare):
    config = '[profile "my work"]\nendpoint_url = HERE\nregion = us-west-2\n'
    for profile, region in [
        ("AWS_PROFILE", "AWS_REGION"),
        ("AWS_DEFAULT_PROFILE", "AWS_DEFAULT_REGION"),
    ]:
        variables = {profile: "my work", region: Minio.region}
        bare(config, f"[my work]\n{KEYS}", **variables).ok("list", "log")


def test_keys_in_variables_go_to_the_profiles_endpoint(bare):
    keys = {"AWS_ACCESS_KEY_ID": Minio.access_key, "AWS_SECRET_ACCESS_KEY": Minio.secret_key}
    config = f"[default]\nendpoint_url = HERE\n{REGION}aws_session_token = of-other-keys\n"
    bare(config, "", **keys).ok("list", "log")
    bare(config).ok("list", "log")


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({}, "s3"),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, "s3-fips"),
        ({"AWS_USE_DUALSTACK_ENDPOINT": "True"}, "s3.dualstack"),
    ],
)
def test_aws_itself_is_meant_where_endpoints_are_ignored(variables, host, bare):
    config = "[default]\nendpoint_url = HERE\nignore_configured_endpoint_urls = true\n"
    assert bare(config, **variables).ok("describe").decode() == (
        f"https://bucket.{host}.{Minio.region}.amazonaws.com"
    )


def test_the_addressing_style_and_the_ca_bundle_are_taken(bare, proxy, shared):
    config = "[default]\nendpoint_url = http://localhost:1\ns3 =\n  addressing_style = virtual\n"
    assert bare(config).ok("describe") == b"http://bucket.localhost:1"
    nginx = shared(Nginx)
    assert "certificate" in bare(AWS_ENDPOINT_URL=nginx.origin).fails("list", "log")
    trusting = bare(AWS_ENDPOINT_URL=nginx.origin, AWS_CA_BUNDLE=str(nginx.ca_file))
    assert "401" in trusting.fails("list", "log")


@pytest.mark.parametrize(
    ("settings", "variables", "words"),
    [
        ("role_arn = arn:aws:iam::1:role/r\nsource_profile = default", {}, "by role_arn"),
        ("sso_account_id = 1", {}, "by sso_account_id"),
        ("", {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "by AWS_WEB_IDENTITY_TOKEN_FILE"),
        ("", {"AWS_ACCESS_KEY_ID": "half"}, "without AWS_SECRET_ACCESS_KEY"),
        ("", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "malformed"),
        ("", {"AWS_REGION": "a/b"}, "not one word"),
        ("services = absent", {}, "`services` section that is not there"),
        (
            "",
            {"AWS_PROFILE": "absent", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"},
            "correct AWS_PROFILE",
        ),
    ],
)
def test_what_cannot_be_obeyed_is_refused_before_any_request(
    settings, variables, words, bare, proxy
):
    subject = bare(f"[default]\nendpoint_url = HERE\n{settings}\n", **variables)
    message = subject.fails("describe")
    assert message.startswith("usage") and words in message
    assert proxy.counts["requests"] == 0


def test_keys_may_come_through_a_pipe(bare, tmp_path):
    subject = bare(f"[default]\nendpoint_url = HERE\n{REGION}", "")
    subject.environment["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "pipe")
    os.mkfifo(tmp_path / "pipe")
    process = subject.start("list", "log")
    (tmp_path / "pipe").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b\n")
    assert "access key is not known" in subject.finish(process)[1]


def test_no_program_is_run_for_keys(bare, tmp_path):
    config = f"[default]\nendpoint_url = HERE\ncredential_process = touch {tmp_path}/ran\n"
    assert "by credential_process" in bare(config, "").fails("list", "log")
    assert not (tmp_path / "ran").exists()


def test_a_profiles_token_does_not_travel_in_the_clear(bare):
    config = "[default]\nendpoint_url = http://nas.invalid\n"
    subject = bare(config, f"[default]\n{KEYS}aws_session_token = token\n")
    assert "allow_http" in subject.fails("describe")
    subject.changed(allow_http=True).ok("describe")


@pytest.mark.parametrize("endpoint", ["HERE", CLOSED])
def test_the_files_are_read_again_but_only_for_the_same_endpoint(endpoint, bare, proxy):
    subject = bare("[default]\nendpoint_url = HERE\n")
    fresh = proxy.server.temporary_credentials()
    keys = (
        f"[default]\naws_access_key_id = {fresh['access_key']}\n"
        f"aws_secret_access_key = {fresh['secret_key']}\n"
        f"aws_session_token = {fresh['session_token']}\n"
    )

    def expire(request, forward):
        bare(f"[default]\nendpoint_url = {endpoint}\n", keys)
        return answer(400, b"<Error><Code>ExpiredToken</Code></Error>")(request, forward)

    proxy.inject(expire, times=1)
    if endpoint == "HERE":
        subject.ok("list", "log")
    else:
        assert "has expired" in subject.fails("list", "log")
