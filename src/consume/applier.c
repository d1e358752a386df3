/*
 * applier.c
 *		What each kind of event does to a consumer's table.
 *
 * Every event with a new row inserts or updates, whatever its op: a copy and
 * the changes beside it overlap, and a compacted topic keeps only the last.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "consume/applier.h"
#include "consume/lines.h"
#include "consume/order.h"
#include "consume/plain_record.h"
#include "encode/encoder.h"

/* After how many new rows in a row the next is taken to be new too. */
#define NEW_ROWS_BEFORE_GUESSING 100

static const char *
column_name(const Applier *applier, int column)
{
	return NameStr(TupleDescAttr(applier->builder.target->desc, column)->attname);
}

/* The first of the columns that the row has not, or -1. */
static int
first_missing(const TargetRow *row, const List *columns)
{
	ListCell *cell;

	foreach (cell, columns)
	{
		if (!row->given[lfirst_int(cell)])
			return lfirst_int(cell);
	}
	return -1;
}

/* A key that is no object is the value of the one key column, or a line of all of them. */
static void
read_bare_key(Applier *applier, const Event *event, const List *columns, TargetRow *row)
{
	const ConsumeOptions *options = applier->builder.options;
	const Value *first = event->key.value;
	List *names = NIL;
	int count = 0;
	ListCell *cell;

	if (options->format == DECODE_DELIMITED && first->kind == VALUE_STRING)
	{
		const Value *line = delimited_read(value_text(first), options->separator)->first;

		first = line ? line->first : NULL;
	}
	for (const Value *value = first; value && count <= list_length(columns); count++)
		value = value == event->key.value ? NULL : value->next;
	if (count != list_length(columns))
		return;
	foreach (cell, columns)
		names = lappend(names, (char *) column_name(applier, lfirst_int(cell)));
	(void) row_builder_read(&applier->builder, event, name_values(names, first), row);
}

static void
check_key_fields(const Event *event, const List *columns)
{
	const Value *field = event->key.value->first;
	ListCell *cell;

	foreach (cell, columns)
	{
		if (lfirst_int(cell) < 0)
			bad_record(
				errmsg("key field \"%.*s\" has no column to be stored in",
					   Min(field->name.len, NAMEDATALEN), field->name.data),
				errhint(
					"A key column cannot be dropped or generated. Name other columns with \"key_columns\"."));
		field = field->next;
	}
}

/* Adds the record's key to the row. Returns the columns that identify it, or NIL. */
static const List *
read_key(Applier *applier, const Event *event, TargetRow *row)
{
	RowBuilder *builder = &applier->builder;
	const List *columns = row_builder_key_columns(builder);

	if (value_is(event->key.value, VALUE_OBJECT) && event->key.value->first)
	{
		const List *fields = row_builder_read(builder, event, event->key, row);

		if (columns != NIL || builder->consumer->stream_table)
			return columns;
		check_key_fields(event, fields);
		return fields;
	}

	if (columns == NIL)
		columns = builder->target->primary_key;
	if (event->key.value && first_missing(row, columns) >= 0)
		read_bare_key(applier, event, columns, row);

	/* A keyless source may feed a table that has a key of its own. */
	if (event->op != 0 && builder->consumer->key_columns == NIL && first_missing(row, columns) >= 0)
		return NIL;
	return columns;
}

static void
require_key(const Applier *applier, const TargetRow *row, const List *columns)
{
	int missing = first_missing(row, columns);

	if (columns == NIL)
		bad_record(errmsg("record does not say which row it is about"),
				   errhint("Pass \"key_columns\", or give the table a primary key."));
	if (missing >= 0)
		bad_record(errmsg("record lacks key column \"%s\"", column_name(applier, missing)));
}

/* Without a key, a row is known by all that the event says of its old state. */
static bool
find_by_old_row(Applier *applier, const Event *event)
{
	TargetRow old = target_new_row(applier->builder.target);
	List *columns = NIL;

	if (event->before.value == NULL)
		bad_record(errmsg("record has neither a key nor the old row"),
				   errhint("Give the source table a primary key, or REPLICA IDENTITY FULL."));
	(void) row_builder_read(&applier->builder, event, event->before, &old);
	for (int i = 0; i < applier->builder.target->desc->natts; i++)
	{
		if (old.given[i])
			columns = lappend_int(columns, i);
	}
	return columns != NIL && target_find(applier->builder.target, &old, (TargetKey){columns, true});
}

/* Where the table's key is not the topic's, a change of it is an ordinary update. */
static bool
find_by_old_key(Applier *applier, const Event *event, const List *key)
{
	TargetRow old;

	if (event->before.value == NULL ||
		(applier->builder.consumer->key_columns == NIL && event->key.value))
		return false;
	old = target_new_row(applier->builder.target);
	(void) row_builder_read(&applier->builder, event, event->before, &old);
	return first_missing(&old, key) < 0 &&
		   target_find(applier->builder.target, &old, (TargetKey){key, false});
}

