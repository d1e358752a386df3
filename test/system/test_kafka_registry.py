"""The schema registry client."""

import json

import pytest

from rig import free_port, wait_until
from rig.oauth import http_mock
from rig.pipeline import Pipeline
from rig.relay import INIT_PRODUCER_ID, Relay
from rig.security import Authority, https_gate


def avro(db, kafka, url, **options):
    return Pipeline(db, kafka, {"schema_registry": url, "options": options}).add(format="avro")


def rows(pipe, registry):
    pipe.settle()
    return [registry.decode(record.value)["after"] for record in pipe.kafka.read(pipe.topic())]


def test_subjects_come_with_the_changelog_and_a_version_with_each_change(db, kafka, registry):
    pipe = avro(db, kafka, registry.url + "/")
    db.flush()
    key, value = f"{pipe.topic()}-key", f"{pipe.topic()}-value"
    assert {key, value} <= set(registry.subjects())

    pipe.call("changelog_pause", "t")
    db.sql("""INSERT INTO t VALUES (1, 'é'); ALTER TABLE t ADD a int;
              INSERT INTO t VALUES (2, 'x', 1); ALTER TABLE t ADD b int;
              INSERT INTO t VALUES (3, 'x', 1, 2)""")
    pipe.call("changelog_resume", "t")

    expected = rows(pipe, registry)
    assert [list(row) for row in expected] == [["id", "v", *more] for more in ("", "a", "ab")]
    assert registry.versions(key) == [1]
    befores = [registry.schema(value, n)["fields"][0]["type"][1] for n in registry.versions(value)]
    assert [len(before["fields"]) for before in befores] == [2, 3, 4]
    query = "SELECT value->'after' FROM cdc.consume_raw(%s)"
    assert db.column(query, pipe.changelog()) == expected


def test_ddl_gives_a_version_before_any_row_uses_it(db, kafka, registry):
    pipe = avro(db, kafka, registry.url)
    db.flush()
    db.sql("ALTER TABLE t ADD a int")

    wait_until(lambda: registry.versions(f"{pipe.topic()}-value") == [1, 2], timeout=10)


def test_a_default_of_empty_braces_is_taken(db, kafka, registry):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, j jsonb DEFAULT '{}')")
    pipe = avro(db, kafka, registry.url)
    db.sql("ALTER TABLE t ADD k text NOT NULL DEFAULT '{}'; INSERT INTO t VALUES (1)")

    assert rows(pipe, registry) == [{"id": 1, "j": "{}", "k": "{}"}]
    before = registry.schema(f"{pipe.topic()}-value")["fields"][0]["type"][1]
    assert [field["default"] for field in before["fields"][1:]] == ["{}", "{}"]


def test_a_schema_that_arrives_while_others_are_published_is_no_outage(db, server, kafka, registry):
    since = server.log_position()
    server.set({"cdc.outage_timeout": "1min"})
    with Relay(kafka) as relay:
        trap = relay.withhold(INIT_PRODUCER_ID, "answer")
        gateway = {"brokers": relay.brokers, "schema_registry": registry.url}
        pipe = Pipeline(db, kafka, gateway).add(format="avro")
        trap.wait()
        db.sql("ALTER TABLE t ADD a int; INSERT INTO t VALUES (1, 'x', 2)")
        db.wait_for("SELECT count(*) FROM cdc.topic_schema", equals=3)
        trap.release()

        assert rows(pipe, registry) == [{"id": 1, "v": "x", "a": 2}]
    assert "has no schema_registry" not in server.log(since)


def test_an_incompatible_schema_fails_with_the_registrys_reason(db, kafka, registry):
    pipe = avro(db, kafka, registry.url)
    pipe.insert(1)
    db.flush()
    db.sql("ALTER TABLE t ALTER v TYPE boolean USING true; INSERT INTO t VALUES (2, false)")

    subject = f"{pipe.topic()}-value"
    assert "ncompatible" in pipe.wait_for("failed", subject, "HTTP 409")
    registry.call("DELETE", f"/subjects/{subject}")
    pipe.call("changelog_resume", "t")
    pipe.settle()
    rows = [registry.decode(record.value)["after"] for record in kafka.read(pipe.topic())[1:]]
    assert {row["id"]: row["v"] for row in rows} == {1: True, 2: False}


def test_without_auto_registration_only_known_schemas_are_used(db, kafka, registry):
    pipe = avro(db, kafka, registry.url, **{"auto.register.schemas": False})
    pipe.insert(1)

    pipe.wait_for("failed", "auto.register.schemas")
    assert not [subject for subject in registry.subjects() if subject.startswith(pipe.topic())]
    pipe.call("gateway_edit", pipe.name, options={"auto.register.schemas": True})
    pipe.call("changelog_resume", "t")
    assert len(rows(pipe, registry)) == 1

    pipe.call("gateway_edit", pipe.name, options={"auto.register.schemas": False})
    pipe.insert(2)
    assert len(rows(pipe, registry)) == 2


