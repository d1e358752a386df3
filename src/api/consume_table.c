/*
 * consume_table.c
 *		The columns of a new consumer's table, before the worker has read anything.
 *
 * They come from the source table, the schema registry or a record, whichever
 * tells first. If none does, the worker adds them with the first record.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/memutils.h"

#include "api/consumer.h"
#include "catalog/names.h"
#include "consume/applier.h"
#include "consume/plain_record.h"
#include "encode/key.h"

/* How far into a partition a record with a row is looked for. */
#define SAMPLE_RECORDS 100

/* An event that shows what the topic's rows are like. */
typedef struct Sample
{
	const Consumer *consumer;
	const Spec *spec;
	const ConsumeOptions *options;
	bool found;
	Event event;
	Document row;
	const Value *bare_envelope; /* one that has no row, or NULL */
} Sample;

static const Schema *
registered_schema(TopicScan *scan, Subject subject)
{
	char *text = subject.name ? scan_subject(scan, subject.name, subject.version) : NULL;

	if (text == NULL && subject.version != 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("version %d of subject \"%s\" is not in the schema registry",
					   subject.version, subject.name ? abbreviated(subject.name) : ""),
				errhint("Check the spec, and the gateway's schema_registry."));
	return text ?
			   schema_not_null(schema_from_avro(json_read(text_from_utf8(span_of(text)), false))) :
			   NULL;
}

static const Schema *
row_schema(const Schema *value)
{
	const Schema *after = schema_field(value, SPAN("after"));

	return after && schema_field(value, SPAN("op")) ? after : value;
}

static List *
field_names(const Schema *schema)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, schema && schema->kind == SCHEMA_STRUCT ? schema->members : NIL)
		names = lappend(names, span_to_cstring(((SchemaMember *) lfirst(cell))->name));
	return names;
}

List *
pinned_columns(const Spec *spec)
{
	TopicScan *scan;
	List *names;

	if (spec->value.version == 0 && spec->key.version == 0)
		return NIL;
	scan = scan_open(&spec->ref);
	(void) registered_schema(scan, spec->key);
	names = field_names(row_schema(registered_schema(scan, spec->value)));
	scan_close(scan);
	return spec->value.version != 0 ? names : NIL;
}

static Document
document_of(const List *names, const Schema *schema)
{
	return (Document){names ? name_values(names, NULL).value : NULL, schema};
}

static List *
source_key_names(const Changelog *changelog)
{
	Relation table = try_relation_open(changelog->source, AccessShareLock);
	List *names = NIL;
	TableKey key;

	if (table == NULL)
		return NIL;
	key = choose_key(table, changelog->key_columns);
	for (int i = 0; i < key.count; i++)
		names = lappend(
			names,
			pstrdup(NameStr(TupleDescAttr(RelationGetDescr(table), key.numbers[i] - 1)->attname)));
	relation_close(table, AccessShareLock);
	return names;
}

static void
sample_source(Sample *sample, const SourceTable *source, const Changelog *changelog)
{
	Record *record = palloc0(sizeof(Record));
	List *names = NIL;
	ListCell *cell;

	foreach (cell, source->columns)
	{
		const SourceColumn *column = lfirst(cell);

		if (column->is_sent)
			names = lappend(names, column->name);
	}
	record->table_version = source->version;
	sample->event =
		(Event){.record = record, .op = 'c', .key = document_of(source_key_names(changelog), NULL)};
	sample->row = document_of(names, NULL);
	sample->found = true;
}

static void
sample_registry(Sample *sample, TopicScan *scan)
{
	const Schema *row = row_schema(registered_schema(scan, sample->spec->value));
	const Schema *key = row ? registered_schema(scan, sample->spec->key) : NULL;

	sample->event = (Event){
		.record = palloc0(sizeof(Record)), .op = 'c', .key = document_of(field_names(key), key)};
	sample->row = document_of(field_names(row), row);
	sample->found = sample->row.value != NULL;
}

static void
sample_partition(Sample *sample, TopicScan *scan, int32 partition)
{
	Decoder *decoder = decoder_create(sample->options->format, sample->options->separator);
	const Event *event = &sample->event;
	const Record *record;
	int32 id;

	scan_partition(scan, partition, scan->extents[partition].first_offset);
	for (int i = 0; i < SAMPLE_RECORDS && !sample->found && (record = scan_next(scan)) != NULL; i++)
	{
		while (decoder_lacks_schema(decoder, record, &id))
			decoder_add_schema(decoder, id, scan_schema(scan, id));
		decode_event(decoder, memcpy(palloc(record->size), record, record->size), &sample->event);
		sample->row = event->op ? event->after : event->value;
		sample->found = sample->row.value && !event->is_blank;
		if (event->op != 0 && sample->row.value == NULL && event->before.value == NULL)
			sample->bare_envelope = event->value.value;
	}
}

