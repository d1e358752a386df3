"""Plain records as people send them, and the changes derived from them."""

import pytest

from rig.live import columns_of, failure

CLEAN = [("d001", "Sales, East", 3), ("d002", None, None)]

DEPARTMENTS = [
    "d001,Marketing",
    "d002,Claims",
    "d003,Accounting",
    "d004,Information Technology",
    "d001,Marketing Team",
    "d002,Claims",
    "d002, CLAIMS ",
]


@pytest.fixture
def inbox(db):
    db.sql("SELECT cdc.stream_create('in', is_changelog => false)")
    return db


def send(db, topic, *values, key=None):
    for value in values:
        data = value.encode() if isinstance(value, str) else value
        db.sql("SELECT cdc.produce(%s, %s::bytea, %s)", f"in:{topic}", data, key)


def consume_case(db, name, format, records, options):
    db.sql(f"CREATE TABLE {name} (id text PRIMARY KEY, name text, staff int)")
    send(db, name, *records)
    db.sql(
        "SELECT cdc.consume(%s, %s, format => %s, options => %s)",
        f"in:{name}",
        name,
        format,
        options,
    )


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("format", ["json", "avro"])
def test_states_become_changes(inbox, format, one_by_one):
    inbox.sql(
        """CREATE TABLE departments (dept_no text PRIMARY KEY, dept_name text, changed timestamptz);
           ALTER TABLE departments REPLICA IDENTITY FULL;
           SELECT cdc.stream_create('out'), cdc.topic_create('in:states')"""
    )
    inbox.sql("SELECT cdc.changelog_add('departments', 'out:changes', format => %s)", format)
    inbox.flush()
    if not one_by_one:
        send(inbox, "states", *DEPARTMENTS)
        inbox.flush()
    inbox.sql(
        """SELECT cdc.consume('in:states', 'departments', format => 'delimited',
               key_columns => '{dept_no}', compare => $$upper(trim(coalesce(dept_name, '')))$$,
               options => '{"timestamp.column": "changed"}')"""
    )
    for record in DEPARTMENTS if one_by_one else []:
        send(inbox, "states", record)
        inbox.flush()
    inbox.flush()

    assert inbox.rows(
        """SELECT key->>'dept_no', value->'before'->>'dept_name', value->'after'->>'dept_name'
           FROM cdc.consume_raw('out:changes')"""
    ) == [
        ("d001", None, "Marketing"),
        ("d002", None, "Claims"),
        ("d003", None, "Accounting"),
        ("d004", None, "Information Technology"),
        ("d001", "Marketing", "Marketing Team"),
    ]
    times = inbox.column("SELECT ts FROM cdc.consume_raw('in:states')")
    assert inbox.column("SELECT changed FROM departments ORDER BY dept_no") == [
        times[4],
        *times[1:4],
    ]


UNTIDY = {
    "clean": ("delimited", ['d001,"Sales, East",3', "d002,,"], {}),
    "bom_crlf": ("delimited", ['\ufeffd001,"Sales, East",3\r\n', "\ufeffd002,,\r"], {}),
    "quotes": ("delimited", ['"d001", "Sales, East" ,"3"', '"d002",,'], {}),
    "semicolon": ("delimited", ["d001;Sales, East;3", "d002;;"], {"separator": ";"}),
    "tab": ("delimited", ["d001\tSales, East\t3", "d002\t\t"], {"separator": "\\t"}),
    "blanks": ("delimited", ["", " \r\n", 'd001,"Sales, East",3,,', ",,", "d002,,"], {}),
    "header": (
        "delimited",
        ["\ufeffStaff, ID ,name", '3,d001,"Sales, East"', ",d002,"],
        {"header": True},
    ),
    "unannounced": (
        "delimited",
        ["NAME,id,staff", '"Sales, East",d001,3', "id,name,staff", "d002,,"],
        {},
    ),
    "whole_file": ("delimited", ['id,name,staff\r\nd001,"Sales, East",3\r\n\r\nd002,,\r\n'], {}),
    "all_quoted": ("delimited", ['"d001","Sales, East","3"', '"d002",,""'], {}),
    "spaces": ("delimited", ['d001,"Sales, East", 3.0 ', "d002,, "], {}),
    "trailing": ("delimited", ['id,name,staff,\nd001,"Sales, East",3,\nd002,,,'], {}),
    "json_loose": (
        "json",
        ['{"id":"d001","name":"Sales, East","staff":3.00}', '{"id":"d002","staff":""}'],
        {},
    ),
    "json": ("json", ['{"id":"d001","name":"Sales, East","staff":3}', '{"id":"d002"}'], {}),
    "json_untidy": (
        None,
        [
            "",
            '\ufeff{\r\n "STAFF": "3", "Name": "Sales,\\u0020East", "ID": "d001"}\r\n',
            " \n",
            '{"name":null,"Id":"d002"}',
        ],
        {},
    ),
}


