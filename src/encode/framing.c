/*
 * framing.c
 *		What stands around a key or value to name its schema.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "port/pg_crc32c.h"

#include "encode/framing.h"

/* Positive, and the same on every machine. */
static int32
local_schema_id(Fragment text)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, text.data, text.len);
	FIN_CRC32C(crc);
	return (int32) (crc % PG_INT32_MAX) + 1;
}

Fragment
framing_schema_text(const ChangelogOptions *options, bool is_key, const ConnectSchema *schema)
{
	Output block;

	if (is_key ? options->key_is_plain : options->value_is_plain)
		return (Fragment){0};
	if (options->format == RECORD_FORMAT_AVRO)
		return avro_schema_text(schema);
	block = output_create(SYNTAX_CONNECT_JSON);
	if (is_key ? options->key_schema_block : options->schema_block)
		put_schema_block(block, schema);
	return output_finish(block);
}

Framing
framing_of_text(const ChangelogOptions *options, Fragment schema)
{
	Framing framing = {0};
	Output prefix = output_create(SYNTAX_CONNECT_JSON);

	if (schema.len == 0)
		return framing;
	if (options->format == RECORD_FORMAT_AVRO)
	{
		uint32 big_endian;

		framing.avro_schema = schema;
		framing.avro_id = local_schema_id(framing.avro_schema);
		big_endian = pg_hton32(framing.avro_id);
		put_char(prefix, 0);
		put_raw(prefix, (char *) &big_endian, sizeof(big_endian));
	}
	else
	{
		put_literal(prefix, "{\"schema\":");
		put_fragment(prefix, schema);
		put_literal(prefix, ",\"payload\":");
		framing.suffix = (Fragment){"}", 1};
	}
	framing.prefix = output_finish(prefix);
	return framing;
}

Framing
framing_create(const ChangelogOptions *options, bool is_key, const ConnectSchema *schema)
{
	return framing_of_text(options, framing_schema_text(options, is_key, schema));
}

void
framing_append_schema(const Framing *framing, bool is_key, Batch *out)
{
	Record *record;

	if (framing->avro_id == 0)
		return;
	record = record_append(out, RECORD_SCHEMA, NULL, 0, framing->avro_schema.data,
						   framing->avro_schema.len);
	record->offset = framing->avro_id;
	record->flags = is_key ? RECORD_KEY_SCHEMA : 0;
}
