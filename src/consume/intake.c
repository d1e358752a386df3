/*
 * intake.c
 *		Events as rows of a consumer's table.
 *
 * Records that follow each other nearly always have the same fields, so what is
 * worked out for one set of fields is kept as a layout.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "catalog/names.h"
#include "consume/intake.h"
#include "consume/retell.h"
#include "encode/encoder.h"
#include "parse/column.h"

#define KEPT_LAYOUTS 16

typedef struct Field
{
	Span name;
	int column;
	ColumnReader *reader;
	List *retelling;
} Field;

typedef struct FieldLayout
{
	const Schema *schema;
	const ChangelogOptions *dialect;
	int32 version;
	bool fitted; /* the table is known to need no change for it */
	List *columns;
	int count;
	Field fields[FLEXIBLE_ARRAY_MEMBER];
} FieldLayout;

/* What a record says, or does not, about the values of its new row. */
typedef struct Remarks
{
	const char *placeholder; /* to look for, or NULL */
	const Value *unchanged;	 /* arrays of names, or NULL */
	const Value *json_nulls;
} Remarks;

static Oid
owner_of(Oid table)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", table);
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

static void
open_target(Intake *intake)
{
	MemoryContext caller = MemoryContextSwitchTo(intake->context);
	const ConsumeOptions *options = intake->options;

	intake->target = target_open(intake->consumer->target);
	intake->op_column =
		options->op_column ? find_column(intake->target->desc, options->op_column) : FIELD_IGNORED;
	intake->timestamp_column = options->timestamp_column ?
								   find_column(intake->target->desc, options->timestamp_column) :
								   FIELD_IGNORED;
	intake->layouts = NIL;
	intake->key_columns = NIL;
	intake->compare = NULL;
	MemoryContextSwitchTo(caller);
}

void
intake_open(Intake *intake)
{
	SavedUser *saved = &intake->saved;

	GetUserIdAndSecContext(&saved->user, &saved->security_context);
	SetUserIdAndSecContext(owner_of(intake->consumer->target),
						   saved->security_context | SECURITY_RESTRICTED_OPERATION);
	saved->guc_level = NewGUCNestLevel();
	setting_override("search_path", intake->consumer->search_path);
	intake->context = CurrentMemoryContext;
	open_target(intake);
}

void
intake_close(Intake *intake)
{
	target_close(intake->target);
	intake->target = NULL;
	restore_user(intake->saved);
}

static Placing
placing_of(Intake *intake, const Event *event)
{
	int32 version = record_table_version(event->record);

	return (Placing){intake->consumer, intake->options, intake->target,
					 source_table(intake->source, version), version};
}

static bool
has_fields_of(const FieldLayout *layout, const Value *object)
{
	int count = 0;

	foreach_member (field, object)
	{
		if (count == layout->count || !span_equals(field->name, layout->fields[count++].name))
			return false;
	}
	return count == layout->count;
}

static FieldLayout *
find_layout(const Intake *intake, const Event *event, Document object)
{
	const ChangelogOptions *dialect = dialect_of(intake->options, event);
	int32 version = record_table_version(event->record);
	ListCell *cell;

	foreach (cell, intake->layouts)
	{
		FieldLayout *layout = lfirst(cell);

		if (layout->schema == object.schema && layout->dialect == dialect &&
			layout->version == version && has_fields_of(layout, object.value))
			return layout;
	}
	return NULL;
}

static int
count_fields(const Value *object)
{
	int count = 0;

	foreach_member (field, object)
	{
		if (++count > MaxHeapAttributeNumber)
			bad_record(errmsg("record has more than %d fields", MaxHeapAttributeNumber));
	}
	return count;
}

static Oid
innermost_type(Oid type)
{
	Oid element = get_base_element_type(type);

	return OidIsValid(element) ? innermost_type(element) : getBaseType(type);
}

