/*
 * event_row.c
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
#include "consume/event_row.h"
#include "consume/old_value.h"
#include "encode/encoder.h"
#include "parse/column.h"

#define KEPT_LAYOUTS 16

typedef struct Field
{
	Span name;
	int column;
	ColumnReader *reader;
	List *conversion;
} Field;

typedef struct FieldLayout
{
	const Schema *schema;
	const ChangelogOptions *dialect;
	TimeWriter writer;
	int32 version;
	bool fitted; /* the table is known to need no change for it */
	List *columns;
	int count;
	Field fields[FLEXIBLE_ARRAY_MEMBER];
} FieldLayout;

/* What a record says, or does not, about the values of its new row. */
typedef struct Warnings
{
	const char *placeholder; /* to look for, or NULL */
	const Value *unchanged;	 /* arrays of names, or NULL */
	const Value *json_nulls;
} Warnings;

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
open_target(RowBuilder *builder)
{
	MemoryContext caller = MemoryContextSwitchTo(builder->context);
	const ConsumeOptions *options = builder->options;

	builder->target = target_open(builder->consumer->target, options->as_replica);
	builder->op_column =
		options->op_column ? find_column(builder->target->desc, options->op_column) : FIELD_IGNORED;
	builder->timestamp_column = options->timestamp_column ?
									find_column(builder->target->desc, options->timestamp_column) :
									FIELD_IGNORED;
	builder->layouts = NIL;
	builder->key_columns = NIL;
	builder->compare = NULL;
	MemoryContextSwitchTo(caller);
}

void
row_builder_open(RowBuilder *builder)
{
	SavedUser *saved = &builder->saved;

	GetUserIdAndSecContext(&saved->user, &saved->security_context);
	SetUserIdAndSecContext(owner_of(builder->consumer->target),
						   saved->security_context | SECURITY_RESTRICTED_OPERATION);
	saved->guc_level = NewGUCNestLevel();
	setting_override("search_path", builder->consumer->search_path);
	builder->context = CurrentMemoryContext;
	open_target(builder);
}

void
row_builder_close(RowBuilder *builder)
{
	target_close(builder->target);
	builder->target = NULL;
	restore_user(builder->saved);
}

