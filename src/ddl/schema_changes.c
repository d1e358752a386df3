/*
 * schema_changes.c
 *		The records of the topic schema-changes.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "catalog/outbox.h"
#include "ddl/schema_changes.h"
#include "format/options.h"

static const char *const outcome_names[] = {[ROWS_UNCHANGED] = "unchanged",
											[ROWS_DELETED] = "deleted",
											[ROWS_COPY] = "copy",
											[ROWS_TRUNCATE_AND_COPY] = "truncate and copy",
											[ROWS_ANNOUNCED] = "announced"};

/*
 * The definition as the topic's readers may know it. Defaults, enum labels and
 * partition bounds are values of a column, so they are hidden with it.
 */
static Jsonb *
visible_definition(const Changelog *changelog, const TableDefinition *definition)
{
	if (changelog->columns == NIL && changelog->exclude_columns == NIL && changelog->mask == NULL)
		return definition->json;

	return row_jsonb(
		sql_row("SELECT jsonb_strip_nulls($1 || jsonb_build_object("
				" 'columns', (SELECT jsonb_agg(CASE WHEN $4 ? name"
				"   THEN c - '{default, types}'::text[] || '{\"masked\": true}' ELSE c END"
				"   ORDER BY place)"
				"  FROM jsonb_array_elements($1 -> 'columns') WITH ORDINALITY e (c, place),"
				"   jsonb_extract_path_text(c, 'name') name"
				"  WHERE (name = ANY ($2)) IS NOT FALSE AND (name = ANY ($3)) IS NOT TRUE),"
				" 'partitions', (SELECT jsonb_agg(p - 'bound' ORDER BY place)"
				"  FROM jsonb_array_elements($1 -> 'partitions') WITH ORDINALITY e (p, place))"
				")) AS definition",
				arg_pointer(JSONBOID, definition->json), arg_text_list(changelog->columns),
				arg_text_list(changelog->exclude_columns), arg_pointer(JSONBOID, changelog->mask)),
		"definition");
}

/*
 * With one partition, so that versions stay in order. The lock keeps
 * cdc.topic_delete() out until it can see the changelog that needs the topic.
 */
static void
prepare_topic(const Stream *stream)
{
	Topic *topic = NULL;

	while (topic == NULL)
	{
		topic = topic_by_name(stream->id, SCHEMA_CHANGES_TOPIC);
		topic = topic ? topic_share(topic->id) : topic_try_insert(stream, SCHEMA_CHANGES_TOPIC, 1);
	}
	outbox_prepare_topic(stream, topic);
	if (changelog_by_topic(topic->id)->kind != CHANGELOG_PRODUCE)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("include.schema.changes needs topic \"%s\", which has another use",
					   topic_address(stream, topic)),
				errhint("Use another stream, or another name for that topic."));
}

/* The changelog of the topic. NULL only in a restore, or if the source's has just been removed. */
static const Changelog *
find_destination(const Topic *source)
{
	const Topic *topic = source ? topic_by_name(source->stream_id, SCHEMA_CHANGES_TOPIC) : NULL;
	const Changelog *changelog = topic ? changelog_by_topic(topic->id) : NULL;

	return changelog && changelog->kind == CHANGELOG_PRODUCE ? changelog : NULL;
}

static char *
utf8_column(const Row *row, const char *column)
{
	char *text = row_text(row, column);

	return pg_server_to_any(text, (int) strlen(text), PG_UTF8);
}

void
publish_schema_change(const Changelog *changelog, const FollowedTable *table, RowsOutcome rows)
{
	const TableVersion *version;
	const Changelog *destination;
	const Topic *topic;
	const Row *row;
	const char *key;
	const char *value;
	Batch batch;

	if (!changelog_options(changelog)->include_schema_changes)
		return;

	topic = topic_by_id(changelog->topic_id);
	destination = find_destination(topic);

	if (destination == NULL)
		return;

	version = table_version_get(table, changelog->table_version);
	row = sql_row("SELECT key::text, (key || jsonb_build_object('change', $4, 'rows', $5,"
				  "  'ts_ms', $6, 'definition', $7))::text AS value"
				  " FROM jsonb_build_object('topic', $1, 'table', $2, 'version', $3) key",
				  arg_text(topic->name), arg_text(version->definition->qualified_name),
				  arg_int32(version->version), arg_text(version->change),
				  arg_text(outcome_names[rows]), arg_int64(record_time(version->changed_at)),
				  arg_pointer(JSONBOID, visible_definition(changelog, version->definition)));
	key = utf8_column(row, "key");
	value = utf8_column(row, "value");

	initStringInfo(&batch);
	record_append(&batch, RECORD_DATA, key, (int) strlen(key), value, (int) strlen(value));
	outbox_send(destination->topic_id, &batch);
}

void
publish_present_version(const Changelog *changelog)
{
	if (!changelog_options(changelog)->include_schema_changes)
		return;
	prepare_topic(stream_by_id(topic_by_id(changelog->topic_id)->stream_id));
	publish_schema_change(changelog, followed_table_of_changelog(changelog), ROWS_UNCHANGED);
}
