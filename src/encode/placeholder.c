/*
 * placeholder.c
 *		What a record has in place of an unchanged TOAST value that is not known.
 *
 * Debezium's placeholder fits a field's schema, but not always the column's type:
 * a sink that stores it in a jsonb column stops with an error. So where it does
 * not, the placeholder is a value of the type. No input function is called for
 * it, since that would run the constraints of domains.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "encode/debezium_defaults.h"
#include "encode/placeholder.h"

static const char *
quoted_in_json(const char *text)
{
	Output json = output_create(SYNTAX_JSON);

	put_cstring(json, text);
	return output_finish(json).data;
}

/* The text form of a composite value whose fields are all null. */
static const char *
null_fields_text(Oid type)
{
	TupleDesc desc = lookup_rowtype_tupdesc(type, -1);
	StringInfoData text;
	int fields = 0;

	initStringInfo(&text);
	appendStringInfoChar(&text, '(');
	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped && fields++ > 0)
			appendStringInfoChar(&text, ',');
	appendStringInfoChar(&text, ')');
	ReleaseTupleDesc(desc);
	return text.data;
}

static const char *
zero_bits_text(int32 length)
{
	char *text = palloc0(length + 1);

	memset(text, '0', length);
	return text;
}

/* A valid string for a column that is sent as one, or NULL if the placeholder is valid. */
static const char *
valid_string(const Codec *codec, const ChangelogOptions *options, const char *placeholder)
{
	const char *quoted = quoted_in_json(placeholder);

	switch (codec->type)
	{
		case JSONOID:
		case JSONBOID:
			/* Format json nests the value, so there the string is JSON already. */
			return options->format == RECORD_FORMAT_JSON ? NULL : quoted;
		case NUMERICOID:
			return "0";
		case BITOID:
			return zero_bits_text(Max(codec->typmod, 1));
		case VARBITOID:
			return "";
		case PATHOID:
		case POLYGONOID:
			return "((0,0))";
		default:
			break;
	}
	if (strcmp(get_func_name(codec->output.fn_oid), "hstore_out") == 0)
		return options->has_schemas ? psprintf("{%s:%s}", quoted, quoted) :
									  psprintf("%s=>%s", quoted, quoted);
	if (type_is_array(codec->type) || type_is_multirange(codec->type))
		return "{}";
	if (type_is_range(codec->type))
		return "empty";
	return type_is_rowtype(codec->type) ? null_fields_text(codec->type) : NULL;
}

/* Whether the elements can be those of Debezium's placeholder for an array. */
static bool
takes_placeholder_elements(const Codec *element)
{
	switch (element->type)
	{
		case TEXTOID:
		case BYTEAOID:
		case UUIDOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case BOOLOID:
			return true;
		default:
			return element->type == VARCHAROID && element->typmod < 0;
	}
}

/* Returns false if Debezium's placeholder is valid for the column. */
static bool
put_valid_placeholder(Output output, Codec *codec, const ChangelogOptions *options,
					  const char *placeholder)
{
	const char *text;

	if (codec->type == BYTEAOID)
		codec->write(codec, CStringGetTextDatum(placeholder), output);
	else if (codec->inner && !(options->has_schemas && takes_placeholder_elements(codec->inner)))
		put_zero(output, codec->schema);
	else if (codec->schema->type != CONNECT_STRING)
	{
		if (codec->type != NUMERICOID)
			return false;
		put_zero(output, codec->schema);
	}
	else if ((text = valid_string(codec, options, placeholder)) != NULL)
		put_cstring(output, text);
	else
		return false;
	return true;
}

Fragment
column_placeholder(Codec *codec, bool is_masked, const ChangelogOptions *options, Syntax syntax)
{
	const char *placeholder = utf8_copy(options->placeholder);
	Output output = output_create(syntax);

	if (options->reads_unchanged && !is_masked &&
		put_valid_placeholder(output, codec, options, placeholder))
		return output_finish(output);

	if (options->has_schemas)
		put_placeholder(output, codec->schema, placeholder);
	else
		put_cstring(output, placeholder);
	return output_finish(output);
}
