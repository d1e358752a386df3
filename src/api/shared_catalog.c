/*
 * shared_catalog.c
 *		Reading the table definitions that another database has sent.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/scan.h"
#include "api/shared_catalog.h"
#include "base/span.h"
#include "catalog/rows.h"
#include "parse/event.h"
#include "parse/value.h"

/* The other database may write anything to its topic, so the server converts each field. */
#define FIELDS_OF_RECORD \
	"SELECT * FROM jsonb_to_record($1) r (database text, identity text, is_sharing boolean, forget integer," \
	" table_id integer, changed_at timestamptz, dropped boolean)"

static SharedTable *
find_table(SharedCatalog *catalog, int32 id)
{
	int place = list_length(catalog->tables);
	SharedTable *table;

	/* They mostly come in order. */
	while (place > 0 && ((SharedTable *) list_nth(catalog->tables, place - 1))->id > id)
		place--;
	if (place > 0 && ((SharedTable *) list_nth(catalog->tables, place - 1))->id == id)
		return list_nth(catalog->tables, place - 1);
	table = palloc0(sizeof(SharedTable));
	table->id = id;
	catalog->tables = list_insert_nth(catalog->tables, place, table);
	return table;
}

static void
take_record(SharedCatalog *catalog, const Record *record)
{
	Span text = text_from_utf8((Span){record_value(record), Max(record->value_len, 0)});
	Jsonb *value =
		DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(span_to_cstring(text))));
	const Row *fields = sql_row(FIELDS_OF_RECORD, arg_pointer(JSONBOID, value));
	SharedTable *table;

	(void) record_timestamptz(record, &catalog->last_received);
	if (row_bool(fields, "is_sharing"))
		*catalog = (SharedCatalog){catalog->topic,
								   row_text(fields, "database"),
								   row_text(fields, "identity"),
								   true,
								   0,
								   catalog->last_received,
								   NIL};
	else if (!row_is_null(fields, "is_sharing"))
		catalog->is_sharing = false;
	else if (!row_is_null(fields, "forget"))
		catalog->tables =
			list_delete_ptr(catalog->tables, find_table(catalog, row_int32(fields, "forget")));
	else
	{
		table = find_table(catalog, row_int32(fields, "table_id"));
		table->versions = lappend(table->versions, value);
		table->is_dropped = row_bool(fields, "dropped");
		table->last_offset = record->offset;
		catalog->last_change = Max(catalog->last_change, row_int64(fields, "changed_at"));
	}
}

SharedCatalog *
shared_catalog_read(const TopicRef *ref)
{
	SharedCatalog *catalog = palloc0(sizeof(SharedCatalog));
	TopicScan *scan = scan_open(ref);
	const Record *record;
	ListCell *cell;

	catalog->topic = ref->topic;
	scan_partition(scan, 0, scan->extents[0].first_offset);
	while ((record = scan_next(scan)) != NULL)
		take_record(catalog, record);
	scan_close(scan);

	foreach (cell, catalog->tables)
	{
		const SharedTable *table = lfirst(cell);
		const Row *row = row_find("unregistered_table", "unregistered_table_pkey",
								  arg_int32(ref->topic->id), arg_int32(table->id));

		if (row && row_int64(row, "last_offset") >= table->last_offset)
			catalog->tables = foreach_delete_current(catalog->tables, cell);
	}
	return catalog;
}

TableVersion *
shared_table_version(const SharedTable *table, int32 number)
{
	JsonbParseState *state = NULL;
	const ListCell *cell;
	Jsonb *versions;

	(void) pushJsonbValue(&state, WJB_BEGIN_ARRAY, NULL);
	foreach (cell, table->versions)
	{
		JsonbValue version;

		JsonbToJsonbValue(lfirst(cell), &version);
		(void) pushJsonbValue(&state, WJB_ELEM, &version);
	}
	versions = JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_ARRAY, NULL));
	return table_version_among(
		versions,
		sql_row("SELECT * FROM jsonb_populate_recordset(NULL::cdc.table_version, $1) v"
				" WHERE $2 IN (0, version) AND v IS NOT NULL ORDER BY version DESC LIMIT 1",
				arg_pointer(JSONBOID, versions), arg_int32(number)));
}
