"""Live tables with the keys, constraints and triggers of a real schema."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.ddl import said
from rig.live import consumer, contents, failure
from rig.pipeline import Pipeline

SHOP = """
    CREATE TABLE {0}.cart (id int PRIMARY KEY, total int NOT NULL DEFAULT 0);
    CREATE TABLE {0}.item (id int PRIMARY KEY, cart int NOT NULL REFERENCES {0}.cart {1})"""
GUESTS = "CREATE TABLE {0}.guest (id int PRIMARY KEY, seat int UNIQUE {1})"
NO_OP = "CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'"


def create_both(db, template, detail=""):
    db.sql("CREATE SCHEMA IF NOT EXISTS live")
    for schema in ("public", "live"):
        db.sql(template.format(schema, detail))


def capture_all(db, stream="s", **arguments):
    db.sql("SELECT cdc.stream_create(%s, 3, if_not_exists => true)", stream)
    named = "".join(f", {name} => %s" for name in arguments)
    db.sql(rf"SELECT cdc.rule_add('r', %s, 'public\..*'{named})", stream, *arguments.values())
    db.flush()


def assert_alike(db, *tables):
    db.flush()
    for table in tables:
        assert contents(db, f"live.{table}") == contents(db, table)


@pytest.mark.parametrize("action", ["", "ON DELETE CASCADE", "DEFERRABLE INITIALLY DEFERRED"])
@pytest.mark.parametrize("live", ["plain", "with a trigger", "partitioned"])
def test_keys_among_live_tables_neither_act_nor_check(db, action, live):
    create_both(db, SHOP, action)
    if live == "with a trigger":
        db.sql(NO_OP)
        for table in ("cart", "item"):
            db.sql(f"CREATE TRIGGER t AFTER UPDATE ON live.{table} EXECUTE FUNCTION noop()")
    if live == "partitioned":
        db.sql(f"""DROP TABLE live.item;
                   CREATE TABLE live.item (id int PRIMARY KEY, cart int REFERENCES live.cart
                   {action})
                       PARTITION BY RANGE (id);
                   CREATE TABLE live.rest PARTITION OF live.item DEFAULT""")
    db.sql("INSERT INTO cart VALUES (1); INSERT INTO item VALUES (10, 1)")
    capture_all(db)

    # The first fails on its key, and goes on once the other table is live too.
    db.sql("SELECT cdc.consume('s:public.item', 'live.item')")
    assert "foreign key" in failure(db, "live.item")
    db.sql("SELECT cdc.consume('s:public.cart', 'live.cart')")
    db.sql("SELECT cdc.consumer_pause('live.cart')")
    db.sql("""DELETE FROM item; DELETE FROM cart;
              INSERT INTO cart VALUES (1), (2); INSERT INTO item VALUES (11, 1), (12, 2)""")
    assert_alike(db, "item")
    db.sql("SELECT cdc.consumer_resume('live.cart')")
    assert_alike(db, "cart", "item")
    with db.raises("23503"):
        db.sql("INSERT INTO live.item VALUES (13, 9)")


def test_keys_from_other_tables_hold(db):
    create_both(db, SHOP)
    db.sql("INSERT INTO cart VALUES (1), (2)")
    capture_all(db)
    db.sql("SELECT cdc.consume_stream('s', 'live', options => '{\"triggers\": \"replica\"}')")
    db.flush()
    db.sql("""CREATE TABLE live.note (cart int REFERENCES live.cart ON DELETE CASCADE);
              CREATE TABLE live.claim (cart int REFERENCES live.cart);
              INSERT INTO live.note VALUES (1); INSERT INTO live.claim VALUES (2)""")
    db.sql("DELETE FROM cart WHERE id = 1")
    db.sql("DELETE FROM cart")
    assert "claim" in failure(db, "live.cart")
    assert (contents(db, "live.note"), contents(db, "live.cart")) == ([], ["(2,0)"])


@pytest.mark.parametrize("timing", ["DEFERRABLE", "DEFERRABLE INITIALLY DEFERRED"])
@pytest.mark.parametrize("where", ["local", "kafka"])
def test_deferred_constraints_wait_for_the_sources_commit(db, request, timing, where):
    create_both(db, GUESTS, timing)
    stream = "s"
    if where == "kafka":
        stream = Pipeline(
            db, request.getfixturevalue("kafka"), stream={"default_partitions": 3}
        ).name
    db.sql("INSERT INTO guest SELECT g, g FROM generate_series(1, 300) g")
    capture_all(db, stream)
    db.sql("SELECT cdc.consume_stream(%s, 'live')", stream)
    for _ in range(5):
        db.sql("UPDATE guest SET seat = 301 - seat")
    assert_alike(db, "guest")


def test_a_violated_deferred_constraint_stops_before_its_transaction(db):
    create_both(db, GUESTS, "DEFERRABLE")
    capture_all(db)
    db.sql("INSERT INTO live.guest VALUES (0, 9)")
    db.sql("INSERT INTO guest VALUES (1, 1), (2, 2)")
    db.sql("UPDATE guest SET seat = 3 - seat; INSERT INTO guest VALUES (3, 9)")
    db.flush()
    db.sql("SELECT cdc.consume('s:public.guest', 'live.guest')")
    assert "guest_seat_key" in failure(db, "live.guest")
    assert contents(db, "live.guest") == ["(0,9)", "(1,1)", "(2,2)"]
    db.sql("SELECT cdc.consumer_skip('live.guest')")
    db.flush()
    assert contents(db, "live.guest") == ["(0,9)", "(1,2)", "(2,1)"]


@pytest.mark.parametrize("where", ["local", "remote"])
@pytest.mark.parametrize("format", ["json", "avro"])
def test_a_reader_sees_no_half_of_a_transaction(db, server, where, format):
    create_both(db, SHOP)
    with server.create_database() as other:
        if where == "remote":
            other.sql("SELECT cdc.stream_create('s', 3)")
            db.sql("SELECT cdc.gateway_create('g', conninfo => %s)", other.conninfo)
            db.sql("SELECT cdc.stream_create('s', 3, gateway => 'g')")
        db.sql("INSERT INTO cart SELECT generate_series(0, 9)")
        capture_all(db, format=format)
        assert db.value("SELECT cdc.consume_stream('s', 'live')") == 2
        db.flush()
        done = threading.Event()

        def watch():
            balance = "SELECT (SELECT sum(total) FROM live.cart), (SELECT count(*) FROM live.item)"
            with db.session() as reader:
                seen = set()
                while not done.is_set():
                    seen.update(reader.rows(balance))
                return seen

        with ThreadPoolExecutor() as pool:
            watcher = pool.submit(watch)
            try:
                for n in range(300):
                    db.sql(f"""INSERT INTO item SELECT {n} * 5 + g, g FROM generate_series(0, 4) g;
                               UPDATE cart SET total = total + 1 WHERE id < 5""")
                    if n % 100 == 0:
                        db.flush()
                assert_alike(db, "cart", "item")
            finally:
                done.set()
        assert len(watcher.result()) > 2
        assert all(total == items for total, items in watcher.result())
        db.sql("SELECT cdc.consume_stream_remove('s', 'live')")
        assert not db.rows("SELECT * FROM cdc.consumer_list()")


def test_later_topics_get_their_tables_also_where_the_stream_is_sent_to(db, server):
    with server.create_database() as other:
        other.sql("CREATE SCHEMA live; SELECT cdc.stream_create('s', 3)")
        assert other.value("SELECT cdc.consume_stream('s', 'live')") == 0
        db.sql("SELECT cdc.gateway_create('g', conninfo => %s)", other.conninfo)
        db.sql("SELECT cdc.stream_create('s', 3, gateway => 'g')")
        capture_all(db, format="debezium", options={"provide.transaction.metadata": True})
        db.sql(SHOP.format("public", ""))
        db.sql(
            "INSERT INTO cart VALUES (1); INSERT INTO item VALUES (1, 1); UPDATE item SET id = 2"
        )
        db.flush()
        other.flush()
        assert other.column("SELECT target FROM cdc.consumer_list()") == ["live.cart", "live.item"]
        assert contents(other, "live.item") == ["(2,1)"]


def test_a_failing_table_holds_back_its_whole_transaction(db):
    create_both(db, SHOP)
    db.sql("ALTER TABLE live.item ADD CHECK (id <> 13)")
    capture_all(db)
    db.sql("INSERT INTO cart VALUES (1)")
    db.sql("INSERT INTO cart VALUES (2); INSERT INTO item SELECT generate_series(1, 20), 2")
    db.flush()
    db.sql("SELECT cdc.consume_stream('s', 'live')")
    assert "item_id_check" in failure(db, "live.item")
    db.wait_for(
        "SELECT state FROM cdc.consumer_list() WHERE target = 'live.cart'", equals="waiting"
    )
    assert "live.item" in consumer(db, "live.cart")["last_error"]
    assert (contents(db, "live.cart"), contents(db, "live.item")) == (["(1,0)"], [])

    db.sql("SELECT cdc.consumer_skip('live.item')")
    assert_alike(db, "cart")
    assert db.value("SELECT count(*) FROM live.item") == 19
    assert consumer(db, "live.cart")["state"] == "running"


def test_a_topic_without_a_table_is_listed(db):
    db.sql("CREATE SCHEMA live; CREATE VIEW live.t AS SELECT 1")
    capture_all(db)
    db.sql("SELECT cdc.consume_stream('s', 'live'); CREATE TABLE t (id int PRIMARY KEY)")
    db.flush()
    [(state, error)] = db.rows("SELECT state, last_error FROM cdc.consumer_list()")
    assert state == "failed" and "not a table" in error
    db.sql("DROP VIEW live.t")
    assert db.value("SELECT cdc.consume_stream('s', 'live', or_replace => true)") == 1


@pytest.mark.parametrize(("triggers", "total"), [("origin", 1), ("replica", 10)])
def test_triggers(db, triggers, total):
    create_both(db, SHOP)
    db.sql("""CREATE FUNCTION live.raise() RETURNS trigger LANGUAGE plpgsql
                  AS 'BEGIN NEW.total = NEW.total + TG_ARGV[0]::int; RETURN NEW; END';
              CREATE TRIGGER usual BEFORE INSERT ON live.cart FOR EACH ROW EXECUTE FUNCTION
              live.raise(1);
              CREATE TRIGGER rare BEFORE INSERT ON live.cart FOR EACH ROW EXECUTE FUNCTION
              live.raise(10);
              ALTER TABLE live.cart ENABLE REPLICA TRIGGER rare; INSERT INTO cart VALUES (1)""")
    capture_all(db)
    call = f"""SELECT cdc.consume('s:public.cart', 'live.cart', options =>
               '{{"triggers": "{triggers}"}}')"""
    assert f'trigger "{"usual" if total == 1 else "rare"}" can change' in said(db, call)
    db.flush()
    assert contents(db, "live.cart") == [f"(1,{total})"]


def test_a_circle_is_refused(db, stream):
    db.sql("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a); CREATE TABLE c (LIKE a)")
    db.sql("SELECT cdc.changelog_add('a', 's:a'), cdc.changelog_add('b', 's:b')")
    db.sql("SELECT cdc.topic_create('s:c'), cdc.consume('s:a', 'b')")
    with db.raises("22023", "its own changes", "origin"):
        db.sql("SELECT cdc.consume('s:b', 'a')")
    db.sql("SELECT cdc.consume('s:b', 'c'), cdc.consume('s:c', 'a')")
    with db.raises("22023", "its own changes"):
        db.sql("SELECT cdc.changelog_add('c', 's:c', use_existing_topic => true)")


def test_origin_none_ends_the_echo_between_databases(db, server):
    with server.create_database() as other:
        sides = [(db, other), (other, db)]
        for here, there in sides:
            here.sql(
                "CREATE TABLE t (id int PRIMARY KEY); SELECT cdc.stream_create('from_' || %s)",
                there.name,
            )
        for here, there in sides:
            here.sql("SELECT cdc.gateway_create('g', conninfo => %s)", there.conninfo)
            here.sql("SELECT cdc.stream_create('from_' || %s, gateway => 'g')", here.name)
            here.sql("SELECT cdc.changelog_add('t', 'from_' || %s)", here.name)
            here.flush()
        for here, there in sides:
            assert '"origin": "none"' in said(
                here, f"SELECT cdc.consume('from_{there.name}:public.t', 't')"
            )
            here.sql("SELECT cdc.changelog_edit('t', options => '{\"origin\": \"none\"}')")
        db.sql("INSERT INTO t VALUES (1)")
        other.sql("INSERT INTO t VALUES (2)")
        for here, _ in sides * 3:
            here.flush()
        for here, there in sides:
            assert contents(here, "t") == ["(1)", "(2)"]
            assert len(here.read(f"from_{there.name}:public.t")) == 1


def test_or_replace(db):
    create_both(db, SHOP)
    capture_all(db)
    call = "SELECT cdc.consume(%s, 'live.cart', cols_to_drop => %s, or_replace => true)"
    db.sql(call, "s:public.cart", None)
    db.sql(call, "s:public.cart", ["total"])
    db.sql("INSERT INTO cart VALUES (1, 5)")
    db.flush()
    assert contents(db, "live.cart") == ["(1,0)"]
    with db.raises("55000", "topic"):
        db.sql(call, "s:public.item", None)


@pytest.mark.parametrize("where", ["local", "kafka"])
def test_a_read_waits_without_a_snapshot_or_a_partition(db, pair, request, where):
    stream = "s"
    if where == "kafka":
        stream = Pipeline(db, request.getfixturevalue("kafka"), stream={"is_changelog": False}).name
    else:
        db.sql("SELECT cdc.stream_create('s', is_changelog => false)")
    produce = f"SELECT cdc.produce('{stream}:q', '1')"
    read = f"SELECT value FROM cdc.consume_raw('{stream}:q', NULL, 'g', 5, wait => %s)"
    db.sql(f"SELECT cdc.topic_create('{stream}:q', 2)")
    db.sql(produce)
    db.flush()
    assert db.column(read, "1 min") == [1]
    before = time.monotonic()
    assert db.column(read, "50 ms") == [] and time.monotonic() - before >= 0.05
    assert db.value("SELECT count(*) FROM cdc.cursor_list()") == 1  # none on the empty partition

    waiter, _ = pair
    pid = waiter.value("SELECT pg_backend_pid()")
    with ThreadPoolExecutor() as pool:
        result = pool.submit(waiter.column, read, "1 min")
        db.wait_for(
            """SELECT state = 'active' AND backend_xmin IS NULL AND backend_xid IS NULL
                      AND wait_event_type = 'Extension'
                      AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid
                                      AND locktype IN ('advisory', 'object'))
               FROM pg_stat_activity a WHERE pid = %s""",
            pid,
        )
        db.sql(produce)
        assert result.result() == [1]


def test_a_stream_follows_its_schemas_new_name_and_ends_with_it(db):
    db.sql("CREATE SCHEMA a; SELECT cdc.stream_create('own'), cdc.consume_stream('own', 'a')")
    db.sql("ALTER SCHEMA a RENAME TO b; CREATE TABLE later AS SELECT 1 AS id")
    db.sql("SELECT cdc.changelog_add('later', 'own')")
    db.flush()
    assert db.column("SELECT id FROM b.later") == [1]

    db.sql("DROP SCHEMA b CASCADE; CREATE SCHEMA b; SELECT cdc.consume_stream('own', 'b')")
    db.flush()
    assert db.column("SELECT id FROM b.later") == [1]
