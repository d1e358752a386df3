"""OAuth, MSK IAM and strict clusters.  Every endpoint is a mock of ours on loopback."""

import base64
import json
import re
from datetime import datetime, timedelta, timezone
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
from botocore.credentials import CredentialProvider, Credentials
from confluent_kafka.admin import ConfigResource

from rig import wait_until
from rig.cache import CHECKOUT
from rig.load import Load
from rig.oauth import HostedKafka, Issuer, http_mock
from rig.pipeline import Pipeline

OAUTH = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"}
KEYS = ("AKIDEXAMPLE", "s3cret/key+", "session/s3cret=+")


@pytest.fixture(scope="module")
def hosted_kafka(tmp_path_factory):
    with HostedKafka(Issuer(tmp_path_factory.mktemp("issuer"))) as kafka:
        yield kafka.start()


@pytest.fixture
def broker(hosted_kafka, watch):
    watch(hosted_kafka)
    return hosted_kafka


class Provider:
    """A token endpoint whose tokens last four seconds."""

    def __init__(self, issuer):
        self.issuer, self.tokens, self.is_down, self.forges = issuer, [], False, False

    def __call__(self, request):
        if self.is_down:
            return 503, "down"
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"me:s3cret").decode():
            return 401, '{"error": "invalid_client"}'
        assert request.form == {"grant_type": "client_credentials", "scope": "a b/.default"}
        self.tokens.append(self.issuer.token(4))
        if self.forges:
            self.tokens[-1] = self.tokens[-1][:-9] + "A" * 9
        return 200, json.dumps({"access_token": self.tokens[-1], "expires_in": 3})


@pytest.fixture
def provider(broker):
    provider = Provider(broker.issuer)
    with http_mock(provider) as url:
        provider.options = OAUTH | {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"{url}/token",
            "sasl.oauthbearer.client.id": "me",
            "sasl.oauthbearer.client.secret": "s3cret",
            "sasl.oauthbearer.scope": "a b/.default",
        }
        yield provider


def pipeline(db, broker, listener, options):
    return Pipeline(db, broker, {"brokers": broker.addresses[listener], "options": options})


def test_short_tokens_are_renewed_under_load_and_while_idle(db, server, broker, provider):
    since = server.log_position()
    pipe = pipeline(db, broker, "JWT", provider.options | {"debug": "protocol"}).add()
    db.sql("SELECT cdc.consume(%s, 'live')", pipe.changelog())
    assert pipe.faults() == {}
    pipe.settle()
    with Load(db, lambda session, n: session.sql("INSERT INTO t VALUES (%s)", n)) as load:
        first = len(provider.tokens)
        wait_until(lambda: len(provider.tokens) >= first + 8)
    assert pipe.delivered() == list(range(1, load.last + 1))
    assert db.value("SELECT count(*) FROM live") == load.last

    db.sql("SELECT cdc.consumer_remove('live')")
    idle = len(provider.tokens)
    wait_until(lambda: len(provider.tokens) >= idle + 3, "a renewal while idle")
    shown = server.log(since) + str(db.rows("SELECT * FROM cdc.gateway_list()"))
    assert "is buffering" not in shown and "s3cret" not in shown
    assert not any(token in shown for token in provider.tokens)


def test_an_endpoint_that_is_down_or_refuses_is_an_outage(db, broker, provider):
    provider.is_down = True
    pipe = pipeline(db, broker, "JWT", provider.options).add()
    pipe.insert(1)
    pipe.wait_for("buffering", "the token endpoint answered HTTP 503")
    provider.is_down, provider.forges = False, True
    pipe.wait_for("buffering", "authentication failed", "invalid_token")
    provider.forges = False
    assert pipe.delivered() == [1]

    wrong = provider.options | {"sasl.oauthbearer.client.secret": "wrong"}
    pipe.call("gateway_edit", pipe.name, options=wrong)
    assert "invalid_client" in pipe.faults()["authentication"]


def test_a_token_file_as_an_editor_saves_it_with_extensions(db, server, broker):
    path = server.write_file("token", "\ufeffopaque.token\r\n")
    options = {
        "sasl.oauthbearer.token.endpoint.url": path.as_uri(),
        "sasl.oauthbearer.extensions": "logicalCluster=lkc-1, identityPoolId=pool-1",
    }
    assert pipeline(db, broker, "ANY", OAUTH | options).faults() == {}
    seen = broker.seen.read_text().splitlines()[-1]
    assert seen.startswith("opaque.token ")
    assert "logicalCluster=lkc-1" in seen and "identityPoolId=pool-1" in seen


