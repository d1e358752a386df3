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

Datum
cdc_consume(PG_FUNCTION_ARGS)
{
	Spec spec = spec_arg(fcinfo, ARG_GATEWAY);
	const Changelog *changelog = topic_ref_changelog(&spec.ref);
	Consumer *consumer = consumer_from_arguments(fcinfo, &spec.ref);
	const ConsumeOptions *options = consume_options(consumer, changelog);
	RangeVar *name = makeRangeVarFromNameList(
		textToQualifiedNameList(cstring_to_text(text_arg(fcinfo, ARG_TARGET))));
	TopicExtents topic;

	require_writable(fcinfo);
	consumer->target = RangeVarGetRelidExtended(name, RowExclusiveLock, RVR_MISSING_OK,
												check_before_locking, NULL);
	if (OidIsValid(consumer->target) && consumer_of_table(consumer->target))
	{
		report_duplicate("the consumer of table", qualified_relation_name(consumer->target),
						 bool_arg(fcinfo, ARG_IF_NOT_EXISTS));
		PG_RETURN_OID(consumer->target);
	}

	topic = topic_extents(&spec.ref);
	consumer->partitions = consumed_partitions_arg(fcinfo, &spec.ref, topic);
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
	prepare_target(consumer, &spec, topic);
	PG_RETURN_OID(consumer->target);
}
