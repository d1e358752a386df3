/*
 * lines.c
 *		The lines of a delimited topic as rows.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "apply/lines.h"

static int
count_fields(const Value *line, bool *all_null)
{
	int count = 0;

	*all_null = true;
	foreach_member(field, line)
	{
		*all_null &= field->kind == VALUE_NULL;
		count++;
	}
	return count;
}

static char *
as_name(const Value *field)
{
	Span text = field->text;

	while (text.len > 0 && isspace((unsigned char) text.data[0]))
		text = (Span){text.data + 1, text.len - 1};
	while (text.len > 0 && isspace((unsigned char) text.data[text.len - 1]))
		text.len--;
	return text.len > 0 ? span_to_cstring(text) : "";
}

/* The columns that a line holds where no header says. A changelog sends generated ones too. */
static List *
table_names(const Intake *intake, bool with_generated)
{
	TupleDesc desc = intake->target->desc;
	List *names = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!attribute->attisdropped && i != intake->op_column && i != intake->timestamp_column &&
			(with_generated || !attribute->attgenerated))
			names = lappend(names, NameStr(attribute->attname));
	}
	return names;
}

/* Without a header so far, all names must be there: one word alone may well be data. */
static bool
looks_like_header(const Intake *intake, const Value *line, int count, const List *names)
{
	List *seen = NIL;

	foreach_member(field, line)
	{
		char *name = as_name(field);

		if (names_include(seen, name) ||
			(!names_include(names, name) && !names_include(intake->consumer->cols_to_drop, name) &&
			 find_column(intake->target->desc, name) < 0))
			return false;
		seen = lappend(seen, name);
	}
	return count > 1 || list_length(names) == 1;
}

static void
take_header(Intake *intake, const Value *line, int count)
{
	MemoryContext caller = MemoryContextSwitchTo(intake->context);
	Consumer *consumer = intake->consumer;
	ListCell *cell;

	if (count > MaxHeapAttributeNumber)
		bad_record(errmsg("header line has more than %d fields", MaxHeapAttributeNumber));
	consumer->header = NIL;
	foreach_member(field, line) consumer->header = lappend(consumer->header, as_name(field));
	MemoryContextSwitchTo(caller);

	/* Spreadsheets save empty columns on the right. */
	while (*(char *) llast(consumer->header) == '\0' && list_length(consumer->header) > 1)
		consumer->header = list_delete_last(consumer->header);

	foreach (cell, consumer->key_columns ? intake_key_columns(intake) : intake->target->primary_key)
	{
		const char *name = NameStr(TupleDescAttr(intake->target->desc, lfirst_int(cell))->attname);

		if (!consumer->stream_table && !names_include(consumer->header, name))
			bad_record(
				errmsg("header line lacks key column \"%s\"", name),
				errhint(
					"Check the options \"header\" and \"separator\", and send no title above the header."));
	}
}

static bool
is_empty_from(const Value *line, int first)
{
	foreach_member(field, line)
	{
		if (first-- <= 0 && field->kind != VALUE_NULL)
			return false;
	}
	return true;
}

Document
line_as_row(Intake *intake, const Event *event, const Value *line, bool *header_changed)
{
	HeaderRule rule = intake->options->header;
	bool from_changelog = record_table_version(event->record) != 0;
	List *names =
		intake->consumer->header ? intake->consumer->header : table_names(intake, from_changelog);
	bool all_null;
	int count = count_fields(line, &all_null);

	if (all_null && !from_changelog)
		return (Document){0};
	if ((rule == HEADER_FIRST && intake->consumer->header == NIL) ||
		(rule != HEADER_NONE && !from_changelog && looks_like_header(intake, line, count, names)))
	{
		take_header(intake, line, count);
		*header_changed = true;
		return (Document){0};
	}

	/* A changelog's older records lack the columns that were added since. */
	if (count < list_length(names) && from_changelog)
		names = list_truncate(list_copy(names), count);
	if (count < list_length(names) ||
		(count > list_length(names) &&
		 (from_changelog || !is_empty_from(line, list_length(names)))))
		bad_record(errmsg_plural("line has %d field, but %d are expected",
								 "line has %d fields, but %d are expected", count, count,
								 list_length(names)),
				   errhint("Check the option \"separator\", and quote fields that hold it."));
	return name_values(names, line->first);
}
