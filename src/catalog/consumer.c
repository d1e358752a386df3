/*
 * consumer.c
 *		The catalog of consumers.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "catalog/consumer.h"
#include "catalog/rows.h"

#define LIVE_CONSUMERS \
	"SELECT c.*, EXISTS (SELECT FROM cdc.started_consumer s WHERE s.id = c.id) AS started " \
	"FROM cdc.consumer c JOIN pg_class r ON r.oid = c.target"

static List *
row_int_list(const Row *row, const char *column)
{
	ArrayType *array = (ArrayType *) row_bytea(row, column);
	List *list = NIL;

	for (int i = 0; array && i < ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)); i++)
		list = lappend_int(list, ((int32 *) ARR_DATA_PTR(array))[i]);
	return list;
}

static SqlArg
arg_int_list(const List *list)
{
	Datum *elements = palloc(list_length(list) * sizeof(Datum));
	ListCell *cell;

	foreach (cell, list)
		elements[foreach_current_index(cell)] = Int32GetDatum(lfirst_int(cell));
	return arg_pointer(INT4ARRAYOID, list ? construct_array(elements, list_length(list), INT4OID,
															sizeof(int32), true, TYPALIGN_INT) :
											NULL);
}

static Consumer *
consumer_from_row(const Row *row)
{
	Consumer *consumer;

	if (row == NULL)
		return NULL;
	consumer = palloc(sizeof(Consumer));
	*consumer = (Consumer){
		.id = row_int32(row, "id"),
		.revision = row_int32(row, "revision"),
		.target = row_oid(row, "target"),
		.made_target = row_bool(row, "made_target"),
		.began_empty = row_bool(row, "began_empty"),
		.creator = row_oid(row, "creator"),
		.search_path = row_text(row, "search_path"),
		.topic_id = row_int32(row, "topic_id"),
		.gateway_id = row_int32(row, "gateway_id"),
		.external_name = row_text(row, "external_name"),
		.partitions = row_int_list(row, "partitions"),
		.start = row_bool(row, "from_earliest") ? START_EARLIEST : START_BEGINNING,
		.format = row_text(row, "format"),
		.stream_table = row_bool(row, "stream_table"),
		.only_columns = row_text_list(row, "only_columns"),
		.cols_to_drop = row_text_list(row, "cols_to_drop"),
		.key_columns = row_text_list(row, "key_columns"),
		.compare = row_text(row, "compare"),
		.options = row_jsonb(row, "options"),
		.paused = row_bool(row, "paused"),
		.patient_since = row_int64(row, "patient_since"),
		.failed = row_bool(row, "failed"),
		.last_error = row_text(row, "last_error"),
		.failed_partition = row_int32(row, "failed_partition"),
		.failed_offset = row_int64(row, "failed_offset"),
		.header = row_text_list(row, "header"),
		.truncated = {{row_int64(row, "truncated_epoch"), row_int64(row, "truncated_lsn"),
					   row_int64(row, "truncated_ordinal")},
					  row_int64(row, "truncated_time")},
		.source_version = row_int32(row, "source_version"),
	};
	if (row_has(row, "skipped"))
	{
		consumer->stream_consumer_id = row_int32(row, "stream_consumer_id");
		consumer->skipped = row_text_list(row, "skipped");
	}
	if (!row_bool(row, "started") && !consumer->failed)
	{
		consumer->failed = true;
		consumer->last_error =
			"it was restored from a dump; once the restore has ended, call cdc.consumer_resume()";
	}
	return consumer;
}

Consumer *
consumer_by_id(int32 id)
{
	return consumer_from_row(sql_row(LIVE_CONSUMERS " WHERE c.id = $1", arg_int32(id)));
}

Consumer *
consumer_of_table(Oid target)
{
	return consumer_from_row(sql_row(LIVE_CONSUMERS " WHERE c.target = $1", arg_oid(target)));
}

List *
consumers_all(void)
{
	List *rows = sql_query(LIVE_CONSUMERS " ORDER BY c.id");
	ListCell *cell;

	foreach (cell, rows)
		lfirst(cell) = consumer_from_row(lfirst(cell));
	return rows;
}

bool
table_is_live(Oid table)
{
	ListCell *cell;

	foreach (cell,
			 lcons_oid(table, get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL))
	{
		const Row *row = row_find("consumer", "consumer_target_key", arg_oid(lfirst_oid(cell)));

		if (row && !row_bool(row, "stream_table"))
			return true;
	}
	return false;
}

bool
consumer_creator_owns_target(const Consumer *consumer)
{
	return SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(consumer->creator)) &&
		   cdc_is_owner_of_relation(consumer->target, consumer->creator);
}

TopicRef
consumer_topic_ref(const Consumer *consumer)
{
	Topic *topic = consumer->topic_id ? topic_by_id(consumer->topic_id) : NULL;
	Stream *stream = topic ? stream_by_id(topic->stream_id) : NULL;
	Gateway *gateway = consumer->gateway_id ? gateway_by_id(consumer->gateway_id) : NULL;

	if (stream == NULL && gateway == NULL)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the consumer's topic was deleted concurrently"), errhint("Try again."));
	return stream ? topic_ref_of_topic(stream, topic) :
					topic_ref_on_gateway(gateway, consumer->external_name);
}

CursorName
consumer_cursors(const Consumer *consumer)
{
	return (CursorName){consumer->id, "", ""};
}

bool
consumer_reads(const Consumer *consumer, int32 partition)
{
	return consumer->partitions == NIL || list_member_int(consumer->partitions, partition);
}

Cursor
consumer_cursor(const Consumer *consumer, int32 partition, int64 extent_start)
{
	CursorName name = consumer_cursors(consumer);
	Cursor cursor = cursor_get(&name, partition);

	if (cursor.next_offset < 0)
		cursor.next_offset = consumer->start == START_EARLIEST ? extent_start : 0;
	return cursor;
}

bool
consumer_lock(int32 id, bool wait)
{
	return cursor_lock(&(CursorName){id, "", ""}, 0, wait);
}

static void
insert_consumer(Consumer *consumer)
{
	Row *row = sql_row(
		"INSERT INTO cdc.consumer (target, made_target, creator, search_path, topic_id, gateway_id,"
		" external_name, partitions, stream_table, only_columns)"
		" VALUES ($1, $2, $3, $4, NULLIF($5, 0), NULLIF($6, 0), $7, $8, $9, $10) RETURNING id",
		arg_oid(consumer->target), arg_bool(consumer->made_target), arg_oid(consumer->creator),
		arg_text(consumer->search_path), arg_int32(consumer->topic_id),
		arg_int32(consumer->gateway_id), arg_text(consumer->external_name),
		arg_int_list(consumer->partitions), arg_bool(consumer->stream_table),
		arg_text_list(consumer->only_columns));

	consumer->id = row_int32(row, "id");
}

void
consumer_store(Consumer *consumer)
{
	if (consumer->id == 0)
		insert_consumer(consumer);
	sql_execute(
		"UPDATE cdc.consumer SET revision = revision + 1, creator = $2, from_earliest = $3,"
		" paused = $4, began_empty = $5, patient_since = $6, format = $7, cols_to_drop = $8,"
		" key_columns = $9, compare = $10, options = $11, stream_consumer_id = NULLIF($12, 0), skipped = $13 WHERE id = $1",
		arg_int32(consumer->id), arg_oid(consumer->creator),
		arg_bool(consumer->start == START_EARLIEST), arg_bool(consumer->paused),
		arg_bool(consumer->began_empty), arg_int64(consumer->patient_since),
		arg_text(consumer->format), arg_text_list(consumer->cols_to_drop),
		arg_text_list(consumer->key_columns), arg_text(consumer->compare),
		arg_pointer(JSONBOID, consumer->options), arg_int32(consumer->stream_consumer_id),
		arg_text_list(consumer->skipped));
	sql_execute("INSERT INTO cdc.started_consumer VALUES ($1) ON CONFLICT DO NOTHING",
				arg_int32(consumer->id));
	consumer_store_notes(consumer);
}

void
consumer_store_notes(const Consumer *consumer)
{
	Position truncated = consumer->truncated.position;

	sql_execute("UPDATE cdc.consumer SET failed = $2, last_error = $3, failed_partition = $4,"
				" failed_offset = $5, header = $6, truncated_epoch = $7, truncated_lsn = $8,"
				" truncated_ordinal = $9, truncated_time = $10, source_version = $11"
				" WHERE id = $1",
				arg_int32(consumer->id), arg_bool(consumer->failed), arg_text(consumer->last_error),
				arg_int32(consumer->failed_partition), arg_int64(consumer->failed_offset),
				arg_text_list(consumer->header), arg_int64(truncated.epoch),
				arg_int64((int64) truncated.lsn), arg_int64((int64) truncated.ordinal),
				arg_int64(consumer->truncated.source_time), arg_int32(consumer->source_version));
}

void
consumer_delete(int32 id)
{
	sql_execute("DELETE FROM cdc.consumer WHERE id = $1", arg_int32(id));
	(void) cursors_delete(&(CursorName){id, NULL, NULL});
}

/* Looks first, since even a DELETE of no row counts as a change of configuration. */
void
consumers_sweep(void)
{
	List *rows = sql_query("SELECT id FROM cdc.consumer c"
						   " WHERE NOT EXISTS (SELECT FROM pg_class r WHERE r.oid = c.target)");
	ListCell *cell;

	foreach (cell, rows)
	{
		if (consumer_lock(row_int32(lfirst(cell), "id"), false))
			consumer_delete(row_int32(lfirst(cell), "id"));
	}
}
