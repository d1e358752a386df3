/*
 * codec_number.c
 *		Integers, floats, numeric and money.
 */
#include "postgres.h"

#include "utils/cash.h"

#include "encode/codec.h"
#include "encode/decimal.h"
#include "format/money.h"

static void
write_int16(Codec *codec, Datum value, Output output)
{
	put_int(output, DatumGetInt16(value));
}

static void
write_int32(Codec *codec, Datum value, Output output)
{
	put_int(output, DatumGetInt32(value));
}

static void
write_int64(Codec *codec, Datum value, Output output)
{
	put_int(output, DatumGetInt64(value));
}

static void
write_oid(Codec *codec, Datum value, Output output)
{
	put_int(output, DatumGetObjectId(value));
}

static void
write_float4(Codec *codec, Datum value, Output output)
{
	put_float(output, DatumGetFloat4(value));
}

static void
write_float8(Codec *codec, Datum value, Output output)
{
	put_double(output, DatumGetFloat8(value));
}

static uint64
power_of_ten(int exponent)
{
	uint64 power = 1;

	while (exponent-- > 0)
		power *= 10;
	return power;
}

/* Appends the amount with the codec's scale. Like Debezium, rounds half away from zero. */
static void
append_money(const Codec *codec, Cash stored, StringInfo out)
{
	int stored_digits = ((const MoneyLocale *) codec->state)->digits;
	int digits = Min(stored_digits, codec->scale);
	uint64 dropped = power_of_ten(stored_digits - digits);
	uint64 size = ((stored < 0 ? -(uint64) stored : (uint64) stored) + dropped / 2) / dropped;
	uint64 unit = power_of_ten(digits);
	char *to = buffer_reserve(out, MAX_INT64_CHARS + 2 + codec->scale);

	if (stored < 0 && size > 0)
		*to++ = '-';
	to = write_uint(to, size / unit);
	if (codec->scale > 0)
		*to++ = '.';
	for (int i = 0; i < codec->scale; i++)
	{
		unit /= 10;
		*to++ = (char) (unit > 0 ? '0' + size / unit % 10 : '0');
	}
	buffer_advance(out, to);
}

/* Appends the plain text of a numeric or money value, and returns whether it is finite. */
static bool
append_decimal(const Codec *codec, Datum value, StringInfo out)
{
	if (codec->type == NUMERICOID)
	{
		struct varlena *stored = unpacked(value);

		return append_numeric_text(out, VARDATA_ANY(stored), (int) VARSIZE_ANY_EXHDR(stored));
	}
	append_money(codec, DatumGetCash(value), out);
	return true;
}

/* The same into the scratch buffer, terminated. */
static bool
stage_decimal(const Codec *codec, Datum value)
{
	bool is_finite;

	resetStringInfo(codec->scratch);
	is_finite = append_decimal(codec, value, codec->scratch);
	codec->scratch->data[codec->scratch->len] = '\0';
	return is_finite;
}

static void
write_decimal_readable(Codec *codec, Datum value, Output output)
{
	put_char(output, '"');
	append_decimal(codec, value, output.out);
	put_char(output, '"');
}

static void
write_decimal_string(Codec *codec, Datum value, Output output)
{
	StringInfo text = codec->scratch;

	if (stage_decimal(codec, value))
		put_string(output, text->data, text->len);
	else if (text->data[0] == 'N')
		put_cstring(output, "NAN");
	else
		put_cstring(output, text->data[0] == '-' ? "NEGATIVE_INFINITY" : "POSITIVE_INFINITY");
}

static void
write_decimal_double(Codec *codec, Datum value, Output output)
{
	stage_decimal(codec, value);
	put_double(output, strtod(codec->scratch->data, NULL));
}

/*
 * Stages the value with exactly the codec's scale, or with none as few
 * fractional digits as it takes. Returns their number.
 */
static int
stage_scaled(const Codec *codec, Datum value)
{
	StringInfo text = codec->scratch;
	const char *point;
	int scale;

	if (!stage_decimal(codec, value))
		codec_refuse(codec, "NaN or an infinity", "decimal.handling.mode", "string");
	point = strchr(text->data, '.');
	scale = point ? (int) (text->data + text->len - point - 1) : 0;

	for (; scale > Max(codec->scale, 0) && text->data[text->len - 1] == '0'; scale--)
		text->len--;
	for (; scale < codec->scale; scale++)
		appendStringInfoChar(text, '0');
	if (codec->scale >= 0 && scale > codec->scale)
		codec_refuse(codec, "more digits than its type declares", "decimal.handling.mode",
					 "string");
	return scale;
}

