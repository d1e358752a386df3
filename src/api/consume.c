/*
 * consume.c
 *		cdc.consume(): starts to keep a table in step with a topic.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/catalog.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/varlena.h"

#include "api/args.h"
#include "api/circle.h"
#include "api/consumer.h"
#include "api/source.h"
#include "catalog/names.h"
#include "catalog/topic_state.h"
#include "definition/partition_tree.h"

enum
{
	ARG_TOPIC,
	ARG_TARGET,
	ARG_PARTITIONS,
	ARG_STREAM_TABLE,
	ARG_COLS_TO_DROP,
	ARG_GATEWAY,
	ARG_FORMAT,
	ARG_KEY_COLUMNS,
	ARG_COMPARE,
	ARG_START,
	ARG_OPTIONS,
	ARG_IF_NOT_EXISTS
};

PG_FUNCTION_INFO_V1(cdc_consume);

static void
refuse_target(Oid table, const char *fault, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot consume into %s, which is %s", qualified_relation_name(table), fault),
			errhint("%s", hint));
}

void
check_target_owner(Oid table)
{
	if (!source_is_owned(table))
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(get_rel_relkind(table)),
					   get_rel_name(table));
}

static void
check_target(Oid table)
{
	char kind = get_rel_relkind(table);

	check_target_owner(table);
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		refuse_target(table, "not a table", "Name a table, or one that does not exist yet.");
	if (IsCatalogRelationOid(table) || own_relation(get_rel_name(table)) == table)
		refuse_target(table, "a table of the system or of the extension",
					  "Name a table of your own.");
	if (get_rel_persistence(table) != RELPERSISTENCE_PERMANENT)
		refuse_target(
			table, "temporary or unlogged",
			"Its rows would not last as long as the consumer's offsets. Use a logged table.");
}

TopicExtents
topic_extents(const TopicRef *ref)
{
	TopicExtents topic;

	topic.partitions = scan_try_extents(ref, &topic.extents);
	return topic;
}

int32
first_expired_partition(const Consumer *consumer, TopicExtents topic)
{
	for (int32 i = 0; i < topic.partitions; i++)
	{
		if (consumer_reads(consumer, i) && topic.extents[i].first_offset > 0)
			return i;
	}
	return -1;
}

static void
move_cursors(const Consumer *consumer, TopicExtents topic, bool to_end)
{
	CursorName name = consumer_cursors(consumer);

	for (int32 i = 0; i < topic.partitions; i++)
	{
		LogExtent extent = topic.extents[i];

		if (consumer_reads(consumer, i))
			cursor_set(&name, i, to_end ? extent.next_offset : extent.first_offset, (Position){0});
	}
}

/* The end is that of this moment, so it must be asked for now. */
static void
move_to_end(const Consumer *consumer, const TopicRef *ref, TopicExtents topic)
{
	bool is_new = ref->stream && topic_state_get(ref->topic->id)->partitions == 0;

	if (topic.partitions == 0 && !is_new)
	{
		TopicScan *scan = scan_open(ref);

		topic = (TopicExtents){scan->partitions, scan->extents};
		scan_close(scan);
	}
	move_cursors(consumer, topic, true);
}

void
start_consumer(Consumer *consumer, const TopicRef *ref, TopicExtents topic, const char *start)
{
	bool from_beginning = pg_strcasecmp(start, "beginning") == 0;
	bool from_end = pg_strcasecmp(start, "end") == 0;
	int32 expired = first_expired_partition(consumer, topic);

	if (!from_beginning && !from_end && pg_strcasecmp(start, "earliest") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value \"%s\" for \"start\"", abbreviated(start)),
				errhint("Use beginning, earliest or end."));
	if (from_beginning && expired >= 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("records of topic \"%s\" have expired: partition %d starts at offset %lld",
				   topic_ref_name(ref), expired, (long long) topic.extents[expired].first_offset),
			errhint(
				"To go without them, pass start => 'earliest'. cdc.changelog_resync() sends a table's rows again."));

	/* What expires after this call is missed. Only an unreachable topic is left to the worker. */
	consumer->start =
		from_beginning || from_end || topic.partitions > 0 ? START_BEGINNING : START_EARLIEST;
	consumer->patient_since = start_of_patience();
	consumer_store(consumer);
	if (from_end)
		move_to_end(consumer, ref, topic);
	else if (expired >= 0)
		move_cursors(consumer, topic, false);
}

static char *
nonempty_text_arg(FunctionCallInfo fcinfo, int n)
{
	char *text = optional_text_arg(fcinfo, n);

	return text && text[0] ? text : NULL;
}

static void
refuse_arguments(const char *fault, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", fault),
			errhint("%s", hint));
}

