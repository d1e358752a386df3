/*
 * result.c
 *		Results of set-returning functions.
 */
#include "postgres.h"

#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "api/result.h"

#define MAX_COLUMNS 48

void
result_begin(FunctionCallInfo fcinfo)
{
	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
}

void
result_add_row(FunctionCallInfo fcinfo, const SqlArg *columns, int ncolumns)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
	bool matches = ncolumns == result->setDesc->natts && ncolumns <= MAX_COLUMNS;

	for (int i = 0; matches && i < ncolumns; i++)
	{
		matches = columns[i].type == TupleDescAttr(result->setDesc, i)->atttypid;
		values[i] = columns[i].value;
		nulls[i] = columns[i].isnull;
	}
	if (!matches)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the function's declared result does not match the loaded library"),
				errhint("Run ALTER EXTENSION cdc UPDATE, or restart the server."));
	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

SqlArg
only_if(bool present, SqlArg column)
{
	column.isnull |= !present;
	return column;
}

SqlArg
arg_interval(int64 ms)
{
	const int64 ms_per_day = SECS_PER_DAY * INT64CONST(1000);
	Interval *interval = palloc(sizeof(Interval));

	*interval = (Interval){.day = (int32) (ms / ms_per_day), .time = ms % ms_per_day * 1000};
	return arg_pointer(INTERVALOID, interval);
}

SqlArg
arg_bytes(const char *data, int len)
{
	return arg_pointer(BYTEAOID, len < 0 ? NULL : cstring_to_text_with_len(data, len));
}

/* Headers are UTF-8 by custom only. */
static char *
header_text(const char *data, int len)
{
	char *text;

	if (pg_encoding_verifymbstr(PG_UTF8, data, len) == len)
		return pg_any_to_server(pnstrdup(data, len), len, PG_UTF8);
	text = palloc0(2 * (Size) len + 3);
	text[0] = '\\';
	text[1] = 'x';
	hex_encode(data, len, text + 2);
	return text;
}

static void
push_header_text(JsonbParseState **state, JsonbIteratorToken token, const char *data, int len)
{
	JsonbValue value = {.type = jbvNull};

	if (data)
	{
		value.type = jbvString;
		value.val.string.val = header_text(data, len);
		value.val.string.len = (int) strlen(value.val.string.val);
	}
	pushJsonbValue(state, token, &value);
}

SqlArg
arg_headers(const Record *record)
{
	JsonbParseState *state = NULL;
	HeaderCursor header = {0};

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	while (record_next_header(record, &header))
	{
		push_header_text(&state, WJB_KEY, header.name, header.name_len);
		push_header_text(&state, WJB_VALUE, header.value, header.value_len);
	}
	return arg_pointer(JSONBOID, JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL)));
}