static Datum
converted_as_text(Datum value, Oid type, Form_pg_attribute attribute)
{
	Oid output;
	Oid input;
	Oid parameter;
	bool is_varlena;

	getTypeOutputInfo(type, &output, &is_varlena);
	getTypeInputInfo(attribute->atttypid, &input, &parameter);
	return OidInputFunctionCall(input, OidOutputFunctionCall(output, value), parameter,
								attribute->atttypmod);
}

static void
give_datum(Applier *applier, TargetRow *row, int column, Datum value, Oid type)
{
	Form_pg_attribute attribute = TupleDescAttr(applier->builder.target->desc, column);
	bool fits = attribute->atttypid == type && attribute->atttypmod < 0;

	row->values[column] = fits ? value : converted_as_text(value, type, attribute);
	row->nulls[column] = false;
	row->given[column] = true;
}

static void
stamp(Applier *applier, const Event *event, char op, TargetRow *row)
{
	const RowBuilder *builder = &applier->builder;
	TimestampTz time;

	if (builder->op_column >= 0)
		give_datum(applier, row, builder->op_column,
				   PointerGetDatum(cstring_to_text_with_len(&op, 1)), TEXTOID);
	if (builder->timestamp_column >= 0 && record_timestamptz(event->record, &time))
		give_datum(applier, row, builder->timestamp_column, TimestampTzGetDatum(time),
				   TIMESTAMPTZOID);
}

/* TOAST values of a deleted row may be gone before they are used, so they are fetched. */
static void
keep_moving_row(Applier *applier)
{
	Target *target = applier->builder.target;
	TupleTableSlot *stored = target->stored;
	MemoryContext caller;

	if (applier->moving_context == NULL)
		applier->moving_context = AllocSetContextCreate(applier->builder.context, "cdc key change",
														ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(applier->moving_context);
	slot_getallattrs(stored);
	caller = MemoryContextSwitchTo(applier->moving_context);
	applier->moving = target_new_row(target);
	applier->moving_columns = target->desc->natts;
	applier->moving_types = palloc0(target->desc->natts * sizeof(Oid));
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);

		if (attribute->attlen != -1 || attribute->attisdropped || stored->tts_isnull[i])
			continue;
		applier->moving.values[i] = PointerGetDatum(PG_DETOAST_DATUM_COPY(stored->tts_values[i]));
		applier->moving.given[i] = true;
		applier->moving_types[i] = attribute->atttypid;
	}
	MemoryContextSwitchTo(caller);
}

/* A field that the row has not been given was a placeholder. */
static void
take_moving_values(Applier *applier, const Event *event, const List *fields, TargetRow *row)
{
	ListCell *cell;

	if (applier->moving_columns == 0 || !record_header(event->record, SPAN(OLD_KEY_HEADER)).data)
		return;
	foreach (cell, fields)
	{
		int column = lfirst_int(cell);

		if (column < 0 || column >= applier->moving_columns || row->given[column] ||
			!applier->moving.given[column])
			continue;
		give_datum(applier, row, column, applier->moving.values[column],
				   applier->moving_types[column]);
	}
}

static bool
find_stored_row(Applier *applier, const Event *event, const TargetRow *row, const List *key)
{
	if (key == NIL && event->op != 0)
		return event->op == 'u' && find_by_old_row(applier, event);
	require_key(applier, row, key);
	return find_by_old_key(applier, event, key) ||
		   target_find(applier->builder.target, row, (TargetKey){key, false});
}

/* If it is not new after all, the primary key refuses it. */
static bool
is_likely_new(const Applier *applier, const Event *event, const TargetRow *row, const List *key)
{
	const Target *target = applier->builder.target;

	if (!applier->may_guess || applier->new_rows < NEW_ROWS_BEFORE_GUESSING || !target->can_buffer)
		return false;
	if (applier->builder.consumer->stream_table)
		return true;
	return (event->op == 'c' || event->op == 'r') && event->before.value == NULL &&
		   (key == NIL || (target_is_primary_key(target, key) && first_missing(row, key) < 0));
}

