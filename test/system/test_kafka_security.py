"""Authentication, ACLs, secrets, and the options that a gateway may have."""

import json

import pytest

from rig import wait_until
from rig.pipeline import Pipeline
from rig.security import PLAIN_PASSWORD, PLAIN_USER, Authority, SecuredKafka

PASSWORD = "scram-s3cret"


@pytest.fixture(scope="module")
def secured_kafka(tmp_path_factory):
    with SecuredKafka(Authority(tmp_path_factory.mktemp("ca"))) as kafka:
        kafka.start().create_topic("_cdc_progress", config={"cleanup.policy": "compact"})
        yield kafka


@pytest.fixture
def broker(secured_kafka, watch):
    watch(secured_kafka)
    return secured_kafka


def allow_all(broker, user, stream):
    """The ACLs that docs/kafka.md lists."""
    broker.allow(user, "TOPIC", "_cdc_progress", "READ", "WRITE")
    broker.allow(user, "TOPIC", f"{stream}.", "CREATE", "WRITE", "DESCRIBE_CONFIGS")
    broker.allow(user, "TRANSACTIONAL_ID", "cdc-", "WRITE")


def over_tls(broker, listener, **options):
    protocol = "sasl_ssl" if listener == "SASL" else "ssl"
    trust = {"security.protocol": protocol, "ssl.ca.pem": broker.authority.certificate}
    return {"brokers": broker.addresses[listener], "options": trust | options}


def sasl(user, password=PASSWORD, mechanism="SCRAM-SHA-256"):
    return {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}


def as_new_user(db, broker, delivery="exactly_once", **stream):
    """A pipeline whose name is also that of its account, which has no ACL yet."""
    name = broker.unique()
    broker.set_password(name, PASSWORD)
    gateway = over_tls(broker, "SASL", **sasl(name)) | {"delivery": delivery}
    return Pipeline(db, broker, gateway, stream, name)


def assert_hidden(secret, db, since):
    lists = ["cdc.gateway_list()", "cdc.changelog_list()", "cdc.status"]
    assert secret not in str([db.rows(f"SELECT * FROM {name}") for name in lists])
    assert secret not in db.server.log(since)


def test_tls_trusts_only_the_given_authority(db, broker, tmp_path):
    stranger = {"ssl.ca.pem": Authority(tmp_path).certificate}
    pipe = Pipeline(db, broker, over_tls(broker, "TLS", **stranger)).add()
    pipe.insert(1)

    pipe.wait_for("buffering", "certificate verify failed")
    pipe.call("gateway_edit", pipe.name, **over_tls(broker, "TLS"))
    assert pipe.delivered() == [1]


def test_mutual_tls_picks_up_a_certificate_that_was_replaced_on_disk(db, server, broker, tmp_path):
    name = broker.unique()
    allow_all(broker, name, name)

    def install(identity):
        return {
            "ssl.key.location": str(server.write_file("client.key", identity.key)),
            "ssl.certificate.location": str(server.write_file("client.crt", identity.certificate)),
        }

    files = install(Authority(tmp_path).issue(name))
    pipe = Pipeline(db, broker, over_tls(broker, "MTLS", **files), name=name).add()
    pipe.insert(1)
    pipe.wait_for("buffering", "cannot reach Kafka")

    install(broker.authority.issue(name))
    assert pipe.delivered() == [1]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_refuses_a_wrong_password_and_shows_none(db, server, broker, mechanism):
    since = server.log_position()
    name = broker.unique()
    user, password = (PLAIN_USER, PLAIN_PASSWORD) if mechanism == "PLAIN" else (name, PASSWORD)
    if mechanism != "PLAIN":
        broker.set_password(user, password, mechanism)
    allow_all(broker, user, name)

    def gateway(password):
        debug = "generic,broker,topic,metadata,feature,msg,protocol,fetch,admin,eos"
        return over_tls(broker, "SASL", debug=debug, **sasl(user, password, mechanism))

    pipe = Pipeline(db, broker, gateway("wrong-s3cret"), name=name).add()
    pipe.insert(1)
    pipe.wait_for("buffering", "authentication failed")
    assert list(pipe.faults()) == ["authentication"]
    assert "s3cret" not in str(pipe.check())
    assert_hidden("s3cret", db, since)

    pipe.call("gateway_edit", name, **gateway(password))
    assert pipe.delivered() == [1]
    assert pipe.faults() == {}
    assert_hidden("s3cret", db, since)