static Consumer *
consumer_from_arguments(FunctionCallInfo fcinfo, const TopicRef *ref)
{
	Consumer *consumer = palloc(sizeof(Consumer));
	ListCell *cell;

	*consumer = (Consumer){
		.creator = GetUserId(),
		.search_path = pstrdup(namespace_search_path),
		.topic_id = ref->topic->id,
		.gateway_id = ref->stream ? 0 : ref->gateway->id,
		.external_name = ref->stream ? NULL : ref->topic->external_name,
		.format = nonempty_text_arg(fcinfo, ARG_FORMAT),
		.stream_table = bool_arg(fcinfo, ARG_STREAM_TABLE),
		.cols_to_drop = text_list_arg(fcinfo, ARG_COLS_TO_DROP),
		.key_columns = text_list_arg(fcinfo, ARG_KEY_COLUMNS),
		.compare = nonempty_text_arg(fcinfo, ARG_COMPARE),
		.options = object_arg(fcinfo, ARG_OPTIONS),
		.failed_partition = -1,
	};

	foreach (cell, consumer->key_columns)
	{
		if (names_include(consumer->cols_to_drop, lfirst(cell)))
			refuse_arguments(
				psprintf("key column \"%s\" cannot be dropped", abbreviated(lfirst(cell))),
				"Take it out of \"cols_to_drop\".");
	}
	if (consumer->compare && consumer->stream_table)
		refuse_arguments("\"compare\" does not go with \"stream_table\"",
						 "A stream table has no stored row to compare with.");
	if (consumer->compare)
		(void) compare_parse(consumer->compare);
	return consumer;
}

static bool
table_is_empty(Oid oid)
{
	Relation table = table_open(oid, NoLock);
	bool empty = !table->rd_rel->relhassubclass;

	if (empty && table->rd_rel->relkind == RELKIND_RELATION)
	{
		TupleTableSlot *slot = table_slot_create(table, NULL);
		TableScanDesc scan = table_beginscan(table, GetActiveSnapshot(), 0, NULL);

		empty = !table_scan_getnextslot(scan, ForwardScanDirection, slot);
		table_endscan(scan);
		ExecDropSingleTupleTableSlot(slot);
	}
	table_close(table, NoLock);
	return empty;
}

static Oid
create_table(RangeVar *name, const ConsumeOptions *options)
{
	Oid schema = RangeVarGetCreationNamespace(name);

	if (options->format == DECODE_DELIMITED)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table \"%s\" does not exist", name->relname),
				errhint("Delimited records carry no types, so create the table first."));
	run_statement(psprintf("CREATE TABLE %s ()",
						   quote_qualified_identifier(get_namespace_name(schema), name->relname)));
	return get_relname_relid(name->relname, schema);
}

static void
check_before_locking(const RangeVar *name, Oid table, Oid previous, void *arg)
{
	if (OidIsValid(table))
		check_target(table);
}

static void
check_no_loop(const Consumer *consumer, const Changelog *changelog)
{
	if (changelog && !changelog->removed && OidIsValid(changelog->source) &&
		(list_member_oid(table_and_ancestors(consumer->target), changelog->source) ||
		 list_member_oid(table_and_ancestors(changelog->source), consumer->target)))
		refuse_arguments(psprintf("table %s feeds the topic, and so cannot consume it",
								  qualified_relation_name(consumer->target)),
						 "Each change would come back for ever. Name another table.");
}

static List *
consumed_partitions_arg(FunctionCallInfo fcinfo, const TopicRef *ref, TopicExtents topic)
{
	int32 known = topic.partitions ? topic.partitions : ref->topic->partitions;
	List *partitions;

	if (PG_ARGISNULL(ARG_PARTITIONS))
		return NIL;
	partitions = partitions_arg(fcinfo, ARG_PARTITIONS, known ? known : MAX_PARTITIONS);
	if (partitions == NIL)
		refuse_arguments("argument \"partitions\" must not be empty",
						 "Leave it out to read all of them.");
	return partitions;
}

static void
notice_capture(Oid target)
{
	ListCell *cell;

	foreach (cell, changelogs_of_table(target))
	{
		const Changelog *changelog = lfirst(cell);

		if (changelog->removed || changelog_options(changelog)->skips_origins)
			continue;
		ereport(
			NOTICE,
			errmsg("table %s is captured, so the rows that are applied are sent on",
				   qualified_relation_name(target)),
			errhint(
				"If they would come back from another server, give its changelog the option \"origin\": \"none\"."));
		return;
	}
}

