/*
 * plugin.c
 *		The output plugin's entry point, and the plugin as it works alone.
 *
 * Read through pg_logical_slot_get_changes() or pg_recvlogical, it gives one
 * json record a change, and needs neither preloading nor the extension.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "replication/logical.h"
#include "replication/origin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "catalog/sql.h"
#include "decode/capture.h"
#include "decode/tables.h"

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

/* A walsender must lock no table: the holder may be waiting for it to confirm a commit. */
#define OPTIONS "{\"unchanged.values\": \"placeholder\"}"

typedef struct Plugin
{
	LogicalDecodingContext *decoding;
	MemoryContext change_context;
	List *names; /* of the option "tables", each a list of one or two parts; NIL for all */
	ChangeSource source;
	int guc_level;
	bool wrote; /* in this transaction */
} Plugin;

/* In the memory of the decoding context, and set anew with each. */
static Plugin *plugin;

static List *
parse_table_name(const char *text)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(text), '.', &parts) || parts == NIL ||
		list_length(parts) > 2)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid table name \"%s\" in option \"tables\"", text),
				errhint("Separate names by commas, and write each as table or schema.table."));
	return parts;
}

static List *
parse_table_names(const char *text)
{
	const char *start = text;
	bool quoted = false;
	List *names = NIL;

	for (const char *c = text;; c++)
	{
		quoted ^= *c == '"';
		if (*c != '\0' && (*c != ',' || quoted))
			continue;
		names = lappend(names, parse_table_name(pnstrdup(start, c - start)));
		if (*c == '\0')
			return names;
		start = c + 1;
	}
}

static void
parse_options(List *options)
{
	ListCell *cell;

	foreach (cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);

		if (strcmp(option->defname, "tables") != 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unknown option \"%s\" for output plugin \"cdc\"", option->defname),
					errhint("Its only option is \"tables\"."));
		if (plugin->names != NIL)
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("option \"tables\" is given more than once"),
					errhint("Give it once, with the names separated by commas."));
		plugin->names = parse_table_names(defGetString(option));
	}
}

/* Unless it is named itself, a partition goes by the name of its root. */
static bool
is_wanted(Relation table, const char *schema)
{
	ListCell *cell;

	if (strcmp(schema, "cdc") == 0 && extension_is_installed())
		return false;
	if (plugin->names == NIL)
		return !table->rd_rel->relispartition;

	foreach (cell, plugin->names)
	{
		List *parts = lfirst(cell);

		if (strcmp(llast(parts), RelationGetRelationName(table)) == 0 &&
			(list_length(parts) == 1 || strcmp(linitial(parts), schema) == 0))
			return true;
	}
	return false;
}

static List *
open_encoders(Relation table)
{
	char *schema = get_namespace_name(RelationGetNamespace(table));
	Changelog *changelog;
	ChangelogEncoder *target;

	if (!is_wanted(table, schema))
		return NIL;

	changelog = palloc0(sizeof(Changelog));
	changelog->kind = CHANGELOG_TABLE;
	changelog->source = RelationGetRelid(table);
	changelog->source_name = quote_qualified_identifier(schema, RelationGetRelationName(table));
	changelog->format = "json";
	changelog->options = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(OPTIONS)));
	changelog->server_name = pstrdup(NameStr(plugin->decoding->slot->data.name));
	changelog->external_name = changelog->source_name;

	target = palloc0(sizeof(ChangelogEncoder));
	target->changelog = changelog;
	target->encoder = encoder_create(table, changelog);
	return list_make1(target);
}

/* Textual output is in the database's encoding, and records are in UTF-8. */
static void
write_record(const Record *record)
{
	const char *text = pg_any_to_server(record_value(record), record->value_len, PG_UTF8);
	int len = text == record_value(record) ? record->value_len : (int) strlen(text);

	OutputPluginPrepareWrite(plugin->decoding, true);
	appendBinaryStringInfo(plugin->decoding->out, text, len);
	OutputPluginWrite(plugin->decoding, true);
	plugin->wrote = true;
}

static void
take_change(ChangelogEncoder *target, Change *change)
{
	Batch records;

	initStringInfo(&records);
	(void) encoder_encode(target->encoder, change, &records);
	foreach_record (record, &records)
	{
		if (record->value_len >= 0)
			write_record(record);
	}
}

static void
on_startup(LogicalDecodingContext *decoding, OutputPluginOptions *options, bool is_init)
{
	static const TableHandler handler = {open_encoders, take_change};
	MemoryContext caller = MemoryContextSwitchTo(decoding->context);

	options->output_type = OUTPUT_PLUGIN_TEXTUAL_OUTPUT;
	plugin = palloc0(sizeof(Plugin));
	plugin->decoding = decoding;
	plugin->change_context =
		AllocSetContextCreate(decoding->context, "cdc change", ALLOCSET_DEFAULT_SIZES);
	parse_options(decoding->output_plugin_options);
	tables_begin(&handler, decoding->context);
	MemoryContextSwitchTo(caller);
}

/* After an error, the abort of the decoding transaction puts the settings back. */
static void
on_begin(LogicalDecodingContext *decoding, ReorderBufferTXN *txn)
{
	plugin->guc_level = encoder_pin_settings(false);
	plugin->source = change_source_of(txn);
	plugin->wrote = false;
}

static void
on_change(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, Relation table,
		  ReorderBufferChange *change)
{
	MemoryContext caller = MemoryContextSwitchTo(plugin->change_context);

	tables_take_change(table, change, &plugin->source);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(plugin->change_context);
}

static void
on_truncate(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, int ntables, Relation tables[],
			ReorderBufferChange *change)
{
	MemoryContext caller = MemoryContextSwitchTo(plugin->change_context);

	for (int i = 0; i < ntables; i++)
		tables_take_truncate(tables[i], change->lsn, &plugin->source);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(plugin->change_context);
}

static void
on_commit(LogicalDecodingContext *decoding, ReorderBufferTXN *txn, XLogRecPtr lsn)
{
	AtEOXact_GUC(false, plugin->guc_level);
	OutputPluginUpdateProgress(decoding, !plugin->wrote);
	tables_sweep();
}

/* Writes to buckets and local topics carry this origin, and nothing else does. */
static bool
is_own_origin(LogicalDecodingContext *decoding, RepOriginId origin)
{
	return origin == DoNotReplicateId;
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	callbacks->filter_by_origin_cb = is_own_origin;
	if (capture_takes_callbacks(callbacks))
		return;
	callbacks->startup_cb = on_startup;
	callbacks->begin_cb = on_begin;
	callbacks->change_cb = on_change;
	callbacks->truncate_cb = on_truncate;
	callbacks->commit_cb = on_commit;
}
