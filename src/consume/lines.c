/*
 * lines.c
 *		The lines of a delimited topic as rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "consume/lines.h"

static int
count_fields(const Value *line)
{
	int count = 0;

	foreach_member (field, line)
		count++;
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

/* The first key column that is not among the names, or NULL. */
static const char *
missing_key_name(Intake *intake, const List *names)
{
	ListCell *cell;

	if (intake->consumer->stream_table)
		return NULL;
	foreach (cell, intake->consumer->key_columns ? intake_key_columns(intake) :
												   intake->target->primary_key)
	{
		const char *name = NameStr(TupleDescAttr(intake->target->desc, lfirst_int(cell))->attname);

		if (!names_include(names, name))
			return name;
	}
	return NULL;
}

/* One word alone may well be data. A few new names are allowed beside those of the key. */
static bool
looks_like_header(Intake *intake, const Value *line, const List *names)
{
	List *known = NIL;
	int others = 0;

	foreach_member (field, line)
	{
		char *name = as_name(field);

		if (name[0] == '\0')
			continue;
		if (names_include(known, name))
			return false;
		if (names_include(names, name) || names_include(intake->consumer->cols_to_drop, name) ||
			find_column(intake->target->desc, name) >= 0)
			known = lappend(known, name);
		else if (2 * ++others > list_length(names))
			return false;
	}
	if (others > 0 && (others >= list_length(known) || missing_key_name(intake, known)))
		return false;
	return list_length(known) >= Min(list_length(names), 2);
}

static void
take_header(Intake *intake, const Value *line, int count)
{
	MemoryContext caller = MemoryContextSwitchTo(intake->context);
	Consumer *consumer = intake->consumer;
	const char *missing;

	if (count > MaxHeapAttributeNumber)
		bad_record(errmsg("header line has more than %d fields", MaxHeapAttributeNumber));
	consumer->header = NIL;
	foreach_member (field, line)
		consumer->header = lappend(consumer->header, as_name(field));
	MemoryContextSwitchTo(caller);

	/* Spreadsheets save empty columns on the right. */
	while (*(char *) llast(consumer->header) == '\0' && list_length(consumer->header) > 1)
		consumer->header = list_delete_last(consumer->header);

	missing = missing_key_name(intake, consumer->header);
	if (missing)
		bad_record(errmsg("header line lacks key column \"%s\"", missing),
				   errhint("Check the options \"header\" and \"separator\", and send no title "
						   "above the header."));
}

static bool
is_empty_from(const Value *line, int first)
{
	foreach_member (field, line)
	{
		if (first-- <= 0 && field->kind != VALUE_NULL)
			return false;
	}
	return true;
}

static void
refuse_count(int count, const List *names)
{
	bad_record(errmsg_plural("line has %d field, but %d are expected",
							 "line has %d fields, but %d are expected", count, count,
							 list_length(names)),
			   errhint("Check the option \"separator\", and quote fields that hold it."));
}

/* Only a source in this database tells the names. Elsewhere, columns can only have been added. */
static List *
changelog_names(Intake *intake, int32 version, int count)
{
	List *names = source_field_names(source_table(intake->source, version), version);

	if (list_length(names) != count)
		names = list_truncate(table_names(intake, true), count);
	if (list_length(names) != count)
		refuse_count(count, names);
	return names;
}

static Document
line_as_row(Intake *intake, const Event *event, const Value *line, bool *header_changed)
{
	HeaderRule rule = intake->options->header;
	int32 version = record_table_version(event->record);
	int count = count_fields(line);
	List *names = intake->consumer->header;

	if (version != 0)
		return name_values(changelog_names(intake, version, count), line->first);
	if (is_empty_from(line, 0))
		return (Document){0};

	if (names == NIL)
		names = table_names(intake, false);
	if ((rule == HEADER_FIRST && intake->consumer->header == NIL) ||
		(rule != HEADER_NONE && looks_like_header(intake, line, names)))
	{
		take_header(intake, line, count);
		*header_changed = true;
		return (Document){0};
	}
	if (count < list_length(names) || !is_empty_from(line, list_length(names)))
		refuse_count(count, names);
	return name_values(names, line->first);
}

bool
lines_read(Intake *intake, const Event *event, RowCallback take_row, void *arg)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "cdc line", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool header_changed = false;
	bool lacked_header = false;

	foreach_member (line, event->value.value)
	{
		Document row = line_as_row(intake, event, line, &header_changed);

		CHECK_FOR_INTERRUPTS();
		if (lacked_header && header_changed)
			bad_record(errmsg("record has lines above its header"),
					   errhint("Send no title above the header."));
		lacked_header |= row.value && intake->consumer->header == NIL;
		if (row.value)
			take_row(arg, event, row);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return header_changed;
}