def parameters(token):
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    return {**dict(parse_qsl(url.query)), "at": url._replace(query=""), "User-Agent": None}


def signed_by_aws(moment):
    class Fixed(CredentialProvider):
        def load(self):
            return Credentials(*KEYS)

    with mock.patch("botocore.auth.get_current_datetime", return_value=moment):
        return MSKAuthTokenProvider.generate_auth_token_from_credentials_provider(
            "eu-west-1", Fixed()
        )[0]


def aws(request):
    """STS, a container's agent and an instance's metadata service."""
    expiry = (datetime.now(timezone.utc) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
    found = dict(zip(["AccessKeyId", "SecretAccessKey", "Token"], KEYS), Expiration=expiry)
    roles = "/latest/meta-data/iam/security-credentials/"
    if request.path == "/sts" and request.form["WebIdentityToken"] == "identity":
        found["SessionToken"] = found.pop("Token")
        return 200, "".join(f"<{name}>{value}</{name}>" for name, value in found.items())
    if request.path == "/agent" and request.headers["Authorization"] == "identity":
        return 200, json.dumps(found)
    if (request.method, request.path) == ("PUT", "/latest/api/token"):
        return 200, "session"
    if request.headers.get("X-aws-ec2-metadata-token") == "session":
        return 200, {roles: "role", f"{roles}role": json.dumps(found)}[request.path]
    return 403, ""


@pytest.mark.parametrize("source", ["keys", "environment", "web_identity", "container", "instance"])
def test_our_msk_token_equals_that_of_awss_signer(new_server, broker, source):
    server = new_server(start=False)
    if source == "environment":
        names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
        server.variables |= dict(zip(names, KEYS))
    db, identity = server.start().create_database(), str(server.write_file("id", "identity\n"))
    with http_mock(aws) as url:
        options = {
            "keys": dict(
                zip(["aws.access.key.id", "aws.secret.access.key", "aws.session.token"], KEYS)
            ),
            "environment": {},
            "web_identity": {
                "aws.sts.endpoint": f"{url}/sts",
                "aws.role.arn": "arn:aws:iam::1:role/cdc",
                "aws.web.identity.token.file": identity,
            },
            "container": {
                "aws.container.endpoint": f"{url}/agent",
                "aws.container.token.file": identity,
            },
            "instance": {"aws.instance.endpoint": url},
        }[source] | {
            "sasl.oauthbearer.method": "aws_msk_iam",
            "aws.region": "eu-west-1",
            "aws.credentials.source": source,
        }
        pipe = pipeline(db, broker, "ANY", OAUTH | options).add()
        pipe.insert(1)
        assert pipe.delivered() == [1]

    ours = parameters(broker.seen.read_text().splitlines()[-1].split()[0])
    moment = datetime.strptime(ours["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
    assert ours == parameters(signed_by_aws(moment))
    assert "s3cret" not in server.log() + str(db.rows("SELECT * FROM cdc.gateway_list()"))


def test_no_source_of_aws_credentials_is_used_unless_it_is_named(db):
    options = OAUTH | {"sasl.oauthbearer.method": "aws_msk_iam", "aws.region": "eu-west-1"}
    with db.raises("22023", "aws.credentials.source"):
        db.sql("SELECT cdc.gateway_create('g', 'k.invalid:1', options => %s)", options)


@pytest.mark.parametrize(("cluster", "segment"), [("cloud", 52428800), ("serverless", 1 << 30)])
def test_the_progress_topic_gets_what_the_cluster_allows(db, broker, cluster, segment):
    progress = broker.unique(cluster)
    pipe = Pipeline(db, broker, {"options": {"progress.topic": progress}})
    assert pipe.faults() == {}
    pipe.add().insert(1)
    assert pipe.delivered() == [1]

    resource = ConfigResource("TOPIC", progress)
    config = broker.admin.describe_configs([resource])[resource].result()
    assert (config["cleanup.policy"].value, int(config["segment.bytes"].value)) == (
        "compact",
        segment,
    )


def test_each_gateway_of_the_manual_is_accepted(db):
    """None has a stream, so nothing connects."""
    page = (CHECKOUT / "docs/hosted-kafka.md").read_text()
    statements = re.findall(r"^SELECT cdc\.gateway_create.*?\);$", page, re.MULTILINE | re.DOTALL)
    assert len(statements) >= 7
    for statement in statements:
        db.sql(f"BEGIN; {statement} ROLLBACK")