/* Any other type than the source's takes values as they were written. So does a mask's text. */
static List *
retelling_for(const Placing *placing, const char *field, Oid type)
{
	const SourceColumn *source = source_column(placing->source, placing->version, field);

	if (source == NULL || placing->version == placing->source->version || source->type == TEXTOID ||
		innermost_type(source->type) != innermost_type(type))
		return NIL;
	return retelling_plan(source_definitions_since(placing->source, placing->version, source));
}

static Field
make_field(const Placing *placing, FieldLayout *layout, const Value *object, const Value *member)
{
	Field field = {.name = {span_to_cstring(member->name), member->name.len},
				   .column = place_field(placing, object, member)};
	Form_pg_attribute attribute;

	if (field.column >= 0 && list_member_int(layout->columns, field.column))
		bad_record(errmsg("record has field \"%s\" twice", abbreviated(field.name.data)));
	layout->columns = lappend_int(layout->columns, field.column);
	if (field.column < 0)
		return field;
	attribute = TupleDescAttr(placing->target->desc, field.column);
	field.reader = column_reader_create(attribute->atttypid, attribute->atttypmod,
										schema_field(layout->schema, field.name), layout->dialect);
	field.retelling = retelling_for(placing, field.name.data, attribute->atttypid);
	return field;
}

static FieldLayout *
make_layout(Intake *intake, const Event *event, Document object)
{
	MemoryContext caller = MemoryContextSwitchTo(intake->context);
	Placing placing = placing_of(intake, event);
	FieldLayout *layout = palloc0(sizeof(FieldLayout) + count_fields(object.value) * sizeof(Field));

	layout->schema = object.schema;
	layout->dialect = dialect_of(intake->options, event);
	layout->version = record_table_version(event->record);
	foreach_member (member, object.value)
		layout->fields[layout->count++] = make_field(&placing, layout, object.value, member);
	intake->layouts = list_truncate(lcons(layout, intake->layouts), KEPT_LAYOUTS);
	MemoryContextSwitchTo(caller);
	return layout;
}

static void
alter_target(Intake *intake, const List *statements)
{
	ListCell *cell;

	if (statements == NIL)
		return;
	target_close(intake->target);
	foreach (cell, statements)
		run_statement(lfirst(cell));
	open_target(intake);
}

static void
follow_renames(Intake *intake, const Event *event)
{
	Consumer *consumer = intake->consumer;
	Placing placing = placing_of(intake, event);

	if (!consumer->made_target || placing.source == NULL ||
		placing.source->version == consumer->source_version)
		return;
	alter_target(intake, statements_to_rename(&placing));
	consumer->source_version = placing.source->version;
	consumer_store_notes(consumer);
}

void
intake_fit(Intake *intake, const Event *event, Document row)
{
	FieldLayout *layout = row.value ? find_layout(intake, event, row) : NULL;
	Placing placing;

	if (layout && layout->fitted)
		return;
	if (row.value)
		(void) count_fields(row.value);
	if (event->key.value)
		(void) count_fields(event->key.value);
	follow_renames(intake, event);
	placing = placing_of(intake, event);
	alter_target(intake, statements_to_fit(&placing, row, event->key));
	if (row.value == NULL)
		return;
	layout = find_layout(intake, event, row);
	(layout ? layout : make_layout(intake, event, row))->fitted = true;
}

static const Value *
names_in_header(const Record *record, Span name)
{
	Span text = record_header(record, name);

	return text.data ? json_read(text_from_utf8(text), true) : NULL;
}

/* A changelog lists its placeholders. Debezium leaves them to be known by their looks. */
static Remarks
remarks_on(const Intake *intake, const Event *event, const FieldLayout *layout)
{
	const Record *record = event->record;
	Remarks remarks = {0};

	if (record->headers_len > 0)
	{
		remarks.unchanged = names_in_header(record, SPAN(UNCHANGED_HEADER));
		remarks.json_nulls = names_in_header(record, SPAN(JSON_NULLS_HEADER));
	}
	if (layout->version != 0 ?
			remarks.unchanged && intake->options->format == DECODE_DELIMITED :
			event->op == 'u' || event->op == 0 || record_header(record, SPAN(OLD_KEY_HEADER)).data)
		remarks.placeholder = layout->dialect->placeholder;
	return remarks;
}