def test_untidy_records_give_the_same_rows(inbox):
    for name, case in UNTIDY.items():
        consume_case(inbox, f"t_{name}", *case)
    inbox.flush()
    rows = {name: inbox.rows(f"SELECT * FROM t_{name} ORDER BY id") for name in UNTIDY}
    assert rows == dict.fromkeys(UNTIDY, CLEAN)


REFUSED = [
    (
        "delimited",
        ["d001;Sales;3"],
        {},
        'line has 1 field, but 3 are expected. Check the option "separator"',
    ),
    ("delimited", ["d001,Sales, East,3"], {}, "line has 4 fields"),
    ("delimited", ['d001,"Sales,3'], {}, "field 2 has no closing quote"),
    ("delimited", ['d001,"Sales"s,3'], {}, "field 2 goes on after its closing quote"),
    ("delimited", ["d001,Sales,1.234,5"], {}, "line has 4 fields"),
    ("delimited", ["d001,Sales,three"], {}, 'field "staff": invalid input syntax for type integer'),
    (
        "delimited",
        ["Our report", "id,name,staff"],
        {"header": True},
        'header line lacks key column "id"',
    ),
    ("delimited", ["Our report,,\nid,name,staff\nd001,Sales,3"], {}, "may be a title"),
    ("delimited", ["d001,Sales,3.5"], {}, 'field "staff": invalid input syntax for type integer'),
    ("delimited", ["d001,Café,3".encode("cp1252")], {}, "not in UTF-8, at byte 9"),
    ("delimited", ["d001,Sales,3".encode("utf-16")], {}, "UTF-16"),
    ("json", ['{"id": "d001",}'], {}, "not valid JSON at byte 15"),
    ("json", ['{"id": "a"}\n{"id": "b"}'], {}, "one object a record"),
    ("json", ['[{"id": "a"}]'], {}, "not a JSON object"),
    ("json", ['{"name": "a"}'], {}, 'lacks key column "id"'),
    ("json", ['{"id": "a", "ID": "b"}'], {}, 'field "ID" twice'),
    ("json", ['{"id": "\\u0000"}'], {}, "\\u0000"),
    ("json", ['{"id": "a", "%s": 1}' % ("x" * 64)], {}, "too long for a column"),
    ("json", ["[" * 1_000_000], {}, "nested more than 1000 levels"),
    ("json", ["[" + "0," * 4_000_000 + "0]"], {}, "more than 4000000 values"),
    ("json", ['{"op": "x", "after": {"id": "a"}}'], {}, 'unknown "op"'),
    ("avro", [b"\0\0\0\0\7abc"], {}, "Avro schema 7 is not known"),
    ("avro", ["{}"], {}, "does not start as Avro does"),
    (None, ["d001,Sales,3"], {}, "format => 'delimited'"),
]


def test_what_cannot_be_read_names_its_cause(inbox):
    for number, (*case, _) in enumerate(REFUSED):
        consume_case(inbox, f"t{number}", *case)
    for number, (*_, cause) in enumerate(REFUSED):
        message = failure(inbox, f"t{number}")
        assert cause in message and "partition 0, offset 0" in message
        assert inbox.rows(f"SELECT * FROM t{number}") == []


