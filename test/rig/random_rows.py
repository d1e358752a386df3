"""Random rows of every type, for table `t`."""

import json
import struct

ALPHABET = "abcdefgh ,\"\\/'{}\n\r\t\b\x01\x1f\x7f\u00e9\u20ac\u2028\U0001f600"

TYPES = """
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE TYPE hue AS ENUM ('red', 'a "b"', 'é');
    CREATE TYPE duo AS (a int, b text, c timestamptz);
    CREATE DOMAIN cash AS numeric(9, 2);
    CREATE DOMAIN pair AS int[];
"""


def one_of(*values):
    return lambda r: r.choice(values)


def often(generate, *edges):
    return lambda r: r.choice(edges) if r.random() < 0.2 else generate(r)


def integer(bits):
    def generate(r):
        size = r.randrange(bits)
        return r.randrange(-(2**size), 2**size)

    return often(generate, 0, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def floating(code):
    def generate(r):
        if r.random() < 0.5:
            return f"{r.randrange(-999, 999)}e{r.randrange(-8, 9)}"
        return repr(struct.unpack(code, r.randbytes(struct.calcsize(code)))[0])

    return often(generate, "NaN", "Infinity", "-Infinity", "-0", "0", "1e7", "0.001")


def digits(r, most):
    return "".join(r.choices("000123456789", k=r.randrange(most + 1)))


def number(whole, fraction):
    return lambda r: f"{r.choice('+-')}0{digits(r, whole)}.{digits(r, fraction)}"


def text(r):
    weights = [r.choice([1, 30])] * 8 + [1] * (len(ALPHABET) - 8)
    return "".join(r.choices(ALPHABET, weights, k=r.choice([0, 1, 7, 8, 9, 16, 40])))


def document(r, depth=0):
    kind = r.randrange(6 if depth < 3 else 4)
    size = r.choice([0, 1, 3, 40 if depth == 0 else 2])
    if kind == 4:
        return "[" + ",\n".join(document(r, depth + 1) for _ in range(size)) + "]"
    if kind == 5:
        members = (f"{json.dumps(text(r))}: {document(r, depth + 1)}" for _ in range(size))
        return "{" + ",".join(members) + "}"
    numeric = f"{r.randrange(-999, 999)}.{digits(r, 5)}0e{r.randrange(-90, 90)}"
    return [json.dumps(text(r)), numeric, r.choice(["true", "false"]), "null"][kind]


def clock(r):
    return f"{r.randrange(24)}:{r.randrange(60)}:{r.randrange(60)}.{digits(r, 5)}0"


def moment(with_clock):
    def generate(r):
        year, era = r.choice([(r.randrange(1, 4700), " BC"), (r.randrange(1, 290000), "")])
        if r.random() < 0.5:
            year, era = r.randrange(1960, 2040), ""
        day = f"{year:04}-{r.randrange(1, 13)}-{r.randrange(1, 29)}"
        return f"{day} {clock(r) if with_clock else ''}{era}"

    return generate


def interval(r):
    return f"{r.randrange(-999, 999)} mons {r.randrange(-99, 99)} days {r.choice('+-')}{clock(r)}"


def quoted(value):
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"')
    return "NULL" if value is None else f'"{escaped}"'


def array(generate):
    def elements(r):
        return (None if r.random() < 0.2 else generate(r) for _ in range(r.randrange(4)))

    return lambda r: "{" + ",".join(map(quoted, elements(r))) + "}"


def hstore(r):
    return ",".join(f"{quoted(text(r))}=>{quoted(r.choice([None, text(r)]))}" for _ in range(3))


SAME = "$"
TEXT = "format('%s', $)"
MICROS = "(extract(epoch FROM date_trunc('second', $)) * 1e6 + extract(us FROM $) % 1000000)::int8"
ISO_YEAR = """CASE WHEN $ < '0001-01-01 BC' THEN to_char(extract(year FROM $) + 1, 'FM0000')
                   WHEN $ < '0001-01-01' THEN '0000'
                   WHEN $ >= '10000-01-01' THEN to_char($, '+YYYY') ELSE to_char($, 'YYYY') END"""
DURATION = """((extract(year FROM $) * 12 + extract(month FROM $)) * 2629800e6
               + extract(epoch FROM $ - date_trunc('month', $)) * 1e6)::int8"""


def each(expression):
    return f"ARRAY(SELECT {expression.replace('$', 'e')} FROM unnest($) e)"


# A type, its random input, and the SQL for its value in Debezium's default modes.
COLUMNS = [
    ("bool", one_of("t", "f"), SAME),
    ("int2", integer(16), SAME),
    ("int4", integer(32), SAME),
    ("int8", integer(64), SAME),
    ("oid", one_of(0, 7, 2**32 - 1), "$::int8"),
    ("float4", floating("f"), "$::float8"),
    ("float8", floating("d"), SAME),
    ("numeric", often(number(30, 30), "1e300", "-1e-300", "128", "-128", "-129"), "trim_scale($)"),
    ("numeric(40, 7)", number(32, 9), SAME),
    ("numeric(5, -3)", number(7, 0), SAME),
    ("numeric(3, 6)", one_of("0.000123", "-0.00001", "0"), SAME),
    ("money", often(number(12, 2), "-92233720368547758.08"), "$::numeric"),
    ("cash", number(6, 2), SAME),
    ("text", often(text, "\\.", "x" * 5000), SAME),
    ("varchar(50)", text, SAME),
    ("char(45)", text, SAME),
    ("name", one_of("", "pg_class"), TEXT),
    ('"char"', one_of("a", '"'), TEXT),
    ("citext", text, TEXT),
    ("bytea", lambda r: "\\x" + r.randbytes(r.randrange(9)).hex(), SAME),
    ("uuid", lambda r: r.randbytes(16).hex(), TEXT),
    ("json", document, TEXT),
    ("jsonb", document, TEXT),
    ("jsonpath", one_of("$.a[*] ? (@ > 1)"), TEXT),
    ("date", moment(False), "$ - '1970-01-01'"),
    ("time", often(clock, "24:00"), "(extract(epoch FROM $) * 1e6)::int8"),
    ("time(3)", clock, "(extract(epoch FROM $) * 1e3)::int"),
    (
        "timetz",
        lambda r: clock(r) + r.choice(["+00", "-08", "+05:30", "+15:59:59"]),
        "($ AT TIME ZONE 'UTC')::time || 'Z'",
    ),
    ("timestamp", moment(True), MICROS),
    ("timestamp(2)", moment(True), f"{MICROS} / 1000"),
    ("timestamptz", moment(True), f"""{ISO_YEAR} || to_char($, '-MM-DD"T"HH24:MI:SS.US"Z"')"""),
    ("timestamptz(0)", moment(True), f"""{ISO_YEAR} || to_char($, '-MM-DD"T"HH24:MI:SS"Z"')"""),
    ("interval", often(interval, "0"), DURATION),
    ("bit(1)", one_of("0", "1"), "$ = B'1'"),
    (
        "bit(13)",
        lambda r: f"{r.getrandbits(r.randrange(14)):013b}",
        r"rtrim(substr(int4send($::int), 4) || substr(int4send($::int), 3, 1), '\x00')",
    ),
    (
        "point",
        one_of("(1,2)", "(-0.5,1e300)"),
        "jsonb_build_object('x', $[0], 'y', $[1], 'srid', NULL)",
    ),
    ("hstore", often(hstore, ""), "hstore_to_jsonb($)"),
    ("hue", one_of("red", 'a "b"', "é"), TEXT),
    ("duo", one_of('(1,"x,y","2024-01-02 03:04+05")', "(,,)"), TEXT),
    ("ltree", one_of("a.b", ""), TEXT),
    ("inet", one_of("10.0.0.1", "::1/64"), TEXT),
    ("cidr", one_of("10.0.0.0/8"), TEXT),
    ("macaddr", one_of("08:00:2b:01:02:03"), TEXT),
    ("macaddr8", one_of("08:00:2b:01:02:03:04:05"), TEXT),
    ("int4range", one_of("empty", "[1,)"), TEXT),
    ("tstzrange", one_of("[2024-01-02 03:04+05,infinity)"), TEXT),
    ("nummultirange", one_of("{}", "{[1.50,2),(3,)}"), TEXT),
    ("box", one_of("(1,2),(0.1,4)"), TEXT),
    ("circle", one_of("<(1,2),3>"), TEXT),
    ("line", one_of("{1,2,3}"), TEXT),
    ("lseg", one_of("(1,2),(3,4)"), TEXT),
    ("path", one_of("[(1,2),(3,4)]"), TEXT),
    ("polygon", one_of("((1,2),(3,4),(5,0))"), TEXT),
    ("pg_lsn", one_of("1/AB"), TEXT),
    ("pg_snapshot", one_of("10:20:14"), TEXT),
    ("tid", one_of("(1,2)"), TEXT),
    ("xid8", one_of("18446744073709551615"), TEXT),
    ("regclass", one_of("pg_class", "information_schema.tables"), TEXT),
    ("tsvector", one_of("a:1 'b c'"), TEXT),
    ("tsquery", one_of("a & !b"), TEXT),
    ("int2vector", one_of("1 2"), TEXT),
    ("int8[]", array(integer(64)), SAME),
    ("text[]", array(text), SAME),
    ("float8[]", array(floating("d")), SAME),
    ("numeric[]", array(number(9, 9)), each("trim_scale($)")),
    ("numeric(9, 2)[]", array(number(6, 2)), SAME),
    ("cash[]", array(number(6, 2)), "$::numeric[]"),
    ("timestamp[]", array(moment(True)), each(MICROS)),
    ("interval[]", array(interval), each(DURATION)),
    ("uuid[]", array(lambda r: r.randbytes(16).hex()), "$::text[]"),
    ("jsonb[]", array(lambda r: document(r, 2)), "$::text[]"),
    ("hue[]", array(one_of("red", "é")), "$::text[]"),
    ("duo[]", array(one_of("(1,x,)")), "$::text[]"),
    ("pair", array(integer(32)), "$::int[]"),
]
NAMES = [f"c{number}" for number in range(len(COLUMNS))]


def insert(db, r, ids):
    def value(generate):
        return None if r.random() < 0.1 else str(generate(r))

    rows = [[number, *(value(generate) for _, generate, _ in COLUMNS)] for number in ids]
    with db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
