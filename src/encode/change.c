/*
 * change.c
 *		Which events a change gives, by the filter, the options and its keys.
 */
#include "postgres.h"

#include "encode/deferrable_keys.h"
#include "encode/encoder_internal.h"

/* Marks, in ErrorData.constraint_name, an error that the filter raised. */
#define FILTER_MARK "filter"

typedef struct ChangeEncoding
{
	Encoder *encoder;
	const Change *change;
	Batch *out;
	RowView before;
	RowView after;
	int events;
	bool in_filter;
} ChangeEncoding;

/* Notes where an error came from, for encoder_describe_error(). */
static void
note_error_source(void *arg)
{
	if (((ChangeEncoding *) arg)->in_filter)
		err_generic_string(PG_DIAG_CONSTRAINT_NAME, FILTER_MARK);
	else if (column_in_hand != NULL)
		err_generic_string(PG_DIAG_COLUMN_NAME, column_in_hand);
}

char *
encoder_describe_error(const ErrorData *error)
{
	/* The message before its arguments, which may be row data, were filled in. */
	const char *pattern = error->message_id ? error->message_id : "";
	int len = (int) strcspn(pattern, "%:");
	const char *subject = "could not encode a row";

	if (error->sqlerrcode == ERRCODE_CDC_UNENCODABLE)
		return psprintf("%s. %s", error->message, error->hint);

	if (error->constraint_name && strcmp(error->constraint_name, FILTER_MARK) == 0)
		subject = "could not evaluate the filter";
	else if (error->column_name)
		subject = psprintf("could not encode column \"%s\"", error->column_name);
	return psprintf("%s: %.*s%s (SQLSTATE %s)", subject, len, pattern, pattern[len] ? "..." : "",
					unpack_sql_state(error->sqlerrcode));
}

static void
emit(ChangeEncoding *encoding, OutputEvent event)
{
	encoding->events +=
		emit_event(encoding->encoder, encoding->change, &event, encoding->events, encoding->out);
}

static void
refuse_unlogged_filter(const Encoder *encoder)
{
	ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
			errmsg("the filter reads a column that the replica identity of table \"%s\" does not "
				   "log",
				   encoder->table_name),
			errhint("Call cdc.changelog_repair() or cdc.changelog_resync(), which set it again."));
}

static bool
passes(ChangeEncoding *encoding, const RowView *row)
{
	Encoder *encoder = encoding->encoder;
	const Bitmapset *columns;
	bool result;

	if (encoder->filter == NULL)
		return true;

	columns = filter_column_numbers(encoder->filter);
	for (int number = 0; (number = bms_next_member(columns, number)) > 0;)
		if (row->image == NULL || (!row->is_copied && bms_is_member(number, encoder->toastable) &&
								   is_unchanged_toast(row->image, (AttrNumber) number)))
			refuse_unlogged_filter(encoder);

	encoding->in_filter = true;
	result = filter_passes(encoder->filter, row->image);
	encoding->in_filter = false;
	return result;
}

/* For updates and deletes. False if the old row is not logged, and neither is wanted. */
static bool
check_old_row_is_logged(const ChangeEncoding *encoding)
{
	const Encoder *encoder = encoding->encoder;
	const Change *change = encoding->change;
	const TableKey *key = &encoder->layout->key;

	if (unlikely(encoder->outbox != NULL))
	{
		if (change->op == 'u' && encoder->options->outbox->fails_on_update)
			ereport(ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
					errmsg("a row of outbox table \"%s\" was updated", encoder->table_name),
					errhint("Step over it with cdc.changelog_skip()."));
		return false;
	}
	if (change->identity_is_full)
		return true;
	if (encoder->requires_logged_key && needs_old_rows(encoder->options) &&
		(key->count == 0 || key->is_deferrable || !bms_is_subset(key->set, change->identity)))
		ereport(
			ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
			errmsg("the replica identity of table \"%s\" no longer logs which row was changed",
				   encoder->table_name),
			errhint("Call cdc.changelog_repair() or cdc.changelog_resync(), which set it again."));
	if (unlikely(change->is_locked_out))
		ereport(
			ERROR, errcode(ERRCODE_CDC_UNENCODABLE),
			errmsg(
				"a lock on table \"%s\" kept a large value from being read for longer than cdc.outage_timeout",
				encoder->table_name),
			errhint("Call cdc.changelog_repair()."));
	if (encoder->filter == NULL ||
		bms_is_subset(filter_column_numbers(encoder->filter), change->identity))
		return true;
	if (needs_old_rows(encoder->options))
		refuse_unlogged_filter(encoder);
	return false;
}

/* Telling rows with the same key apart takes the whole old row. */
static bool
has_deferrable_key(const ChangeEncoding *encoding)
{
	return encoding->encoder->layout->key.is_deferrable && encoding->change->identity_is_full &&
		   encoding->change->op != 'r';
}

static KeyedRow
keyed_row_of(const Encoder *encoder, const RowView *row)
{
	const Layout *layout = encoder->layout;
	uint64 key = row_hash(layout->key_columns, layout->syntax, row, encoder->topic_id);

	return (KeyedRow){encoder->topic_id, encoder->table_version, key,
					  row_hash(layout->columns, layout->syntax, row, key)};
}