static Placing
placing_of(RowBuilder *builder, const Event *event)
{
	int32 version = record_table_version(event->record);

	return (Placing){builder->consumer, builder->options, builder->target,
					 source_table(builder->source, version), version};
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
find_layout(const RowBuilder *builder, const Event *event, Document object)
{
	const ChangelogOptions *dialect = dialect_of(builder->options, event);
	int32 version = record_table_version(event->record);
	TimeWriter writer = version != 0 ? WRITER_POSTGRESQL : time_writer_of(builder->options, event);
	ListCell *cell;

	foreach (cell, builder->layouts)
	{
		FieldLayout *layout = lfirst(cell);

		if (layout->schema == object.schema && layout->dialect == dialect &&
			layout->writer == writer && layout->version == version &&
			has_fields_of(layout, object.value))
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
conversion_for(const Placing *placing, const char *field, Oid type)
{
	const SourceColumn *source = source_column(placing->source, placing->version, field);

	if (source == NULL || placing->version == placing->source->version || source->type == TEXTOID ||
		innermost_type(source->type) != innermost_type(type))
		return NIL;
	return conversion_plan(source_definitions_since(placing->source, placing->version, source));
}

static CountRule
count_rule_for(const Placing *placing, const FieldLayout *layout, const char *field)
{
	const SourceColumn *source = source_column(placing->source, placing->version, field);
	CountRule rule = {.writer = layout->writer};
	ListCell *cell;

	if (source && OidIsValid(source->type) && !source->was_retyped)
	{
		rule.source_typmod = source->typmod;
		rule.source_type = getBaseTypeAndTypmod(source->type, &rule.source_typmod);
	}
	rule.is_trusted = source != NULL;
	foreach (cell, placing->options->time_units)
		if (pg_strcasecmp(((FieldUnit *) lfirst(cell))->field, field) == 0)
			rule.per_second = ((FieldUnit *) lfirst(cell))->per_second;
	return rule;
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
	column_reader_set_counts(field.reader, count_rule_for(placing, layout, field.name.data));
	if (placing->options->separator != ',')
		column_reader_doubt_points(field.reader);
	field.conversion = conversion_for(placing, field.name.data, attribute->atttypid);
	return field;
}

static FieldLayout *
make_layout(RowBuilder *builder, const Event *event, Document object)
{
	MemoryContext caller = MemoryContextSwitchTo(builder->context);
	Placing placing = placing_of(builder, event);
	FieldLayout *layout = palloc0(sizeof(FieldLayout) + count_fields(object.value) * sizeof(Field));

	layout->schema = object.schema;
	layout->dialect = dialect_of(builder->options, event);
	layout->version = record_table_version(event->record);
	layout->writer =
		layout->version != 0 ? WRITER_POSTGRESQL : time_writer_of(builder->options, event);
	foreach_member (member, object.value)
		layout->fields[layout->count++] = make_field(&placing, layout, object.value, member);
	builder->layouts = list_truncate(lcons(layout, builder->layouts), KEPT_LAYOUTS);
	MemoryContextSwitchTo(caller);
	return layout;
}

static void
alter_target(RowBuilder *builder, const List *statements)
{
	ListCell *cell;

	if (statements == NIL)
		return;
	target_close(builder->target);
	foreach (cell, statements)
		run_statement(lfirst(cell));
	open_target(builder);
}

static void
follow_renames(RowBuilder *builder, const Event *event)
{
	Consumer *consumer = builder->consumer;
	Placing placing = placing_of(builder, event);

	if (!consumer->made_target || placing.source == NULL ||
		placing.source->version == consumer->source_version)
		return;
	alter_target(builder, statements_to_rename(&placing));
	consumer->source_version = placing.source->version;
	consumer_store_notes(consumer);
}

void
row_builder_fit(RowBuilder *builder, const Event *event, Document row)
{
	FieldLayout *layout = row.value ? find_layout(builder, event, row) : NULL;
	Placing placing;

	if (layout && layout->fitted)
		return;
	if (row.value)
		(void) count_fields(row.value);
	if (event->key.value)
		(void) count_fields(event->key.value);
	follow_renames(builder, event);
	placing = placing_of(builder, event);
	alter_target(builder, statements_to_fit(&placing, row, event->key));
	if (row.value == NULL)
		return;
	layout = find_layout(builder, event, row);
	(layout ? layout : make_layout(builder, event, row))->fitted = true;
}

static const Value *
names_in_header(const Record *record, Span name)
{
	Span text = record_header(record, name);

	return text.data ? json_read(text_from_utf8(text), true) : NULL;
}

/* A changelog lists its placeholders. Debezium leaves them to be known by their looks. */
static Warnings
warnings_on(const RowBuilder *builder, const Event *event, const FieldLayout *layout)
{
	const Record *record = event->record;
	Warnings warnings = {0};

	if (record->headers_len > 0)
	{
		warnings.unchanged = names_in_header(record, SPAN(UNCHANGED_HEADER));
		warnings.json_nulls = names_in_header(record, SPAN(JSON_NULLS_HEADER));
	}
	if (layout->version != 0 ?
			warnings.unchanged && builder->options->format == DECODE_DELIMITED :
			event->op == 'u' || event->op == 0 || record_header(record, SPAN(OLD_KEY_HEADER)).data)
		warnings.placeholder = layout->dialect->placeholder;
	return warnings;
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
read_field(RowBuilder *builder, const Field *field, const Value *value, const Warnings *warnings,
		   TargetRow *row)
{
	Form_pg_attribute attribute = TupleDescAttr(builder->target->desc, field->column);
	char *text;

	/* Where nothing is stored that it could stand for, a text column may as well show it. */
	if ((lists_name(warnings->unchanged, field->name) ||
		 (warnings->placeholder && value_is_placeholder(value, warnings->placeholder))) &&
		!(builder->consumer->stream_table && attribute->atttypid == TEXTOID))
		return;

	builder->reading = field->name.data;
	text = column_text(field->reader, value, lists_name(warnings->json_nulls, field->name));
	if (text && field->conversion)
		text = convert_old_value(field->conversion, text);
	row->values[field->column] = column_input(field->reader, text);
	row->nulls[field->column] = text == NULL;
	row->given[field->column] = true;
	builder->reading = NULL;
}

const List *
row_builder_read(RowBuilder *builder, const Event *event, Document object, TargetRow *row)
{
	const FieldLayout *layout = find_layout(builder, event, object);
	bool is_new_row = object.value != event->key.value && object.value != event->before.value;
	const Field *field;
	Warnings warnings;

	if (layout == NULL)
		layout = make_layout(builder, event, object);
	warnings = is_new_row ? warnings_on(builder, event, layout) : (Warnings){0};
	field = layout->fields;
	foreach_member (value, object.value)
	{
		if (field->column >= 0 && !row->given[field->column])
			read_field(builder, field, value, &warnings, row);
		field++;
	}
	return layout->columns;
}

const List *
row_builder_key_columns(RowBuilder *builder)
{
	MemoryContext caller;
	List *columns = NIL;
	ListCell *cell;

	if (builder->key_columns != NIL || builder->consumer->key_columns == NIL)
		return builder->key_columns;
	caller = MemoryContextSwitchTo(builder->context);
	foreach (cell, builder->consumer->key_columns)
	{
		int column = find_column(builder->target->desc, lfirst(cell));

		if (column < 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("key column \"%s\" is not a column of table %s",
						   abbreviated(lfirst(cell)), builder->target->name),
					errhint("Name the table's columns in \"key_columns\"."));
		columns = list_append_unique_int(columns, column);
	}
	MemoryContextSwitchTo(caller);
	return builder->key_columns = columns;
}

Compare *
row_builder_compare(RowBuilder *builder)
{
	if (builder->compare == NULL && builder->consumer->compare)
	{
		MemoryContext caller = MemoryContextSwitchTo(builder->context);

		builder->compare = compare_create(builder->consumer->compare, builder->target->relation);
		MemoryContextSwitchTo(caller);
	}
	return builder->compare;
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
