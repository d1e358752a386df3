"""Writes the fixture of the present version: test/with-tools --java python -m frozen

It is plain pg_dumps of detached databases, and the progress record of a Kafka topic.  Run it
on the oldest supported PostgreSQL, once, when a version is released.
"""

import json
import re
from pathlib import Path

from rig import Database, Kafka, Server

FOLDER = Path(__file__).parent
ROLES = "CREATE ROLE app LOGIN;\nCREATE ROLE analyst LOGIN;\n"

# Each step commits, and is delivered before the next.  Nothing may expire.
STEPS = [
    """CREATE TABLE orders (id int PRIMARY KEY, email text, total numeric(8, 2), note text);
       ALTER TABLE orders OWNER TO app;
       GRANT CREATE ON SCHEMA public TO analyst;
       INSERT INTO orders VALUES (1, 'ada@example.com', 10.50, 'first'), (2, NULL, 0, 'free');

       SELECT cdc.gateway_create('vault', brokers => 'kafka.invalid:9093',
                  schema_registry => 'https://registry.invalid', delivery => 'at_least_once',
                  options => '{"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN",
                               "sasl.username": "shop", "sasl.password": "open sesame"}'),
              cdc.gateway_create('branch', conninfo => 'host=branch.invalid password=swordfish'),
              cdc.gateway_grant('prod', 'app'),
              cdc.stream_create('shop', default_partitions => 2, ttl => '0'),
              cdc.stream_create('live', gateway => 'prod', ttl => '30 days',
                  topic_prefix => 'frozen.', replication_factor => 1,
                  topic_config => '{"segment.ms": 3600000}'),
              cdc.stream_create('mail', is_changelog => false, compact => true),
              cdc.stream_grant('shop', 'app', '{produce, topic}'),
              cdc.stream_grant('shop', 'analyst', '{consume}'),
              cdc.stream_grant('mail', 'public', '{produce}')""",
    """SELECT cdc.changelog_add('orders', 'shop:json', exclude_columns => '{note}',
                  filter => '100 / id > 0 AND id <> 2', mask => '{"email": "sha256"}',
                  options => '{"mask.salt": "pepper"}'),
              cdc.changelog_add('orders', 'shop:avro', format => 'avro', columns => '{id, email}'),
              cdc.changelog_add('orders', 'shop:paused', format => 'delimited',
                  columns => '{id, note}', mask => '{"note": "truncate:3"}'),
              cdc.changelog_add('orders', 'live:orders', columns => '{id}'),
              cdc.produce('mail:out', 'old', 'ada')""",
    "SELECT cdc.stream_purge('mail')",
    """SELECT cdc.produce('mail:out', 'draft', 'ada'),
              cdc.produce('mail:out', 'hello', 'ada', '{"lang": "en"}');
       SELECT cdc.changelog_pause('orders', 'shop:paused'),
              cdc.changelog_pause('orders', 'live')""",
    """SET LOCAL ROLE analyst;
       SELECT cdc.consume('shop:json', 'mirror', cols_to_drop => '{email}');
       SELECT * FROM cdc.consume_raw('shop:avro', consumer_group => 'billing', max_records => 9)""",
    "ALTER TABLE orders RENAME note TO remark",
    "UPDATE orders SET total = 12.25 WHERE id = 1",
    "INSERT INTO orders VALUES (3, 'eve@example.com', 7, 'third')",
    "DELETE FROM orders WHERE id = 2",
]

# These go to a second database, so that the first reads the same in every release.
LATER_STEPS = [
    """CREATE SCHEMA east; CREATE SCHEMA west; CREATE SCHEMA mirror;
       CREATE TABLE east.items (id int PRIMARY KEY, email text, password text);
       CREATE TABLE log (id int PRIMARY KEY) PARTITION BY RANGE (id);
       SELECT cdc.stream_create('tenants', ttl => '0'), cdc.stream_create('logs', ttl => '0')""",
    """SELECT cdc.rule_add('tenants', 'tenants', '.*[.]items', exclude_columns => '{pass.*}',
                  mask => '{"email": "sha256"}', options => '{"mask.salt": "pepper",
                  "topic.regex": ".*", "topic.replacement": "tenants.all"}'),
              cdc.changelog_add('log', 'logs')""",
    "CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM (0) TO (10)",
    "INSERT INTO east.items VALUES (1, 'ada@example.com', 'x'); INSERT INTO log VALUES (1)",
    "SELECT cdc.consume_stream('logs', 'mirror')",
    "SELECT cdc.detach()",
]


def fill(db: Database) -> None:
    for step in STEPS:
        db.sql(step)
        db.flush()
    db.wait_for("SELECT count(*) FROM cdc.topic_read('mail:out')", equals=1)
    db.sql("SELECT cdc.replica_autosetup('mail', 'backup')")

    db.sql("INSERT INTO orders VALUES (0, NULL, 1, 'fails the filter')")
    db.wait_for_state("shop:json", "failed")
    db.sql("SELECT cdc.changelog_skip('orders', 'shop:json')")

    db.sql("SELECT cdc.detach()")
    db.sql("SELECT cdc.produce('mail:out', 'waiting', 'eve')")


def dump(db: Database, version: str, roles: str = ROLES) -> str:
    """Without comments, and without what only some releases of psql know."""
    script = db.run("pg_dump", "--no-comments").stdout
    script = re.sub(r"^(--.*|\\(un)?restrict .*|)\n", "", script, flags=re.MULTILINE)
    script = script.replace("WITH SCHEMA cdc;", f"WITH SCHEMA cdc VERSION '{version}';")
    return f"-- What cdc {version} stores. Do not edit.\n{roles}{script}"


def progress_after_delivery(db: Database, kafka: Kafka) -> str:
    """As if the dumped bucket had arrived, and the server had died before it heard so."""
    db.sql("SELECT cdc.attach()")
    db.sql("SELECT cdc.changelog_resume('orders', 'live')")
    db.flush()
    record = kafka.read("_cdc_progress")[-1]
    assert record.key and record.value
    parts = {"key": record.key.decode(), "value": record.value.hex(), "headers": record.headers}
    return json.dumps(parts, indent=2) + "\n"


def main() -> None:
    with Server({"cdc.compaction_lag": 0, "cluster_name": "frozen"}) as server, Kafka() as kafka:
        kafka.start()
        db = server.start().create_database("shop")
        version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'cdc'")
        db.sql(ROLES)
        db.sql("SELECT cdc.gateway_create('prod', brokers => %s)", kafka.brokers)
        fill(db)
        script = dump(db, version).replace(kafka.brokers, "localhost:9092")
        (FOLDER / f"{version}.sql").write_text(script)

        with server.create_database("tenants") as tenants:
            for step in LATER_STEPS:
                tenants.flush()
                tenants.sql(step)
            (FOLDER / f"{version}.rules.sql").write_text(dump(tenants, version, roles=""))
        (FOLDER / f"{version}.progress.json").write_text(progress_after_delivery(db, kafka))


main()