def test_a_password_that_expires_under_a_running_producer_is_rotated_by_an_edit(db, broker):
    name = broker.unique()
    broker.set_password(name, "old")
    allow_all(broker, name, name)
    options = {"security.protocol": "sasl_plaintext", **sasl(name, "old")}
    gateway = {"brokers": broker.addresses["EXPIRING"], "options": options}
    pipe = Pipeline(db, broker, gateway, name=name).add()
    pipe.insert(0)
    assert pipe.delivered() == [0]
    workers = db.column("SELECT pid FROM cdc.status WHERE worker = 'publisher'")

    def is_refused():
        db.sql("INSERT INTO t SELECT max(id) + 1, 'x' FROM t")
        return "authentication" in (db.value("SELECT last_error FROM cdc.changelog_list()") or "")

    broker.set_password(name, "new")
    wait_until(is_refused, "the old session to expire")
    pipe.call("gateway_edit", name, options=options | sasl(name, "new"))

    assert pipe.delivered() == db.column("SELECT id FROM t ORDER BY id")
    assert db.column("SELECT pid FROM cdc.status WHERE worker = 'publisher'") == workers != []


def test_gateway_check_names_each_missing_acl_and_writes_nothing(db, broker):
    pipe = as_new_user(db, broker)
    user, topic = pipe.name, pipe.topic()
    pipe.call("topic_create", pipe.changelog())

    def grant_as_told(item, operation, kind, name):
        assert f"lacks the ACL {operation}" in pipe.faults()[item]
        broker.allow(user, kind, name, operation.upper())

    grant_as_told("progress topic", "Describe", "TOPIC", "_cdc_progress")
    grant_as_told("progress topic", "Write", "TOPIC", "_cdc_progress")
    grant_as_told("progress topic", "Read", "TOPIC", "_cdc_progress")
    grant_as_told("transactions", "Write", "TRANSACTIONAL_ID", "cdc-")
    grant_as_told(f"topic {topic}", "Create", "TOPIC", topic)
    broker.allow(user, "TOPIC", topic, "DESCRIBE")
    wait_until(lambda: topic in broker.topics())
    grant_as_told(f"topic {topic}", "Write", "TOPIC", topic)

    assert pipe.faults() == {}
    assert "DescribeConfigs" in pipe.check()["topics"][1]
    assert broker.end_offsets(topic) == [0]


def test_an_account_with_no_transactions_and_no_creating_gets_by(db, broker):
    pipe = as_new_user(db, broker)
    broker.allow(pipe.name, "TOPIC", "_cdc_progress", "READ", "WRITE")
    broker.allow(pipe.name, "TOPIC", pipe.topic(), "WRITE")
    pipe.add().insert(1)

    pipe.wait_for("buffering", "transactional id", "at_least_once")
    pipe.call("gateway_edit", pipe.name, delivery="at_least_once")
    pipe.wait_for("buffering", pipe.topic(), "ACL Create")
    broker.create_topic(pipe.topic())
    assert pipe.delivered() == [1]


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
def test_a_topic_that_is_denied_later_waits_alone_and_is_not_lost(db, broker, delivery):
    pipe = as_new_user(db, broker, delivery)
    broker.allow(pipe.name, "TOPIC", "_cdc_progress", "READ", "WRITE")
    broker.allow(pipe.name, "TRANSACTIONAL_ID", "cdc-", "WRITE")
    broker.allow(pipe.name, "TOPIC", pipe.topic(), "CREATE", "WRITE", "DESCRIBE")
    broker.allow(pipe.name, "TOPIC", pipe.topic("other"), "CREATE", "WRITE")
    pipe.add().add("other").insert(1)
    assert pipe.delivered() == [1]

    broker.revoke(pipe.name, "TOPIC", pipe.topic(), "WRITE")
    db.sql("INSERT INTO t VALUES (2, 'x'); INSERT INTO other VALUES (1, 'x')")
    pipe.wait_for("buffering", pipe.topic(), "ACL Write")
    wait_until(lambda: set(pipe.ids("other")) == {1})
    broker.revoke(pipe.name, "TOPIC", pipe.topic(), "DESCRIBE")
    pipe.wait_for("buffering", pipe.topic(), "ACL Describe")

    broker.allow(pipe.name, "TOPIC", pipe.topic(), "WRITE")
    assert pipe.delivered() == [1, 2]