@pytest.mark.parametrize("day", ["04/02/2024", "\t4.2.24", "04 02 2024", "Sun 04/02/2024"])
def test_a_day_and_month_are_not_guessed(inbox, day):
    inbox.sql("CREATE TABLE live (day date PRIMARY KEY)")
    send(inbox, "days", "2024-02-01", "2024/02/02", "3 Feb 2024", day)
    inbox.sql("SELECT cdc.consume('in:days', 'live', format => 'delimited')")
    assert "ambiguous" in failure(inbox)
    assert inbox.column("SELECT day::text FROM live") == [f"2024-02-0{day}" for day in (1, 2, 3)]


def test_a_header_is_remembered_and_may_bring_columns(inbox):
    inbox.sql("CREATE TABLE live (id int PRIMARY KEY)")
    send(inbox, "t", "note,secret,id", "a,x,1")
    inbox.sql(
        """SELECT cdc.consume('in:t', 'live', format => 'delimited', cols_to_drop => '{secret}',
                              options => '{"header": true}')"""
    )
    inbox.flush()
    inbox.sql("SELECT cdc.consumer_pause('live'), cdc.consumer_resume('live')")
    send(inbox, "t", "b,y,2")
    inbox.flush()
    assert inbox.rows("SELECT * FROM live ORDER BY id") == [(1, "a"), (2, "b")]


def test_a_header_with_a_new_column_is_detected(inbox):
    consume_case(inbox, "live", "delimited", ["name,id,floor", "Sales,d001,2", "name,d2,staff"], {})
    inbox.flush()
    assert inbox.rows("SELECT id, name, floor FROM live ORDER BY id") == [
        ("d001", "Sales", "2"),
        ("d2", "name", "staff"),
    ]


@pytest.mark.parametrize("sent_first", [False, True])
def test_types_are_inferred_so_that_later_values_fit(inbox, sent_first):
    first = '{"ID": 1, "ok": true, "tags": ["a"], "note": null}'
    inbox.sql("SELECT cdc.topic_create('in:t')")
    send(inbox, "t", *[first] * sent_first)
    inbox.flush()
    inbox.sql("SELECT cdc.consume('in:t', 'live', key_columns => '{id}')")
    assert len(columns_of(inbox, "live")) == 4 * sent_first
    send(inbox, "t", first, '{"id": 1.5e30, "tags": "b", "note": {"x": 1}, "new": "n"}')
    inbox.flush()
    assert columns_of(inbox, "live") == [
        "id numeric",
        "ok boolean",
        "tags jsonb",
        "note text",
        "new text",
    ]
    assert inbox.rows("SELECT * FROM live ORDER BY id") == [
        (1, True, ["a"], None, None),
        (15 * 10**29, None, "b", '{"x": 1}', "n"),
    ]


def test_keys_supply_columns_and_tombstones_delete(inbox):
    inbox.sql("SELECT cdc.topic_create('in:t', 3); CREATE TABLE live (id int PRIMARY KEY, v int)")
    for key in ["1", "2", '{"ID": 3}']:
        send(inbox, "t", '{"v": 1}', '{"v": 2}', key=key)
    send(inbox, "t", None, key="2")
    inbox.sql("SELECT cdc.consume('in:t', 'live')")
    inbox.flush()
    assert inbox.rows("SELECT * FROM live ORDER BY id") == [(1, 2), (3, 2)]


def test_unkeyed_records_on_several_partitions_are_refused(inbox):
    call = "SELECT cdc.consume('in:t', %s, key_columns => '{id}')"
    inbox.sql("SELECT cdc.topic_create('in:t', 2)")
    inbox.sql(call, "live")
    send(inbox, "t", '{"id": 1}')
    assert "no order across 2 partitions" in failure(inbox)
    with inbox.raises("55000", "no order across 2 partitions"):
        inbox.sql(call, "late")


def test_text_is_converted_to_the_encoding_of_the_database(server):
    with server.create_database(options="ENCODING 'LATIN1' LOCALE 'C'") as db:
        db.sql("SELECT cdc.stream_create('in', is_changelog => false)")
        db.sql("""SELECT cdc.produce('in:t', '{"clé": "é\\u00e8"}')""")
        db.sql("SELECT cdc.consume('in:t', 'live', key_columns => '{clé}')")
        db.flush()
        assert db.read("in:t")[0].value == '{"clé": "é\\u00e8"}'.encode()
        assert db.column("SELECT clé FROM live") == ["éè"]