/* One that has failed on its key to this table has nothing to check any more. */
static void
resume_related_consumers(Oid target)
{
	ListCell *cell;

	foreach (
		cell,
		sql_query(
			"SELECT id FROM cdc.consumer c WHERE failed AND failed_partition >= 0 AND EXISTS (SELECT FROM pg_constraint"
			" WHERE contype = 'f' AND (conrelid, confrelid) IN ((c.target, $1), ($1, c.target)))",
			arg_oid(target)))
	{
		int32 id = row_int32(lfirst(cell), "id");
		Consumer *other = consumer_lock(id, true) ? consumer_by_id(id) : NULL;

		if (other == NULL || !source_is_owned(other->target))
			continue;
		other->failed = false;
		other->last_error = NULL;
		other->failed_partition = -1;
		consumer_store(other);
	}
}

static bool
has_same_choices(const Consumer *a, const Consumer *b)
{
	return row_bool(
		sql_row("SELECT ($1, $3, $5, $7, $9) IS NOT DISTINCT FROM ($2, $4, $6, $8, $10) AS same",
				arg_text(a->format), arg_text(b->format), arg_text_list(a->cols_to_drop),
				arg_text_list(b->cols_to_drop), arg_text_list(a->key_columns),
				arg_text_list(b->key_columns), arg_text(a->compare), arg_text(b->compare),
				arg_pointer(JSONBOID, a->options), arg_pointer(JSONBOID, b->options)),
		"same");
}

static void
replace_consumer(Consumer *present, const Consumer *wanted, const Spec *spec, TopicExtents topic)
{
	const char *name = qualified_relation_name(present->target);

	if (present->topic_id != wanted->topic_id || present->gateway_id != wanted->gateway_id ||
		(wanted->external_name && strcmp(present->external_name, wanted->external_name) != 0))
		refuse_to_replace("the consumer of table", name, "topic");
	if (present->stream_table != wanted->stream_table ||
		!equal(present->partitions, wanted->partitions))
		refuse_to_replace("the consumer of table", name,
						  present->stream_table != wanted->stream_table ? "stream_table" :
																		  "partitions");
	if (has_same_choices(present, wanted))
		return;

	LockRelationOid(present->target, RowExclusiveLock);
	(void) consumer_lock(present->id, true);
	present = still_there(consumer_by_id(present->id), "the consumer of table", name);

	/* Its expression is run with the rights that its creator has checked. */
	present->creator = wanted->creator;
	present->format = wanted->format;
	present->cols_to_drop = wanted->cols_to_drop;
	present->key_columns = wanted->key_columns;
	present->compare = wanted->compare;
	present->options = wanted->options;
	consumer_store(present);
	prepare_target(present, spec, topic);
}

Datum
cdc_consume(PG_FUNCTION_ARGS)
{
	Spec spec = spec_arg(fcinfo, ARG_GATEWAY);
	const Changelog *changelog = topic_ref_changelog(&spec.ref);
	Consumer *consumer = consumer_from_arguments(fcinfo, &spec.ref);
	const ConsumeOptions *options = consume_options(consumer, changelog);
	OnConflict on_conflict = on_conflict_arg(fcinfo, ARG_IF_NOT_EXISTS);
	RangeVar *name = makeRangeVarFromNameList(
		textToQualifiedNameList(cstring_to_text(text_arg(fcinfo, ARG_TARGET))));
	Consumer *present = consumer_of_table(
		RangeVarGetRelidExtended(name, NoLock, RVR_MISSING_OK, check_before_locking, NULL));
	TopicExtents topic;

	require_writable(fcinfo);
	if (present && on_conflict != CONFLICT_REPLACE)
	{
		report_duplicate("the consumer of table", qualified_relation_name(present->target),
						 on_conflict == CONFLICT_SKIP);
		PG_RETURN_OID(present->target);
	}
	topic = topic_extents(&spec.ref);
	consumer->partitions = consumed_partitions_arg(fcinfo, &spec.ref, topic);
	if (present)
	{
		replace_consumer(present, consumer, &spec, topic);
		PG_RETURN_OID(present->target);
	}

	consumer->target = RangeVarGetRelidExtended(name, RowExclusiveLock, RVR_MISSING_OK,
												check_before_locking, NULL);
	consumer->only_columns = pinned_columns(&spec);
	consumer->made_target = !OidIsValid(consumer->target);
	if (consumer->made_target)
	{
		consumer->target = create_table(name, options);
		check_target(consumer->target);
	}
	consumer->began_empty = table_is_empty(consumer->target);
	check_no_loop(consumer, changelog);

	start_consumer(consumer, &spec.ref, topic, text_arg(fcinfo, ARG_START));
	check_no_circle(consumer->target);
	prepare_target(consumer, &spec, topic);
	notice_capture(consumer->target);
	resume_related_consumers(consumer->target);
	PG_RETURN_OID(consumer->target);
}
