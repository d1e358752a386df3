"""The types that Debezium and cdc both know, with values of each."""

SETUP = """
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree;
    CREATE TYPE hue AS ENUM ('red', 'green');
    ALTER TYPE hue ADD VALUE 'blue' BEFORE 'red';
    CREATE DOMAIN cash AS numeric(9, 2);
    CREATE DOMAIN amount AS int NOT NULL; CREATE DOMAIN word AS text; CREATE DOMAIN ref AS uuid"""


# A type and two values.  The first is also the column's default, in a table that has them.
SCALARS = [
    ("bool", "t", "f"),
    ("int2", "-32768", "7"),
    ("int4", "-1", "2147483647"),
    ("int8", "9007199254740993", "-9223372036854775808"),
    ("oid", "4294967295", "0"),
    ("float4", "1.5", "1e10"),
    ("float8", "0.0001", "-Infinity"),
    ("numeric(12, 2)", "-1.28", "1234567890.12"),
    ("numeric(30)", "128", "-123456789012345678901234567890"),
    ("numeric", "1.50", "-98765432109876543210.000000001"),
    ("money", "12.34", "-1234.5"),
    ("cash", "1.5", "0"),
    ("amount", "1", "2"),
    ("word", "a", "b"),
    ("text", "plain", 'a "b" \\ / \n\x1f\x7f é € 😀'),
    ("varchar(9)", "x", ""),
    ("char(3)", "abc", "a"),
    ("citext", "MiXed", "é"),
    ("bytea", "\\xfbff00", "\\x"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000001"),
    ("json", '{"b":  1}', "[]"),
    ("jsonb", '{"b": [1.50, "\\u001f"], "a": null}', "null"),
    ("xml", "<a/>", "b"),
    ("date", "2024-01-02", "1582-10-15"),
    ("time", "03:04:05.12", "23:59:59.999999"),
    ("time(3)", "03:04:05.123", "00:00"),
    ("timetz", "03:04:05.12+05:30", "23:00-08"),
    ("timestamp", "2024-01-02 03:04:05.123456", "1969-12-31 23:59:59.9995"),
    ("timestamp(3)", "2024-01-02 03:04:05.1", "1900-01-01"),
    ("timestamptz", "2024-01-02 03:04:05+02", "1969-12-31 23:59:59.9995+00"),
    ("timestamptz(2)", "2024-01-02 03:04:05.1+00", "infinity"),
    ("interval", "1 year 2 mons 3 days 04:05:06.78", "-1 day -0.5 s"),
    ("bit(1)", "1", "0"),
    ("bit(10)", "1000000011", "0000000000"),
    ("varbit", "101", "100000000"),
    ("point", "(1,2)", "(-0.5,1e10)"),
    ("hue", "red", "blue"),
    ("hstore", "a=>1", '"b \\"c"=>NULL'),
    ("ltree", "a.b", "c"),
    ("tsvector", "a:1 b:2", "c"),
    ("inet", "10.0.0.1", "::1/64"),
    ("cidr", "10.0.0.0/8", "::/0"),
    ("macaddr", "08:00:2b:01:02:03", "00:00:00:00:00:00"),
    ("int4range", "[1,5)", "empty"),
    ("daterange", "[2024-01-01,)", "empty"),
    ("tstzrange", "[2024-01-01 00:00+02,)", "empty"),
]


ARRAYS = [
    ("int4[]", "{1,NULL}", "{}"),
    ("int8[]", "{-1}", "{}"),
    ("bool[]", "{t,f}", "{}"),
    ("float8[]", "{1.5}", "{}"),
    ("text[]", '{"a b",NULL}', '{""}'),
    ("numeric(5, 1)[]", "{1.5}", "{}"),
    ("numeric[]", "{1.5,20}", "{}"),
    ("uuid[]", "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}", "{}"),
    ("jsonb[]", '{"[1, 2]"}', "{}"),
    ("date[]", "{2024-01-02}", "{}"),
    ("timestamp[]", '{"2024-01-02 03:04:05.123456"}', "{}"),
    ("timestamptz[]", '{"2024-01-02 03:04:05.123456+00"}', "{}"),
]


EDGES = [
    ("date", "infinity", "-infinity"),
    ("date", "0100-02-01 BC", "20345-06-07"),
    ("time", "24:00", "00:00"),
    ("timestamp", "infinity", "-infinity"),
    ("timestamp(3)", "infinity", "-infinity"),
    ("timestamp", "0100-02-01 01:00 BC", "20345-06-07"),
    ("timestamptz", "0100-02-01 01:00+00 BC", "20345-06-07 00:00+00"),
    ("timestamptz(0)", "-infinity", "0001-01-01 00:00+00"),
    ("float8", "NaN", "123456789.125"),
    ("float4", "0.001", "9999999"),
]