static void
put_row(Applier *applier, const Event *event, Document object)
{
	RowBuilder *builder = &applier->builder;
	const List *key;
	TargetRow row;

	row_builder_fit(builder, event, object);
	row = target_new_row(builder->target);
	take_moving_values(applier, event, row_builder_read(builder, event, object, &row), &row);
	key = read_key(applier, event, &row);
	stamp(applier, event, event->op ? event->op : 'u', &row);

	if (is_likely_new(applier, event, &row, key))
	{
		applier->has_guessed = true;
		target_insert_later(builder->target, &row);
	}
	else if (builder->consumer->stream_table || !find_stored_row(applier, event, &row, key))
	{
		applier->new_rows++;
		target_insert(builder->target, &row);
	}
	else
	{
		Compare *compare = row_builder_compare(builder);

		applier->new_rows = 0;
		if (compare == NULL ||
			!compare_equal(compare, builder->target->stored, target_merge(builder->target, &row)))
			target_update(builder->target, &row);
	}
}

/* A delete or a truncate, in a stream table. */
static void
append_removal(Applier *applier, const Event *event, char op)
{
	RowBuilder *builder = &applier->builder;
	TargetRow row;

	row_builder_fit(builder, event, event->before);
	if (builder->target->desc->natts == 0)
		return;
	row = target_new_row(builder->target);
	if (event->before.value)
		(void) row_builder_read(builder, event, event->before, &row);
	if (op == 'd')
		(void) read_key(applier, event, &row);
	stamp(applier, event, op, &row);
	target_insert(builder->target, &row);
}

static void
delete_row(Applier *applier, const Event *event)
{
	RowBuilder *builder = &applier->builder;
	bool follows_delete = event->op == 0 && applier->has_envelopes;
	const List *key;
	TargetRow row;
	bool found;

	if (builder->consumer->stream_table && !follows_delete)
		append_removal(applier, event, 'd');
	if (builder->consumer->stream_table || builder->target->desc->natts == 0)
		return;

	row = target_new_row(builder->target);
	if (event->before.value &&
		(builder->consumer->key_columns || !value_is(event->key.value, VALUE_OBJECT)))
		(void) row_builder_read(builder, event, event->before, &row);
	key = read_key(applier, event, &row);
	if (follows_delete && (key == NIL || first_missing(&row, key) >= 0))
		return;

	if (key == NIL && event->op != 0)
		found = find_by_old_row(applier, event);
	else
	{
		require_key(applier, &row, key);
		found = target_find(builder->target, &row, (TargetKey){key, false});
	}
	if (found && record_header(event->record, SPAN(NEW_KEY_HEADER)).data)
		keep_moving_row(applier);
	if (found)
		target_delete(builder->target);
}

/*
 * A truncate empties the table where it is first met. Its copies on the other
 * partitions, and whatever arrives late from before it, then have no effect.
 */
static bool
is_truncated(const Consumer *consumer, const Event *event, RecordOrder order)
{
	return (!consumer->stream_table || event->op == 't') &&
		   order_is_truncated(order, consumer->truncated);
}

static void
truncate_table(Applier *applier, const Event *event, RecordOrder order)
{
	if (applier->builder.consumer->stream_table)
		append_removal(applier, event, 't');
	else
		target_delete_all(applier->builder.target);
	applier->builder.consumer->truncated = order;
	applier->notes_changed = true;
}

void
check_record_has_order(const Event *event, const Consumer *consumer, int partitions)
{
	if (event->op == 0 && event->key.value == NULL && partitions > 1 && !consumer->stream_table)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("records with no key have no order across %d partitions", partitions),
				errhint("Give the records a key, or use a topic with one partition."));
}

static void
put_line(void *applier, const Event *event, Document row)
{
	put_row(applier, event, row);
}

static void
put_plain_record(Applier *applier, const Event *event)
{
	check_record_has_order(event, applier->builder.consumer, applier->partitions);
	if (applier->builder.options->format == DECODE_DELIMITED)
		applier->notes_changed |= lines_read(&applier->builder, event, put_line, applier);
	else
		put_row(applier, event, event->value);
}

void
apply_event(Applier *applier, const Event *event, RecordOrder order)
{
	Event plain;

	if (event->is_blank || (event->value.value == NULL && event->key.value == NULL) ||
		is_truncated(applier->builder.consumer, event, order))
		return;
	if (event->op == 0 && applier->builder.options->format != DECODE_DELIMITED)
	{
		plain = plain_record_event(event, applier->builder.target);
		event = &plain;
	}
	else if (event->op != 0 && event->after.value == NULL && event->before.value == NULL)
		refuse_foreign_envelope(event->value.value);
	if (event->value.value)
		applier->has_envelopes = event->op != 0;

	if (event->op == 'd' || event->value.value == NULL)
		delete_row(applier, event);
	else if (event->op == 0)
		put_plain_record(applier, event);
	else if (event->op == 't')
		truncate_table(applier, event, order);
	else if (strchr("cru", event->op) && event->after.value)
		put_row(applier, event, event->after);
	else if (event->op != 'm')
		bad_record(errmsg("envelope has %s",
						  strchr("cru", event->op) ? "no \"after\"" : "an unknown \"op\""));
}