REFUSED_OPTIONS = {
    "sasl.kerberos.kinit.cmd": "true",
    "plugin.library.paths": "nothing.so",
    "ssl.engine.location": "nothing.so",
    "ssl.providers": "nothing",
    "sasl.oauthbearer.method": "unsecured",
    "sasl.mechanism": "GSSAPI",
    "sasl.jaas.config": "s3cret",
    "internal.termination.signal": 29,
    "acks": 0,
    "enable.idempotence": False,
    "message.timeout.ms": 10,
    "isolation.level": "read_uncommitted",
    "transactional.id": "mine",
    "partitioner": "random",
    "debug": "security",
    "compression.type": "zip",
    "linger.ms": "soon",
    "client.id": ["a"],
    "progress.topic": "a b",
    "auto.register.schemas": "perhaps",
    "sasl.password": "s3cret",
    "ssl.key.password": "********",
    "ssl.key.location": "-----BEGIN PRIVATE KEY-----\ns3cret",
    "ssl.certificate.pem": "-----BEGIN EC PRIVATE KEY-----\ns3cret",
}


def test_dangerous_and_mistaken_settings_are_refused_by_name(db, server):
    since = server.log_position()
    create = "SELECT cdc.gateway_create('g', brokers => %s, schema_registry => %s, options => %s)"
    mistakes = [(name, "k:9092", None, {name: value}) for name, value in REFUSED_OPTIONS.items()]
    mistakes += [
        ("sasl.mechanism", "k:9092", None, {"security.protocol": "SASL_SSL"}),
        ("brokers", "k:port", None, {}),
        ("brokers", "a:1 b:2", None, {}),
        ("brokers", "me:s3cret@k:9092", None, {}),
        ("conninfo", "host=db password=s3cret", None, {}),
        ("schema_registry", "k:9092", "https://me:123/s3cret@registry", {}),
        ("schema_registry", "k:9092", "ftp://me:s3cret@registry", {}),
        ("schema_registry", "k:9092", "registry:8081", {}),
    ]
    for name, *arguments in mistakes:
        with db.raises("22023", name) as caught:
            db.sql(create, *arguments)
        assert "s3cret" not in str(caught.value)

    assert db.rows("SELECT * FROM cdc.gateway_list()") == []
    assert "s3cret" not in server.log(since)


def test_every_secret_is_masked_in_the_list(db):
    secrets = ["basic.auth.user.info", "ssl.key.pem", "ssl.key.password", "ssl.keystore.password"]
    options = dict.fromkeys([*secrets, "schema.registry.ssl.key.password"], "s3cret")
    options |= {"security.protocol": "SASL_SSL", **sasl("me", "s3cret")}
    db.sql(
        "SELECT cdc.gateway_create('g', %s, schema_registry => %s, options => %s)",
        "a:1, SASL_SSL://b:2,[::1]:3",
        "https://me:s3cret@registry/",
        options,
    )

    listed = json.dumps(db.value("SELECT to_jsonb(g) FROM cdc.gateway_list() g"))
    assert "s3cret" not in listed
    assert "@registry" in listed
    assert '"sasl.username": "me"' in listed
