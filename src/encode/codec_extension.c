/*
 * codec_extension.c
 *		The types of PostGIS and pgvector, as Debezium writes them.
 *
 * They are read from their text forms, so that nothing here depends on their storage.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "encode/codec.h"

/* In the type word of extended well-known binary. */
#define EWKB_HAS_SRID 0x20000000

static uint32
ewkb_word(const uint8 *wkb, int at)
{
	uint32 word;

	memcpy(&word, wkb + at, sizeof(word));
	word = pg_ntoh32(word);
	return wkb[0] == 0 ? word : pg_bswap32(word);
}

static void
write_geometry(Codec *codec, Datum value, Output output)
{
	int len;
	const char *hex = codec_text(codec, value, &len);
	uint8 *wkb = palloc(len / 2 + 1);

	len = (int) hex_decode(hex, len, (char *) wkb);
	put_punctuation(output, "{\"wkb\":");
	put_bytes(output, (char *) wkb, len);
	put_punctuation(output, ",\"srid\":");
	if (len >= 9 && (ewkb_word(wkb, 1) & EWKB_HAS_SRID))
	{
		put_present(output, false);
		put_int(output, (int32) ewkb_word(wkb, 5));
	}
	else
		put_null(output, false);
	put_punctuation(output, "}");
}

static void
use_geometry(Codec *codec, const char *name)
{
	ConnectSchema *schema =
		schema_named(CONNECT_STRUCT, psprintf(DEBEZIUM_DATA("geometry.%s"), name), 1);

	schema->doc = name;
	schema_add_plain(schema, "wkb", CONNECT_BYTES, false);
	schema_add_plain(schema, "srid", CONNECT_INT32, true);
	codec_set(codec, write_geometry, "geometry", schema);
}

/* The elements between the first and the last character of "[1,2]" or "{1:2}". */
static List *
vector_elements(Codec *codec, Datum value, const char **rest)
{
	char *text = OutputFunctionCall(&codec->output, value);
	size_t len = strcspn(text, "]}");

	*rest = text + len;
	return len > 0 ? split_trimmed(pnstrdup(text + 1, len - 1), ',') : NIL;
}

static void
write_vector(Codec *codec, Datum value, Output output)
{
	const char *rest;
	List *elements = vector_elements(codec, value, &rest);
	ListCell *cell;

	put_array_begin(output, list_length(elements));
	foreach (cell, elements)
	{
		if (foreach_current_index(cell) > 0)
			put_punctuation(output, ",");
		if (codec->schema->items->type == CONNECT_FLOAT)
			put_float(output, strtof(lfirst(cell), NULL));
		else
			put_double(output, strtod(lfirst(cell), NULL));
	}
	put_array_end(output);
}

static void
use_vector(Codec *codec, ConnectType element, const char *name)
{
	ConnectSchema *schema = schema_named(CONNECT_ARRAY, name, 1);

	schema->items = schema_plain(element);
	codec_set(codec, write_vector, name, schema);
}

/* From "{1:0.5,3:2}/5". */
static void
write_sparse_vector(Codec *codec, Datum value, Output output)
{
	const char *rest;
	List *elements = vector_elements(codec, value, &rest);
	long dimensions = strtol(rest + strspn(rest, "}/"), NULL, 10);
	ListCell *cell;

	if (dimensions > PG_INT16_MAX)
		codec_refuse(codec, "a vector of more than 32767 dimensions",
					 "extension.types.handling.mode", "string");
	put_punctuation(output, "{\"dimensions\":");
	put_int(output, dimensions);
	put_punctuation(output, ",\"vector\":");
	put_array_begin(output, list_length(elements));
	foreach (cell, elements)
	{
		char *colon;

		if (foreach_current_index(cell) > 0)
			put_punctuation(output, ",");
		put_punctuation(output, "[");
		put_int(output, strtol(lfirst(cell), &colon, 10));
		put_punctuation(output, ",");
		put_double(output, strtod(colon + (*colon == ':'), NULL));
		put_punctuation(output, "]");
	}
	put_array_end(output);
	put_punctuation(output, "}");
}

static void
use_sparse_vector(Codec *codec)
{
	ConnectSchema *schema = schema_named(CONNECT_STRUCT, DEBEZIUM_DATA("SparseDoubleVector"), 1);
	ConnectSchema *map = schema_plain(CONNECT_MAP);

	map->items = schema_named(CONNECT_STRUCT, "io.confluent.connect.avro.MapEntry", 0);
	schema_add_plain(map->items, "key", CONNECT_INT16, false);
	schema_add_plain(map->items, "value", CONNECT_DOUBLE, false);
	schema->doc = "Sparse double vector";
	schema_add_plain(schema, "dimensions", CONNECT_INT16, false);
	schema_add_field(schema, "vector", map);
	codec_set(codec, write_sparse_vector, "sparse vector", schema);
}

/* They have no fixed OID, so they are known by their output function. */
bool
codec_for_extension_type(Codec *codec)
{
	const char *output = get_func_name(codec->output.fn_oid);

	if (strcmp(output, "geometry_out") == 0)
		use_geometry(codec, "Geometry");
	else if (strcmp(output, "geography_out") == 0)
		use_geometry(codec, "Geography");
	else if (strcmp(output, "vector_out") == 0)
		use_vector(codec, CONNECT_DOUBLE, DEBEZIUM_DATA("DoubleVector"));
	else if (strcmp(output, "halfvec_out") == 0)
		use_vector(codec, CONNECT_FLOAT, DEBEZIUM_DATA("FloatVector"));
	else if (strcmp(output, "sparsevec_out") == 0)
		use_sparse_vector(codec);
	else
		return false;
	return true;
}
