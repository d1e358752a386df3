/*
 * codec_debezium.c
 *		The types that are plain text in json, but have a schema of their own in Debezium.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_enum.h"
#include "miscadmin.h"
#include "utils/catcache.h"
#include "utils/geo_decls.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varbit.h"

#include "encode/codec.h"

static void
write_single_bit(Codec *codec, Datum value, Output output)
{
	VarBit *bits = DatumGetVarBitP(value);

	put_bool(output, VARBITLEN(bits) > 0 && IS_HIGHBIT_SET(VARBITS(bits)[0]));
}

/* Java's BitSet: the rightmost bit first, and no zero bytes at the end. */
static void
write_bits(Codec *codec, Datum value, Output output)
{
	VarBit *bits = DatumGetVarBitP(value);
	const uint8 *stored = VARBITS(bits);
	int size = (int) VARBITBYTES(bits);
	int padding = (int) VARBITPAD(bits);
	char *bytes = palloc(size);
	int len = 0;

	for (int i = 0; i < size; i++)
	{
		int from = size - 1 - i;
		int window = (from > 0 ? stored[from - 1] << BITS_PER_BYTE : 0) | stored[from];

		bytes[i] = (char) (window >> padding);
		if (bytes[i] != 0)
			len = i + 1;
	}
	put_bytes(output, bytes, len);
}

static void
use_bits(Codec *codec)
{
	int32 length = codec->typmod < 0 ? PG_INT32_MAX : codec->typmod;

	if (length == 1)
		codec_set(codec, write_single_bit, "boolean", schema_plain(CONNECT_BOOLEAN));
	else
	{
		codec_set(codec, write_bits, "bits", schema_named(CONNECT_BYTES, DEBEZIUM_DATA("Bits"), 1));
		schema_add_parameter(codec->schema, "length", psprintf("%d", length));
	}
}

static void
write_point(Codec *codec, Datum value, Output output)
{
	const Point *point = DatumGetPointP(value);

	/* Well-known binary has its doubles in the byte order of Avro's. */
	Output wkb = {codec->scratch, SYNTAX_AVRO};

	resetStringInfo(wkb.out);
	put_literal(wkb, "\1\1\0\0\0");
	put_double(wkb, point->x);
	put_double(wkb, point->y);

	put_punctuation(output, "{\"x\":");
	put_double(output, point->x);
	put_punctuation(output, ",\"y\":");
	put_double(output, point->y);
	put_punctuation(output, ",\"wkb\":");
	put_present(output, false);
	put_bytes(output, wkb.out->data, wkb.out->len);
	put_punctuation(output, ",\"srid\":");
	put_null(output, false);
	put_punctuation(output, "}");
}

static void
use_point(Codec *codec)
{
	ConnectSchema *schema = schema_named(CONNECT_STRUCT, DEBEZIUM_DATA("geometry.Point"), 1);

	schema->doc = "Geometry (POINT)";
	schema_add_plain(schema, "x", CONNECT_DOUBLE, false);
	schema_add_plain(schema, "y", CONNECT_DOUBLE, false);
	schema_add_plain(schema, "wkb", CONNECT_BYTES, true);
	schema_add_plain(schema, "srid", CONNECT_INT32, true);
	codec_set(codec, write_point, "point", schema);
}

/* Puts the quoted string of an hstore's text that starts at "next", and returns its end. */
static const char *
put_hstore_string(Output json, const char *next, const char *end)
{
	char *plain = palloc(end - next);
	int len = 0;

	for (next++; next < end && *next != '"'; next++)
	{
		if (*next == '\\')
			next++;
		plain[len++] = *next;
	}
	put_string(json, plain, len);
	pfree(plain);
	return next;
}

/* From "a"=>"1", "b"=>NULL to the text of a JSON object. */
static void
write_hstore(Codec *codec, Datum value, Output output)
{
	Output json = {codec->scratch, SYNTAX_CONNECT_JSON};
	int len;
	const char *next = codec_text(codec, value, &len);

	resetStringInfo(json.out);
	put_char(json, '{');
	for (const char *end = next + len; next < end; next++)
	{
		CHECK_FOR_INTERRUPTS();
		if (*next == '"')
			next = put_hstore_string(json, next, end);
		else if (*next == '=')
			put_char(json, ':');
		else if (*next == ',')
			put_char(json, ',');
		else if (*next == 'N')
			put_null(json, false);
	}
	put_char(json, '}');
	put_string(output, json.out->data, json.out->len);
}

static int
compare_labels(const ListCell *a, const ListCell *b)
{
	float4 left = ((Form_pg_enum) lfirst(a))->enumsortorder;
	float4 right = ((Form_pg_enum) lfirst(b))->enumsortorder;

	return (left > right) - (left < right);
}

static void
use_enum(Codec *codec)
{
	CatCList *rows = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(codec->type));
	Output allowed = output_create(SYNTAX_JSON);
	List *labels = NIL;
	ListCell *cell;

	for (int i = 0; i < rows->n_members; i++)
		labels = lappend(labels, GETSTRUCT(&rows->members[i]->tuple));
	list_sort(labels, compare_labels);
	foreach (cell, labels)
		appendStringInfo(allowed.out, "%s%s", foreach_current_index(cell) > 0 ? "," : "",
						 NameStr(((Form_pg_enum) lfirst(cell))->enumlabel));
	ReleaseCatCacheList(rows);

	codec_use_text(codec, DEBEZIUM_DATA("Enum"));
	schema_add_parameter(codec->schema, "allowed", utf8_copy(output_finish(allowed).data));
}

/* The types of extensions have no fixed OID, so they are known by their output function. */
static bool
use_extension_type(Codec *codec)
{
	const char *output = get_func_name(codec->output.fn_oid);

	if (strcmp(output, "ltree_out") == 0)
		codec_use_text(codec, DEBEZIUM_DATA("Ltree"));
	else if (strcmp(output, "hstore_out") == 0)
		codec_set(codec, write_hstore, "hstore",
				  schema_named(CONNECT_STRING, DEBEZIUM_DATA("Json"), 1));
	else if (type_is_enum(codec->type))
		use_enum(codec);
	else
		return false;
	return true;
}

bool
codec_for_debezium_type(Codec *codec)
{
	switch (codec->type)
	{
		case BITOID:
		case VARBITOID:
			use_bits(codec);
			return true;
		case POINTOID:
			use_point(codec);
			return true;
		case XMLOID:
			codec_use_text(codec, DEBEZIUM_DATA("Xml"));
			return true;
		case TSVECTOROID:
			codec_use_text(codec, DEBEZIUM_DATA("Tsvector"));
			return true;
		default:
			return use_extension_type(codec);
	}
}
