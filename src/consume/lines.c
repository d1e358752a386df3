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
table_names(const RowBuilder *builder, bool with_generated)
{
	TupleDesc desc = builder->target->desc;
	List *names = NIL;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!attribute->attisdropped && i != builder->op_column && i != builder->timestamp_column &&
			(with_generated || !attribute->attgenerated))
			names = lappend(names, NameStr(attribute->attname));
	}
	return names;
}

/* The first key column that is not among the names, or NULL. */
static const char *
missing_key_name(RowBuilder *builder, const List *names)
{
	ListCell *cell;

	if (builder->consumer->stream_table)
		return NULL;
	foreach (cell, builder->consumer->key_columns ? row_builder_key_columns(builder) :
													builder->target->primary_key)
	{
		const char *name = NameStr(TupleDescAttr(builder->target->desc, lfirst_int(cell))->attname);

		if (!names_include(names, name))
			return name;
	}
	return NULL;
}

/* One word alone may well be data. A few new names are allowed beside those of the key. */
static bool
looks_like_header(RowBuilder *builder, const Value *line, const List *names)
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
		if (names_include(names, name) || names_include(builder->consumer->cols_to_drop, name) ||
			find_column(builder->target->desc, name) >= 0)
			known = lappend(known, name);
		else if (2 * ++others > list_length(names))
			return false;
	}
	if (others > 0 && (others >= list_length(known) || missing_key_name(builder, known)))
		return false;
	return list_length(known) >= Min(list_length(names), 2);
}

static void
take_header(RowBuilder *builder, const Value *line, int count)
{
	MemoryContext caller = MemoryContextSwitchTo(builder->context);
	Consumer *consumer = builder->consumer;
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

	missing = missing_key_name(builder, consumer->header);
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
changelog_names(RowBuilder *builder, int32 version, int count)
{
	List *names = source_field_names(source_table(builder->source, version), version);

	if (list_length(names) != count)
		names = list_truncate(table_names(builder, true), count);
	if (list_length(names) != count)
		refuse_count(count, names);
	return names;
}

/* A spreadsheet pads a title with as many separators as the lines below have. */
static void
check_for_title(const Event *event, const Value *line, const List *names)
{
	const char *text = as_name(line->first);

	if (event->record->offset == 0 && line == event->value.value->first && list_length(names) > 1 &&
		is_empty_from(line, 1) && strspn(text, "0123456789+-.") < strlen(text))
		bad_record(
			errmsg("the first line has text in its first field alone, and may be a title"),
			errhint(
				"Send no title above the header. If it is a row, set the option \"header\" to false."));
}

static Document
line_as_row(RowBuilder *builder, const Event *event, const Value *line, bool *header_changed)
{
	HeaderRule rule = builder->options->header;
	int32 version = record_table_version(event->record);
	int count = count_fields(line);
	List *names = builder->consumer->header;

	if (version != 0)
		return name_values(changelog_names(builder, version, count), line->first);
	if (is_empty_from(line, 0))
		return (Document){0};

	if (names == NIL)
		names = table_names(builder, false);
	if ((rule == HEADER_FIRST && builder->consumer->header == NIL) ||
		(rule != HEADER_NONE && looks_like_header(builder, line, names)))
	{
		take_header(builder, line, count);
		*header_changed = true;
		return (Document){0};
	}
	if (count < list_length(names) || !is_empty_from(line, list_length(names)))
		refuse_count(count, names);
	if (rule == HEADER_DETECT && builder->consumer->header == NIL)
		check_for_title(event, line, names);
	return name_values(names, line->first);
}

bool
lines_read(RowBuilder *builder, const Event *event, RowCallback take_row, void *arg)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "cdc line", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool header_changed = false;
	bool lacked_header = false;

	foreach_member (line, event->value.value)
	{
		Document row = line_as_row(builder, event, line, &header_changed);

		CHECK_FOR_INTERRUPTS();
		if (lacked_header && header_changed)
			bad_record(errmsg("record has lines above its header"),
					   errhint("Send no title above the header."));
		lacked_header |= row.value && builder->consumer->header == NIL;
		if (row.value)
			take_row(arg, event, row);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return header_changed;
}
