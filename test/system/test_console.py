"""cdc-console: REST, metrics and the page."""

import functools
import json
import shutil
import ssl
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from rig import wait_until
from rig.console import PASSWORD, Console, console_program
from rig.debian import promtool, unpacked_program
from rig.process import HOST, run
from rig.rest import RestService


@pytest.fixture
def console(new_server, watch):
    db = new_server({"max_locks_per_transaction": 256}).create_database("shop")
    db.sql("CREATE TABLE orders (id int PRIMARY KEY, status text)")
    with Console(db) as console:
        watch(console)
        console.create_login("admin", "SUPERUSER")
        console.create_login("guest")
        yield console.start()


def test_maprs_verbs(console):
    get, post = (functools.partial(console.call, method) for method in ("GET", "POST"))
    post(
        "stream/create", path="log", ischangelog="true", defaultpartitions=3, consumeperm="u:guest"
    )
    post("stream/topic/create", path="log", topic="orders", partitions=2)
    post(
        "table/changelog/add",
        path="orders",
        changelog="log:orders",
        useexistingtopic="true",
        propagateexistingdata="false",
        pause="true",
    )
    assert [row["state"] for row in get("table/changelog/list", path="orders")] == ["paused"]
    for verb in ("resume", "pause", "resume"):
        post(f"table/changelog/{verb}", path="orders", changelog="log:orders")
    post("table/changelog/edit", path="orders", changelog="log:orders", excludecolumns="status")
    assert get("table/changelog/info", changelog="log:orders")[0]["exclude_columns"] == ["status"]
    assert len(get("stream/topic/info", path="log", topic="orders")) == 2
    assert get("stream/info", path="log", login=("guest", PASSWORD))[0]["default_partitions"] == 3

    post("stream/edit", path="log", ttl="3600", consumeperm="")
    assert get("stream/list", login=("guest", PASSWORD)) == []
    post("cluster/gateway/set", dstcluster="prod", gateways=f"{HOST}:1")
    post("cluster/gateway/set", dstcluster="prod", gateways=f"{HOST}:2")
    assert get("cluster/gateway/list")[0]["brokers"] == f"{HOST}:2"
    post("cluster/gateway/delete", dstcluster="prod")

    post("stream/replica/autosetup", path="log", replica="copy")
    console.db.flush()
    assert (
        len(get("stream/replica/list", path="log"))
        == len(get("stream/upstream/list", path="copy"))
        == 1
    )
    for verb in ("pause", "resume", "remove"):
        post(f"stream/replica/{verb}", path="log", replica="copy")
    console.db.sql("SELECT cdc.cursor_seek('log:orders', 'g', 0, 0)")
    assert len(get("stream/cursor/list", path="log")) == 1
    post("stream/cursor/delete", path="log", topic="orders", consumergroup="g")
    post("table/changelog/remove", path="orders", changelog="log:orders")
    post("stream/purge", path="log")
    post("stream/topic/delete", path="log", topic="orders")
    assert get("stream/topic/list", path="log") == []


def test_errors_and_refusals(console):
    def status(method="POST", path="/rest/stream/create", **more):
        return console.request(method, path, **more)[0]

    def create(stream="log", **more):
        return status(stream=stream, **more)

    assert create(method="GET") == 405
    assert (
        create(login=None) == create(login=("admin", "wrong")) == create(login=("admin", "")) == 401
    )
    assert (
        console.request(
            "POST",
            "/rest/cluster/gateway/set",
            dstcluster="g",
            gateways="k:1",
            login=("guest", PASSWORD),
        )[0]
        == 403
    )
    assert create(login=("postgres", "trusted")) == 403
    for header in [
        {"Origin": "http://other.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.example"},
    ]:
        assert create(headers=header) == 403
    assert status() == create(colour="red") == create("'); DROP TABLE orders; --") == 400
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert status(headers=form | {"Content-Length": "70000"}) == 413
    assert status(path="/rest/nothing") == create(database="host=other") == 404
    assert not console.db.rows("SELECT * FROM cdc.stream_list()")

    assert status(headers=form, body="path=log") == 200
    code, reply = console.request("POST", "/rest/stream/create", stream="log")
    assert (code, reply["sqlstate"]) == (409, "42710") and "if_not_exists" in reply["hint"]


def test_it_leaves_loopback_only_with_tls(console, tmp_path):
    refused = run([console_program(), "--listen", "0.0.0.0:8443"], check=False)
    assert refused.returncode != 0 and "--tls-cert" in refused.stderr

    key, certificate = tmp_path / "key", tmp_path / "certificate"
    subject = ["-subj", "/CN=console", "-addext", f"subjectAltName=IP:{HOST}"]
    run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            key,
            "-out",
            certificate,
            *subject,
        ]
    )
    with Console(console.db, "--tls-cert", certificate, "--tls-key", key) as secure:
        direct = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=certificate)),
        )
        with pytest.raises(urllib.error.HTTPError, match="401"):
            direct.open(f"https://{HOST}:{secure.start().port}/")


