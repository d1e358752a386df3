/*
 * codec.c
 *		Choosing a codec, and those for text, bytes, uuid and JSON.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/uuid.h"

#include "encode/codec.h"
#include "encode/encoder.h"
#include "encode/json_text.h"

#define UUID_TEXT_LEN 36

static bool
is_stored_as_text(Oid type)
{
	return type == TEXTOID || type == VARCHAROID || type == BPCHAROID || type == JSONOID;
}

const char *
codec_text(Codec *codec, Datum value, int *len)
{
	const char *text;

	if (is_stored_as_text(codec->type))
	{
		struct varlena *stored = unpacked(value);

		text = VARDATA_ANY(stored);
		*len = (int) VARSIZE_ANY_EXHDR(stored);
	}
	else
	{
		text = OutputFunctionCall(&codec->output, value);
		*len = (int) strlen(text);
	}
	return convert_to_utf8(text, len);
}

void
codec_refuse(const Codec *codec, const char *what, const char *option, const char *mode)
{
	ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
			errmsg("column \"%s\" holds %s, which its schema cannot carry", codec->column, what),
			errhint("Set option \"%s\" to \"%s\" with cdc.changelog_edit(), then call "
					"cdc.changelog_resync().",
					option, mode));
}

static void
write_text(Codec *codec, Datum value, Output output)
{
	int len;
	const char *text = codec_text(codec, value, &len);

	put_string(output, text, len);
}

static void
write_bool(Codec *codec, Datum value, Output output)
{
	put_bool(output, DatumGetBool(value));
}

static void
write_uuid(Codec *codec, Datum value, Output output)
{
	const uint8 *bytes = DatumGetUUIDP(value)->data;
	char text[UUID_TEXT_LEN];
	char *to = text;

	for (int i = 0; i < UUID_LEN; i++)
	{
		if (i == 4 || i == 6 || i == 8 || i == 10)
			*to++ = '-';
		*to++ = "0123456789abcdef"[bytes[i] >> 4];
		*to++ = "0123456789abcdef"[bytes[i] & 0x0F];
	}
	put_word(output, text, UUID_TEXT_LEN);
}

static void
write_bytes(Codec *codec, Datum value, Output output)
{
	struct varlena *stored = unpacked(value);

	put_bytes(output, VARDATA_ANY(stored), (int) VARSIZE_ANY_EXHDR(stored));
}

static void
write_base64(Codec *codec, Datum value, Output output)
{
	struct varlena *stored = unpacked(value);

	put_base64(output, VARDATA_ANY(stored), (int) VARSIZE_ANY_EXHDR(stored), false);
}

static void
write_base64_url_safe(Codec *codec, Datum value, Output output)
{
	struct varlena *stored = unpacked(value);

	put_base64(output, VARDATA_ANY(stored), (int) VARSIZE_ANY_EXHDR(stored), true);
}

static void
write_hex(Codec *codec, Datum value, Output output)
{
	struct varlena *stored = unpacked(value);
	size_t len = VARSIZE_ANY_EXHDR(stored);
	char *text = palloc(len * 2);

	put_string(output, text, (int) hex_encode(VARDATA_ANY(stored), len, text));
}

/* A line break can only stand between tokens, so a space keeps the record on one line. */
static void
write_nested_json(Codec *codec, Datum value, Output output)
{
	int len;
	const char *text = codec_text(codec, value, &len);
	char *to = buffer_reserve(output.out, len);

	for (int i = 0; i < len; i++)
		to[i] = (char) (text[i] == '\n' || text[i] == '\r' ? ' ' : text[i]);
	output.out->len += len;
}

static void
write_nested_jsonb(Codec *codec, Datum value, Output output)
{
	append_jsonb_text(output.out, unpacked(value), false);
}

static void
write_jsonb_string(Codec *codec, Datum value, Output output)
{
	resetStringInfo(codec->scratch);
	append_jsonb_text(codec->scratch, unpacked(value), true);
	put_string(output, codec->scratch->data, codec->scratch->len);
}

void
codec_set(Codec *codec, CodecWrite write, const char *form, ConnectSchema *schema)
{
	codec->write = write;
	codec->form = form;
	codec->schema = schema;
}

void
codec_use_text(Codec *codec, const char *schema_name)
{
	bool is_plain = codec->type == TEXTOID || codec->type == VARCHAROID;

	codec_set(codec, write_text, is_plain ? "text" : get_func_name(codec->output.fn_oid),
			  schema_named(CONNECT_STRING, schema_name, schema_name ? 1 : 0));

	/* The declared length decides the padding. */
	if (codec->type == BPCHAROID)
		codec->scale = codec->typmod;
}

static void
use_bytea(Codec *codec, BinaryMode mode)
{
	if (mode == BINARY_BYTES)
		codec_set(codec, write_bytes, "base64", schema_plain(CONNECT_BYTES));
	else if (mode == BINARY_BASE64)
		codec_set(codec, write_base64, "base64", schema_plain(CONNECT_STRING));
	else if (mode == BINARY_BASE64_URL_SAFE)
		codec_set(codec, write_base64_url_safe, "base64-url-safe", schema_plain(CONNECT_STRING));
	else
		codec_set(codec, write_hex, "hex", schema_plain(CONNECT_STRING));
}

static void
use_json(Codec *codec, bool nested)
{
	codec_use_text(codec, DEBEZIUM_DATA("Json"));
	if (codec->type == JSONBOID)
		codec->write = nested ? write_nested_jsonb : write_jsonb_string;
	else if (nested)
		codec->write = write_nested_json;
}

static bool
codec_for_simple_type(Codec *codec, const ChangelogOptions *options)
{
	switch (codec->type)
	{
		case BOOLOID:
			codec_set(codec, write_bool, "boolean", schema_plain(CONNECT_BOOLEAN));
			return true;
		case UUIDOID:
			codec_use_text(codec, DEBEZIUM_DATA("Uuid"));
			codec->write = write_uuid;
			return true;
		case BYTEAOID:
			use_bytea(codec, options->binary_mode);
			return true;
		case JSONOID:
		case JSONBOID:
			use_json(codec, !options->has_schemas);
			return true;
		default:
			return false;
	}
}

Codec *
codec_begin(const char *column, Oid type, int32 typmod, StringInfo scratch)
{
	Codec *codec = palloc0(sizeof(Codec));
	Oid output;
	bool is_varlena;

	codec->column = column;
	codec->typmod = typmod;
	codec->type = getBaseTypeAndTypmod(type, &codec->typmod);
	codec->scale = -1;
	codec->scratch = scratch;
	getTypeOutputInfo(codec->type, &output, &is_varlena);
	fmgr_info(output, &codec->output);
	return codec;
}

Codec *
codec_create(const char *column, Oid type, int32 typmod, const ChangelogOptions *options,
			 StringInfo scratch)
{
	Codec *codec = codec_begin(column, type, typmod, scratch);
	bool is_integer = codec->type == INT2OID || codec->type == INT4OID || codec->type == INT8OID;
	bool found;

	/* CSV has the text forms, as COPY does. */
	if (options->format == RECORD_FORMAT_DELIMITED)
		found = is_integer && codec_for_number(codec, options);
	else
		found = codec_for_simple_type(codec, options) || codec_for_number(codec, options) ||
				codec_for_time(codec, options) || codec_for_array(codec, options) ||
				(options->has_schemas &&
				 (codec_for_debezium_type(codec) ||
				  (!options->extension_types_as_text && codec_for_extension_type(codec))));
	if (!found)
		codec_use_text(codec, NULL);
	return codec;
}
