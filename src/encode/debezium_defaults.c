/*
 * debezium_defaults.c
 *		Schema defaults, fillers and placeholders, as Debezium makes them.
 */
#include "postgres.h"

#include "common/md5.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/uuid.h"

#include "encode/debezium_defaults.h"
#include "encode/expression.h"

/* The input for what stands in for a function's result, or NULL if the type has no defaults. */
static const char *
zero_text(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
		case INTERVALOID:
		case BITOID:
		case VARBITOID:
			return "0";
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case XMLOID:
			return "";
		case JSONOID:
		case JSONBOID:
			return "{}";
		case UUIDOID:
			return "00000000-0000-0000-0000-000000000000";
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return "epoch";
		case TIMEOID:
			return "00:00";
		default:
			return NULL;
	}
}

static Datum
read_constant(const Codec *codec, const char *text)
{
	/* A length would pad or refuse the text; a scale belongs to the number. */
	int32 typmod = codec->type == NUMERICOID ? codec->typmod : -1;
	Oid input;
	Oid parameter;

	getTypeInputInfo(codec->type, &input, &parameter);
	return OidInputFunctionCall(input, unconstify(char *, text), parameter, typmod);
}

static Node *
default_expression(Relation table, Form_pg_attribute column)
{
	const TupleConstr *constraints = RelationGetDescr(table)->constr;

	if (constraints == NULL || column->attgenerated)
		return NULL;
	for (int i = 0; i < constraints->num_defval; i++)
		if (constraints->defval[i].adnum == column->attnum)
			return stringToNode(constraints->defval[i].adbin);
	return NULL;
}

/*
 * A default may be wrong for its column, such as 70000 for a smallint, or be one
 * that the codec refuses. It then has none. Built-in casts hold no resource that
 * would need a subtransaction; the planner would, so it is not called.
 */
static bool
evaluate_literal(Node *expression, Codec *codec, Datum *value)
{
	MemoryContext context = CurrentMemoryContext;
	ExprContext evaluation = {
		.type = T_ExprContext, .ecxt_per_query_memory = context, .ecxt_per_tuple_memory = context};
	volatile bool found = false;

	PG_TRY();
	{
		Output trial = output_create(SYNTAX_JSON);
		bool isnull;

		*value = ExecEvalExpr(ExecInitExpr((Expr *) expression, NULL), &evaluation, &isnull);
		if (!isnull)
			codec->write(codec, *value, trial);
		found = !isnull;
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_DATA_EXCEPTION)
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();
	return found;
}

static bool
starts_with_call(const char *text)
{
	const char *name = text + (text[0] == '(');
	const char *end = name;

	while (isalnum((unsigned char) *end) || *end == '_' || *end == '.')
		end++;
	return end > name && *end == '(';
}

/* What stands between the first two quotes, or with none the whole text. */
static Datum
first_quoted(const char *text)
{
	const char *quote = strchr(text, '\'');

	if (quote == NULL)
		return CStringGetTextDatum(text);
	return PointerGetDatum(cstring_to_text_with_len(quote + 1, (int) strcspn(quote + 1, "'")));
}

/*
 * Debezium goes by the text of the default, and so is often wrong. We have to be
 * wrong in the same way, since the default is among the bytes of a key.
 */
bool
find_schema_default(Relation table, Form_pg_attribute column, Codec *codec, Datum *value)
{
	const char *zero = zero_text(codec->type);
	Node *expression = default_expression(table, column);
	bool is_domain = column->atttypid != codec->type;
	bool is_string;
	const char *text;
	Node *core;

	if (expression == NULL || is_domain || codec->schema->type == CONNECT_STRUCT ||
		(zero == NULL && !type_is_enum(codec->type)))
		return false;
	core = strip_implicit_coercions(expression);
	text = deparse_expression(expression, NIL, false, false);
	is_string = zero != NULL && zero[0] == '\0';

	if (zero != NULL && (starts_with_call(text) || (!is_string && IsA(core, SQLValueFunction))))
		*value = read_constant(codec, zero);
	else if (is_string && strncmp(text, "NULL::", strlen("NULL::")) != 0)
		*value = first_quoted(text);
	else
		return IsA(core, Const) && expression_fault(expression) == NULL &&
			   evaluate_literal(expression, codec, value);
	return true;
}

/* With a placeholder it is put wherever there is room for it; without, all is zero. */
static void put_substitute(Output output, const ConnectSchema *schema, const char *placeholder);