class Prometheus(RestService):
    def __init__(self, console):
        super().__init__("prometheus", "/api/v1")
        job = {
            "job_name": "cdc",
            "scrape_interval": "1s",
            "basic_auth": {"username": "monitor", "password": PASSWORD},
            "static_configs": [{"targets": [f"{HOST}:{console.port}"]}],
        }
        (self.directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def start(self):
        options = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{self.port}",
        ]
        program = unpacked_program("usr/bin/prometheus", "prometheus")
        self.launch([program, *options], lambda: self.answers("/status/runtimeinfo"))
        return self


def test_prometheus_scrapes_all_databases(console):
    console.create_login("monitor", "IN ROLE pg_monitor")
    other = console.db.server.create_database('odd "name"')
    other.sql("CREATE TABLE orders (id int PRIMARY KEY)")
    for db in (console.db, other):
        db.sql(
            "SELECT cdc.stream_create('s'), cdc.changelog_add('orders', 's'); INSERT INTO "
            "orders VALUES (1)"
        )
        db.flush()
    status, page = console.request("GET", "/metrics", login=("monitor", PASSWORD))
    assert status == 200
    run([promtool(), "check", "metrics"], input=page)
    assert console.request("GET", "/metrics", login=("guest", PASSWORD))[0] == 403

    with Prometheus(console) as prometheus:
        query = "/query?query=cdc_changelog_records_sent_total"
        prometheus.start()
        samples = wait_until(lambda: prometheus.call("GET", query)["data"]["result"], "a scrape")
    assert {sample["metric"]["database"] for sample in samples} == {"shop", other.name}


@pytest.fixture
def page(console):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[
                "--disable-background-networking",
                f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
            ],
        )
        login = {"username": "admin", "password": PASSWORD}
        page = browser.new_page(http_credentials=login, viewport={"width": 1280, "height": 860})
        expect.set_options(timeout=60000)
        faults = []
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda request: request.url.startswith(console.url) or faults.append(request.url),
        )
        yield page
        browser.close()
        assert not faults


def test_the_page_by_keyboard(console, page):
    db = console.db
    db.sql("""CREATE TABLE "<img src=x>" (id int PRIMARY KEY CHECK (id < 9));
              CREATE TABLE items (LIKE orders INCLUDING ALL);
              INSERT INTO items SELECT generate_series(1, 2000);
              SELECT cdc.stream_create('shop'), cdc.changelog_add('orders', 'shop');
              SELECT cdc.changelog_add('items', 'shop', options =>
              '{"copy.max.rows.per.second": 20}');
              SELECT cdc.consume('shop:public.orders', '"<img src=x>"'),
              cdc.replica_autosetup('shop', 'backup');
              INSERT INTO orders VALUES (9)""")
    page.goto(console.url)
    rows = page.locator("#rows tr")
    expect(rows.first).to_contain_text("violates check constraint")
    expect(rows.first).to_contain_text("<img src=x>")
    expect(page.locator("#doctor")).to_contain_text("has stopped")
    expect(page.locator("#rows progress:visible")).to_have_count(1)
    expect(page.locator("#charts polyline[points]")).to_have_count(4)
    assert page.locator("img").count() == 0

    def press(filter, tabs):
        page.keyboard.press("/")
        page.keyboard.press("Control+A")
        page.keyboard.type(filter)
        expect(rows).to_have_count(1)
        for key in ["Tab"] * tabs + ["Enter"]:
            page.keyboard.press(key)

    press("consumer", 4)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    db.wait_for("SELECT state FROM cdc.consumer_list()", equals="running")
    press("changelog orders", 3)
    db.wait_for_state("shop:public.orders", "paused")
    expect(rows.first.get_by_role("button")).to_have_text("Resume")
    page.keyboard.press("Enter")
    db.wait_for_state("shop:public.orders", "replicating")


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_page_with_5000_changelogs(console, page):
    db = console.db
    db.sql("CREATE SCHEMA many; SELECT cdc.stream_create('s')")
    for thousand in range(5):
        db.sql(
            ";".join(
                f"CREATE TABLE many.t{thousand}{n:03} (id int PRIMARY KEY)" for n in range(1000)
            )
        )
    db.sql("SELECT cdc.changelog_add_schema('many', 's'); DROP TABLE many.t4321")
    db.flush("200 s")
    page.goto(console.url)
    expect(page.locator("#range")).to_have_text("1\N{EN DASH}50 of 5,000")
    expect(page.locator("#rows tr").first).to_contain_text("t4321")
    page.locator("#filter").fill("t4999")
    expect(page.locator("#rows tr")).to_have_count(1)