def test_a_frozen_registry_holds_up_only_the_topics_with_schemas(db, kafka, registry):
    registry.freeze()
    pipe = avro(db, kafka, registry.url).add("plain")
    db.sql("INSERT INTO t VALUES (1, 'x'); INSERT INTO plain VALUES (1, 'x')")

    pipe.wait_for("buffering", "schema registry")
    wait_until(lambda: pipe.ids("plain") == [1])
    registry.thaw()
    assert rows(pipe, registry) == [{"id": 1, "v": "x"}]


def test_a_url_that_is_no_registry_is_an_outage(db, kafka, registry):
    pipe = avro(db, kafka, f"http://127.0.0.1:{free_port()}")
    pipe.wait_for("buffering", "cannot reach the schema registry")
    assert list(pipe.faults()) == ["schema registry"]

    pipe.call("gateway_edit", pipe.name, schema_registry=registry.url.replace("/apis/", "/no/"))
    pipe.wait_for("buffering", "the schema registry", "HTTP")


@pytest.fixture
def gate(registry, tmp_path):
    authority = Authority(tmp_path)
    with https_gate(registry.url, authority, "me:s3cret/@") as gate:
        yield gate, authority.certificate


def test_https_with_a_password_and_no_needless_registering(db, server, kafka, registry, gate):
    since = server.log_position()
    gate, certificate = gate
    trust = {"schema.registry.ssl.ca.location": str(server.write_file("ca.crt", certificate))}

    pipe = avro(db, kafka, gate.url)
    pipe.insert(1)
    pipe.wait_for("buffering", "certificate")
    pipe.call("gateway_edit", pipe.name, options=trust | {"basic.auth.user.info": "me:s3cret"})
    assert "s3cret" not in pipe.wait_for("buffering", "denies access")
    pipe.call("gateway_edit", pipe.name, options=trust | {"basic.auth.user.info": "me:s3cret/@"})
    assert len(rows(pipe, registry)) == 1

    # Apicurio may fail one of two registrations that overlap, which is then sent again.
    registered = [path for _, path in gate.requests if path.endswith("/versions")]
    assert len(set(registered)) == 2

    url = gate.url.replace("://", "://me:s3cret%2F%40@")
    pipe.call("gateway_edit", pipe.name, schema_registry=url, options=trust)
    pipe.insert(2)
    assert len(rows(pipe, registry)) == 2
    assert pipe.faults() == {}
    assert [path for _, path in gate.requests if path.endswith("/versions")] == registered
    assert "s3cret" not in server.log(since)


def test_a_version_that_an_operator_has_deleted_is_not_registered_again(
    db, server, kafka, registry
):
    pipe = avro(db, kafka, registry.url)
    subject = f"{pipe.topic()}-value"
    db.sql("INSERT INTO t VALUES (1); ALTER TABLE t ADD a int")
    pipe.settle()
    wait_until(lambda: registry.versions(subject) == [1, 2])
    registry.call("DELETE", f"/subjects/{subject}/versions/1")
    server.restart()
    pipe.insert(2)
    pipe.settle()
    assert registry.versions(subject) == [2]


def test_an_older_version_is_looked_up_for_the_records_that_need_it(db, server, kafka, registry):
    pipe = avro(db, kafka, registry.url)
    pipe.call("changelog_pause", "t")
    db.sql("INSERT INTO t VALUES (1); ALTER TABLE t ADD a int; INSERT INTO t VALUES (2)")
    db.wait_for("SELECT schemas_published FROM cdc.topic_state", equals=3)
    server.restart()
    pipe.call("changelog_resume", "t")
    assert [len(row) for row in rows(pipe, registry)] == [2, 3]


def test_a_bearer_token_a_context_and_a_second_url(db, kafka, registry):
    def in_front(request):
        if request.headers.get("Authorization") != "Bearer t0ken":
            return 401, "{}"
        assert request.headers["target-sr-cluster"] == "lsrc-1"
        _, path = request.path.split("/contexts/.shop")
        status, answer = registry.request(request.method, path, json.loads(request.body or "null"))
        return status, json.dumps(answer)

    with http_mock(in_front) as url:
        urls = f"http://127.0.0.1:{free_port()}/contexts/.shop, {url}/contexts/.shop"
        options = {"bearer.auth.token": "t0ken", "bearer.auth.logical.cluster": "lsrc-1"}
        pipe = avro(db, kafka, urls, **options)
        pipe.insert(1)
        assert rows(pipe, registry) == [{"id": 1, "v": "x"}]
        assert db.value("SELECT key FROM cdc.consume_raw(%s)", pipe.changelog()) == {"id": 1}
        assert pipe.faults() == {}
    assert "t0ken" not in str(db.rows("SELECT * FROM cdc.gateway_list()"))
