/*
 * shared_definitions.c
 *		The catalog_*() functions for the tables of another database.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/primnodes.h"
#include "nodes/value.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "api/args.h"
#include "api/definitions.h"
#include "api/result.h"
#include "api/shared_catalog.h"
#include "catalog/names.h"
#include "catalog/rights.h"
#include "definition/share.h"
#include "format/options.h"

PG_FUNCTION_INFO_V1(cdc_catalog_instances);

/* NULL unless the stream is one that another database sends its definitions to. */
static Topic *
definitions_topic(const Stream *stream)
{
	if (stream == NULL || stream->gateway_id != 0 ||
		strncmp(stream->name, SHARE_STREAM_PREFIX, strlen(SHARE_STREAM_PREFIX)) != 0)
		return NULL;
	return topic_by_name(stream->id, SHARE_TOPIC);
}

static SharedCatalog *
instance_arg(FunctionCallInfo fcinfo, Right right)
{
	const char *name = text_arg(fcinfo, PG_NARGS() - 1);
	Stream *stream = stream_by_name(psprintf(SHARE_STREAM_PREFIX "%s", name));
	Topic *topic = definitions_topic(stream);

	if (topic == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("no database shares its catalog as \"%s\"", abbreviated(name)),
				errhint("See cdc.catalog_instances()."));
	stream_check_right(stream, GetUserId(), right);
	return shared_catalog_read(&(TopicRef){NULL, stream, topic});
}

static bool
has_text(Jsonb *object, const char *name, const char *wanted)
{
	const JsonbValue *value =
		getKeyJsonValueFromContainer(&object->root, name, (int) strlen(name), NULL);

	return wanted == NULL ||
		   (value && scalar_text(value) && strcmp(scalar_text(value), wanted) == 0);
}

static bool
has_had_name(const SharedTable *table, const RangeVar *name)
{
	const ListCell *cell;

	foreach (cell, table->versions)
		if (has_text(lfirst(cell), "relation_name", name->relname) &&
			has_text(lfirst(cell), "schema_name", name->schemaname))
			return true;
	return false;
}

static List *
tables_named(const SharedCatalog *catalog, const char *text)
{
	bool is_id = strspn(text, "0123456789") == strlen(text);
	RangeVar *name =
		is_id ? NULL : makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(text)));
	const char *schema = NULL;
	List *found = NIL;
	ListCell *cell;

	foreach (cell, catalog->tables)
	{
		SharedTable *table = lfirst(cell);
		const TableVersion *newest;

		if (is_id ? table->id != pg_strtoint32(text) : !has_had_name(table, name))
			continue;
		if ((newest = shared_table_version(table, 0)) == NULL)
			continue;
		if (name && name->schemaname == NULL && schema &&
			strcmp(schema, newest->definition->schema) != 0)
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
					errmsg("tables of several schemas have been called \"%s\"", name->relname),
					errhint("Qualify the name with its schema."));
		schema = newest->definition->schema;
		found = lappend(found, table);
	}
	if (found == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("the instance has shared no definition of table \"%s\"", abbreviated(text)),
				errhint("cdc.catalog_list() with the instance shows them."));
	return found;
}

/* The one that has the name now, or else the one that was followed last. */
static const SharedTable *
table_named(const SharedCatalog *catalog, const char *text)
{
	List *tables = tables_named(catalog, text);
	const char *name = strVal(llast(textToQualifiedNameList(cstring_to_text(text))));
	ListCell *cell;

	foreach (cell, tables)
	{
		const SharedTable *table = lfirst(cell);

		if (!table->is_dropped && has_text(llast(table->versions), "relation_name", name))
			return table;
	}
	return llast(tables);
}

Datum
shared_catalog_list(PG_FUNCTION_ARGS)
{
	const SharedCatalog *catalog = instance_arg(fcinfo, RIGHT_CONSUME);
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, catalog->tables)
	{
		const SharedTable *table = lfirst(cell);

		add_catalog_entry(fcinfo, table->id, table->is_dropped, shared_table_version(table, 0));
	}
	return (Datum) 0;
}

Datum
shared_catalog_history(PG_FUNCTION_ARGS)
{
	List *tables = tables_named(instance_arg(fcinfo, RIGHT_CONSUME), text_arg(fcinfo, 0));
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "cdc version", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller;
	ListCell *cell;

	result_begin(fcinfo);
	caller = MemoryContextSwitchTo(context);
	foreach (cell, tables)
	{
		const SharedTable *table = lfirst(cell);
		int32 newest = shared_table_version(table, 0)->version;

		for (int32 number = 1; number <= newest && number > 0; number++)
		{
			add_history_entry(fcinfo, table->id, shared_table_version(table, number));
			MemoryContextReset(context);
		}
	}
	MemoryContextSwitchTo(caller);
	return (Datum) 0;
}

Datum
shared_catalog_dump(PG_FUNCTION_ARGS)
{
	const SharedCatalog *catalog = instance_arg(fcinfo, RIGHT_CONSUME);
	int32 number = version_arg(fcinfo);
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	if (!PG_ARGISNULL(0))
		dump_version(fcinfo,
					 shared_table_version(table_named(catalog, text_arg(fcinfo, 0)), number), &out);
	foreach (cell, PG_ARGISNULL(0) ? catalog->tables : NIL)
	{
		const TableVersion *newest = shared_table_version(lfirst(cell), 0);

		if (newest && !((SharedTable *) lfirst(cell))->is_dropped)
			dump_version(fcinfo, newest, &out);
	}
	PG_RETURN_TEXT_P(cstring_to_text_with_len(out.data, out.len));
}

/* The topic has one writer, so this is noted beside it. */
Datum
shared_catalog_unregister(PG_FUNCTION_ARGS)
{
	const SharedCatalog *catalog = instance_arg(fcinfo, RIGHT_ADMIN);
	const SharedTable *table = table_named(catalog, text_arg(fcinfo, 0));

	require_writable(fcinfo);
	sql_execute(
		"INSERT INTO cdc.unregistered_table VALUES ($1, $2, $3) ON CONFLICT (topic_id, table_id) DO UPDATE SET last_offset = $3",
		arg_int32(catalog->topic->id), arg_int32(table->id), arg_int64(table->last_offset));
	PG_RETURN_VOID();
}

Datum
cdc_catalog_instances(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, streams_all())
	{
		Stream *stream = lfirst(cell);
		Topic *topic = definitions_topic(stream);
		const SharedCatalog *catalog;

		if (topic == NULL || !stream_has_right(stream, GetUserId(), RIGHT_CONSUME))
			continue;
		catalog = shared_catalog_read(&(TopicRef){NULL, stream, topic});
		result_add(fcinfo, arg_text(stream->name + strlen(SHARE_STREAM_PREFIX)),
				   arg_text(catalog->database), arg_text(GetUserNameFromId(stream->owner, true)),
				   arg_bool(catalog->is_sharing), arg_int32(list_length(catalog->tables)),
				   only_if(catalog->last_change != 0, arg_timestamptz(catalog->last_change)),
				   only_if(catalog->last_received != 0, arg_timestamptz(catalog->last_received)));
	}
	return (Datum) 0;
}