static void
sample_topic(void *arg)
{
	Sample *sample = arg;
	const TopicRef *ref = &sample->spec->ref;
	DecodeFormat format = sample->options->format;
	TopicScan *scan = scan_open(ref);

	if (sample->consumer->made_target && sample->spec->value.name &&
		ref->gateway->schema_registry && (format == DECODE_ANY || format == DECODE_AVRO))
		sample_registry(sample, scan);
	for (int32 i = 0; i < scan->partitions && !sample->found; i++)
	{
		if (consumer_reads(sample->consumer, i))
			sample_partition(sample, scan, i);
	}
	scan_close(scan);
}

static void
check_dropped_columns(const Consumer *consumer, const Sample *sample, bool is_complete)
{
	ListCell *cell;

	foreach (cell, consumer->cols_to_drop)
	{
		List *name = list_make1(lfirst(cell));
		bool exists = !is_complete;

		for (const Value *field = sample->event.key.value && consumer->key_columns == NIL ?
									  sample->event.key.value->first :
									  NULL;
			 field; field = field->next)
		{
			if (names_include(name, span_to_cstring(field->name)))
				ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("key column \"%s\" cannot be dropped", (char *) lfirst(cell)),
						errhint("Take it out of \"cols_to_drop\"."));
		}
		for (const Value *field = sample->row.value ? sample->row.value->first : NULL; field;
			 field = field->next)
			exists |= names_include(name, span_to_cstring(field->name));
		if (!exists)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("\"cols_to_drop\" names \"%s\", which is no column of the topic",
						   abbreviated(lfirst(cell))),
					errhint("Check its spelling."));
	}
}

static void
check_columns(RowBuilder *builder)
{
	const List *key = row_builder_key_columns(builder);
	const char *trigger = target_altering_trigger(builder->target);

	if (trigger)
		ereport(
			NOTICE,
			errmsg("trigger \"%s\" can change the rows that are applied to table %s", trigger,
				   builder->target->name),
			errhint(
				"With options => '{\"triggers\": \"replica\"}' only those fire that logical replication would."));
	(void) row_builder_compare(builder);
	if (builder->consumer->stream_table)
		return;
	if (key == NIL && builder->target->primary_key == NIL &&
		builder->options->format == DECODE_DELIMITED)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("delimited records need a key, and table %s has no primary key",
					   builder->target->name),
				errhint("Pass \"key_columns\"."));
	if (key != NIL && RelationGetIndexList(builder->target->relation) == NIL)
		ereport(WARNING,
				errmsg("table %s has no index, so each record will scan it", builder->target->name),
				errhint("Give it a primary key on the key columns."));
}

static void
fit_to_sample(void *arg)
{
	Sample *sample = arg;
	RowBuilder builder = {.consumer = (Consumer *) sample->consumer,
						  .options = sample->options,
						  .source = &(SourceCache){0}};

	row_builder_open(&builder);
	row_builder_fit(&builder, &sample->event, sample->row);
	row_builder_close(&builder);
}

void
prepare_target(Consumer *consumer, const Spec *spec, TopicExtents topic)
{
	const Changelog *changelog = topic_ref_changelog(&spec->ref);
	SourceCache source = {.context = AllocSetContextCreate(CurrentMemoryContext, "cdc source table",
														   ALLOCSET_SMALL_SIZES),
						  .topic_id = changelog ? changelog->topic_id : 0};
	const SourceTable *table = source_table(&source, 1);
	RowBuilder builder = {
		.consumer = consumer, .options = consume_options(consumer, changelog), .source = &source};
	Sample sample = {.consumer = consumer, .spec = spec, .options = builder.options};
	int partitions = consumer->partitions ? list_length(consumer->partitions) : topic.partitions;

	/* A record that cannot be read is the worker's to report, as it can then be skipped. */
	if (changelog && table)
		sample_source(&sample, table, changelog);
	else if (topic.partitions > 0 && transaction_try(sample_topic, &sample) != NULL)
		sample.found = false;

	if (consumer->made_target)
		refuse_foreign_envelope(sample.found ? sample.event.value.value : sample.bare_envelope);
	if (sample.found)
	{
		check_record_has_order(&sample.event, consumer, partitions);
		check_dropped_columns(consumer, &sample, table != NULL);
	}
	if (consumer->made_target && !table && sample.found && value_is(sample.row.value, VALUE_OBJECT))
		(void) transaction_try(fit_to_sample, &sample);

	row_builder_open(&builder);
	if (consumer->made_target && table)
		row_builder_fit(&builder, &sample.event, sample.row);
	else if (!consumer->made_target)
		row_builder_fit(&builder, &(Event){.record = palloc0(sizeof(Record))}, (Document){0});
	if (builder.target->desc->natts > 0)
		check_columns(&builder);
	row_builder_close(&builder);
}