static bool
lists_name(const Value *names, Span name)
{
	if (names == NULL)
		return false;
	foreach_member (item, names)
	{
		if (item->kind == VALUE_STRING && span_equals(value_text(item), name))
			return true;
	}
	return false;
}

static void
read_field(Intake *intake, const Field *field, const Value *value, const Remarks *remarks,
		   TargetRow *row)
{
	Form_pg_attribute attribute = TupleDescAttr(intake->target->desc, field->column);
	char *text;

	/* Where nothing is stored that it could stand for, a text column may as well show it. */
	if ((lists_name(remarks->unchanged, field->name) ||
		 (remarks->placeholder && value_is_placeholder(value, remarks->placeholder))) &&
		!(intake->consumer->stream_table && attribute->atttypid == TEXTOID))
		return;

	intake->reading = field->name.data;
	text = column_text(field->reader, value, lists_name(remarks->json_nulls, field->name));
	if (text && field->retelling)
		text = retell(field->retelling, text);
	row->values[field->column] = column_input(field->reader, text);
	row->nulls[field->column] = text == NULL;
	row->given[field->column] = true;
	intake->reading = NULL;
}

const List *
intake_read(Intake *intake, const Event *event, Document object, TargetRow *row)
{
	const FieldLayout *layout = find_layout(intake, event, object);
	bool is_new_row = object.value != event->key.value && object.value != event->before.value;
	const Field *field;
	Remarks remarks;

	if (layout == NULL)
		layout = make_layout(intake, event, object);
	remarks = is_new_row ? remarks_on(intake, event, layout) : (Remarks){0};
	field = layout->fields;
	foreach_member (value, object.value)
	{
		if (field->column >= 0 && !row->given[field->column])
			read_field(intake, field, value, &remarks, row);
		field++;
	}
	return layout->columns;
}

const List *
intake_key_columns(Intake *intake)
{
	MemoryContext caller;
	List *columns = NIL;
	ListCell *cell;

	if (intake->key_columns != NIL || intake->consumer->key_columns == NIL)
		return intake->key_columns;
	caller = MemoryContextSwitchTo(intake->context);
	foreach (cell, intake->consumer->key_columns)
	{
		int column = find_column(intake->target->desc, lfirst(cell));

		if (column < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("key column \"%s\" is not a column of table %s",
						   abbreviated(lfirst(cell)), intake->target->name),
					errhint("Name the table's columns in \"key_columns\"."));
		columns = list_append_unique_int(columns, column);
	}
	MemoryContextSwitchTo(caller);
	return intake->key_columns = columns;
}

Compare *
intake_compare(Intake *intake)
{
	if (intake->compare == NULL && intake->consumer->compare)
	{
		MemoryContext caller = MemoryContextSwitchTo(intake->context);

		intake->compare = compare_create(intake->consumer->compare, intake->target->relation);
		MemoryContextSwitchTo(caller);
	}
	return intake->compare;
}

Document
name_values(const List *names, const Value *first)
{
	Value *values = palloc0((list_length(names) + 1) * sizeof(Value));
	Value **tail = &values[0].first;
	ListCell *cell;

	values[0].kind = VALUE_OBJECT;
	foreach (cell, names)
	{
		*tail = &values[foreach_current_index(cell) + 1];
		if (first)
		{
			**tail = *first;
			first = first->next;
		}
		(*tail)->name = span_of(lfirst(cell));
		tail = &(*tail)->next;
	}
	*tail = NULL;
	return (Document){values, NULL};
}