static void
write_fixed_decimal(Codec *codec, Datum value, Output output)
{
	if (output.syntax == SYNTAX_CONNECT_HEADER)
	{
		append_decimal(codec, value, output.out);
		return;
	}
	stage_scaled(codec, value);
	put_unscaled(output, codec->scratch->data, codec->scratch->len);
}

static void
write_variable_decimal(Codec *codec, Datum value, Output output)
{
	put_punctuation(output, "{\"scale\":");
	put_int(output, stage_scaled(codec, value));
	put_punctuation(output, ",\"value\":");
	put_unscaled(output, codec->scratch->data, codec->scratch->len);
	put_punctuation(output, "}");
}

static ConnectSchema *
fixed_decimal_schema(int precision, int scale)
{
	ConnectSchema *schema = schema_named(CONNECT_BYTES, CONNECT_TYPE("Decimal"), 1);

	schema_add_parameter(schema, "scale", psprintf("%d", scale));
	if (precision > 0)
		schema_add_parameter(schema, "connect.decimal.precision", psprintf("%d", precision));
	return schema;
}

static ConnectSchema *
variable_decimal_schema(void)
{
	ConnectSchema *schema = schema_named(CONNECT_STRUCT, DEBEZIUM_DATA("VariableScaleDecimal"), 1);

	schema->doc = "Variable scaled decimal";
	schema_add_plain(schema, "scale", CONNECT_INT32, false);
	schema_add_plain(schema, "value", CONNECT_BYTES, false);
	return schema;
}

static void
use_decimal(Codec *codec, const ChangelogOptions *options)
{
	DecimalMode mode = options->decimal_mode;
	int precision = 0;

	if (codec->type == MONEYOID)
	{
		MoneyLocale *locale = palloc(sizeof(MoneyLocale));

		*locale = money_locale();
		codec->state = locale;
		codec->scale = money_scale(options->money_digits);
	}
	else if (codec->typmod >= VARHDRSZ)
	{
		/* The precision is above 16 bits, and the scale in the low 11, with a sign. */
		int32 packed = codec->typmod - VARHDRSZ;
		int scale = (packed & 0x3FF) - (packed & 0x400);

		/* Avro wants a scale from 0 to the precision; PostgreSQL does not. */
		codec->scale = Max(scale, 0);
		precision = Max((packed >> 16) - Min(scale, 0), scale);
	}

	if (mode == DECIMAL_READABLE)
		codec_set(codec, write_decimal_readable, "decimal", schema_plain(CONNECT_STRING));
	else if (mode == DECIMAL_STRING)
		codec_set(codec, write_decimal_string, "decimal", schema_plain(CONNECT_STRING));
	else if (mode == DECIMAL_DOUBLE)
		codec_set(codec, write_decimal_double, "double", schema_plain(CONNECT_DOUBLE));
	else if (codec->scale >= 0)
		codec_set(codec, write_fixed_decimal, "unscaled",
				  fixed_decimal_schema(precision, codec->scale));
	else
		codec_set(codec, write_variable_decimal, "unscaled", variable_decimal_schema());
}

bool
codec_for_number(Codec *codec, const ChangelogOptions *options)
{
	switch (codec->type)
	{
		case INT2OID:
			codec_set(codec, write_int16, "integer", schema_plain(CONNECT_INT16));
			return true;
		case INT4OID:
			codec_set(codec, write_int32, "integer", schema_plain(CONNECT_INT32));
			return true;
		case INT8OID:
			codec_set(codec, write_int64, "integer", schema_plain(CONNECT_INT64));
			return true;
		case OIDOID:
			codec_set(codec, write_oid, "integer", schema_plain(CONNECT_INT64));
			return true;
		case FLOAT4OID:
			codec_set(codec, write_float4, "float", schema_plain(CONNECT_FLOAT));
			return true;
		case FLOAT8OID:
			codec_set(codec, write_float8, "double", schema_plain(CONNECT_DOUBLE));
			return true;
		case NUMERICOID:
		case MONEYOID:
			use_decimal(codec, options);
			return true;
		default:
			return false;
	}
}