/* The UUID that Java derives from a name. */
static const char *
placeholder_uuid(const char *placeholder)
{
	pg_uuid_t uuid;
	const char *reason;

	/* With MD5 switched off, as under FIPS, the nil UUID has to do. */
	if (!pg_md5_binary(placeholder, strlen(placeholder), uuid.data, &reason))
		return zero_text(UUIDOID);
	uuid.data[6] = (uuid.data[6] & 0x0F) | 0x30;
	uuid.data[8] = (uuid.data[8] & 0x3F) | 0x80;
	return DatumGetCString(DirectFunctionCall1(uuid_out, UUIDPGetDatum(&uuid)));
}

static bool
is_number(ConnectType type)
{
	return type >= CONNECT_INT16 && type <= CONNECT_DOUBLE;
}

static void
put_number(Output output, ConnectType type, int value)
{
	if (type == CONNECT_FLOAT)
		put_float(output, (float4) value);
	else if (type == CONNECT_DOUBLE)
		put_double(output, value);
	else
		put_int(output, value);
}

/* An array of numbers spells the placeholder out, a byte in each element. */
static void
put_array_substitute(Output output, const ConnectSchema *items, const char *placeholder)
{
	int count = placeholder == NULL ? 0 : is_number(items->type) ? (int) strlen(placeholder) : 1;

	put_array_begin(output, count);
	for (int i = 0; i < count; i++)
	{
		if (i > 0)
			put_punctuation(output, ",");
		put_present(output, false);
		if (is_number(items->type))
			put_number(output, items->type, (int8) placeholder[i]);
		else if (schema_is(items, DEBEZIUM_DATA("Uuid")))
			put_cstring(output, placeholder_uuid(placeholder));
		else
			put_substitute(output, items, placeholder);
	}
	put_array_end(output);
}

static void
put_struct_substitute(Output output, const ConnectSchema *schema, const char *placeholder)
{
	for (int i = 0; i < list_length(schema->fields); i++)
	{
		const ConnectSchema *field = list_nth(schema->fields, i);

		if (output.syntax != SYNTAX_AVRO)
			appendStringInfo(output.out, "%c\"%s\":", i == 0 ? '{' : ',',
							 (char *) list_nth(schema->field_names, i));
		if (field->optional)
			put_null(output, false);
		else
			put_substitute(output, field, placeholder);
	}
	put_punctuation(output, "}");
}

static void
put_substitute(Output output, const ConnectSchema *schema, const char *placeholder)
{
	const char *text = placeholder ? placeholder : "";

	if (is_number(schema->type))
		put_number(output, schema->type, 0);
	else if (schema->type == CONNECT_BOOLEAN)
		put_bool(output, false);
	else if (schema->type == CONNECT_STRING)
		put_cstring(output, text);
	else if (schema->type == CONNECT_ARRAY)
		put_array_substitute(output, schema->items, placeholder);
	else if (schema->type == CONNECT_MAP)
		put_array_substitute(output, schema->items, NULL);
	else if (schema->type == CONNECT_STRUCT)
		put_struct_substitute(output, schema, placeholder);
	else /* A decimal has at least one byte: here the terminator. */
		put_bytes(output, text,
				  Max((int) strlen(text), schema_is(schema, CONNECT_TYPE("Decimal"))));
}

void
put_zero(Output output, const ConnectSchema *schema)
{
	put_substitute(output, schema, NULL);
}

void
put_placeholder(Output output, const ConnectSchema *schema, const char *placeholder)
{
	put_substitute(output, schema, placeholder);
}

void
put_filler(Output output, Codec *codec)
{
	const char *text = zero_text(codec->type);

	if (codec->type == POINTOID)
		text = "(0,0)";
	else if (codec->type == TIMETZOID)
		text = "00:00+00";
	else if (codec->type == MONEYOID)
		text = "0";
	else if (codec->type == UUIDOID || codec->type == JSONOID || codec->type == JSONBOID)
		text = NULL;

	if (codec->type == TIMESTAMPTZOID)
		put_cstring(output, "1970-01-01T00:00:00Z");
	else if (text)
		codec->write(codec, read_constant(codec, text), output);
	else if (strcmp(codec->form, "hstore") == 0)
		put_cstring(output, "{}");
	else
		put_zero(output, codec->schema);
}