static void
create_row(ChangeEncoding *encoding, char op, const RowView *other)
{
	if (has_deferrable_key(encoding))
		deferrable_key_insert(encoding->change->source,
							  keyed_row_of(encoding->encoder, &encoding->after));
	emit(encoding, (OutputEvent){.op = op, .after = &encoding->after, .other = other});
}

/* Returns false if the key must stay, because another row has taken it. */
static bool
delete_row(ChangeEncoding *encoding, const RowView *other)
{
	const RowView *before = encoding->before.image ? &encoding->before : NULL;

	if (before && has_deferrable_key(encoding) &&
		deferrable_key_delete(encoding->change->source, keyed_row_of(encoding->encoder, before)))
		return false;
	emit(encoding, (OutputEvent){.op = 'd', .before = before, .other = other});
	return true;
}

/* Takes the new row's unchanged TOAST values from the old row, as far as that has them. */
static void
complete_new_row(ChangeEncoding *encoding)
{
	Encoder *encoder = encoding->encoder;
	const RowImage *after = encoding->after.image;
	const RowView *before = &encoding->before;

	for (int number = 0; (number = bms_next_member(encoder->toastable, number)) > 0;)
	{
		if (!is_unchanged_toast(after, (AttrNumber) number) || before->image->nulls[number - 1] ||
			(before->logged && !bms_is_member(number, before->logged)))
			continue;
		if (encoding->after.image == after)
		{
			memcpy(encoder->completed.values, after->values, encoder->natts * sizeof(Datum));
			encoder->completed.nulls = after->nulls;
			encoding->after.image = &encoder->completed;
		}
		encoder->completed.values[number - 1] = before->image->values[number - 1];
	}
}

/* Whether the update is known to leave these columns as they were, or to alter them. */
static bool
can_compare(const ChangeEncoding *encoding, const List *columns)
{
	return row_has_columns(&encoding->before, columns) &&
		   row_has_columns(&encoding->after, columns);
}

static bool
stay_alike(const ChangeEncoding *encoding, const List *columns)
{
	return rows_look_alike(columns, encoding->encoder->layout->syntax, &encoding->before,
						   &encoding->after);
}

/* For a row that is inside the filter before and after. */
static void
update_row(ChangeEncoding *encoding)
{
	Encoder *encoder = encoding->encoder;
	const Layout *layout = encoder->layout;
	const RowView *before = encoding->before.image ? &encoding->before : NULL;

	if (can_compare(encoding, layout->key_columns) && !stay_alike(encoding, layout->key_columns))
	{
		create_row(encoding, 'c', delete_row(encoding, &encoding->after) ? before : NULL);
		return;
	}
	if (encoder->options->skip_unchanged && can_compare(encoding, layout->columns) &&
		stay_alike(encoding, layout->columns))
		return;

	if (before && has_deferrable_key(encoding))
		deferrable_key_update(encoding->change->source, keyed_row_of(encoder, before),
							  keyed_row_of(encoder, &encoding->after));
	emit(encoding, (OutputEvent){.op = 'u', .before = before, .after = &encoding->after});
}

static void
encode_update(ChangeEncoding *encoding)
{
	bool has_before = encoding->before.image != NULL;
	bool is_inside;
	bool was_inside;

	if (has_before)
		complete_new_row(encoding);

	/* With no old row, the identity's columns did not change, and so nor did the filter's. */
	is_inside = passes(encoding, &encoding->after);
	was_inside = has_before ? passes(encoding, &encoding->before) : is_inside;

	if (was_inside && is_inside)
		update_row(encoding);
	else if (was_inside)
		delete_row(encoding, NULL);
	else if (is_inside)
		create_row(encoding, 'c', NULL);
}

int
encoder_encode(Encoder *encoder, const Change *change, Batch *out)
{
	ChangeEncoding encoding = {
		.encoder = encoder,
		.change = change,
		.out = out,
		.before = {.image = change->before,
				   .logged = change->identity_is_full ? NULL : change->identity},
		.after = {.image = change->after, .is_copied = change->op == 'r'},
	};
	ErrorContextCallback callback = {error_context_stack, note_error_source, &encoding};

	column_in_hand = NULL;
	error_context_stack = &callback;
	switch (change->op)
	{
		case 'u':
			if (check_old_row_is_logged(&encoding))
				encode_update(&encoding);
			break;
		case 'd':
			if (check_old_row_is_logged(&encoding) && passes(&encoding, &encoding.before))
				delete_row(&encoding, NULL);
			break;
		case 't':
			if (encoder->layout->key.is_deferrable)
				deferrable_keys_truncate(change->source, encoder->topic_id);
			emit(&encoding, (OutputEvent){.op = 't'});
			break;
		default:
			if (passes(&encoding, &encoding.after))
				create_row(&encoding, change->op, NULL);
			break;
	}
	error_context_stack = callback.previous;
	return encoding.events;
}

void
encoder_encode_stale_key(Encoder *encoder, const ChangeSource *source, Span key, const List *fields,
						 Batch *out)
{
	Change change = {.op = 'd', .source = source, .lsn = source->commit_lsn, .forced = true};

	(void) emit_event(
		encoder, &change,
		&(OutputEvent){.op = 'd', .before = &(RowView){.raw = fields}, .raw_key = key}, 0, out);
}
