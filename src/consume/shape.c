/*
 * shape.c
 *		Fitting a consumer's table to the records.
 *
 * Columns are added to any table. Only in one that consume made are they also
 * renamed and widened, and nothing is ever dropped or narrowed.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog/names.h"
#include "consume/shape.h"
#include "encode/encoder.h"

typedef struct ColumnType
{
	Oid oid;
	int32 typmod;
} ColumnType;

/* What is to be altered. */
typedef struct ColumnFit
{
	const Placing *placing;
	StringInfoData actions;
	List *added; /* names */
} ColumnFit;

static const char *
column_name(TupleDesc desc, int column)
{
	return NameStr(TupleDescAttr(desc, column)->attname);
}

static int
find_exact_column(TupleDesc desc, const char *name, bool as_field)
{
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped &&
			(as_field ? field_is_named_for(name, column_name(desc, i)) :
						strcmp(name, column_name(desc, i)) == 0))
			return i;
	}
	return FIELD_HAS_NO_COLUMN;
}

int
find_column(TupleDesc desc, const char *name)
{
	int found = find_exact_column(desc, name, false);

	if (found >= 0)
		return found;
	for (int i = 0; i < desc->natts; i++)
	{
		if (TupleDescAttr(desc, i)->attisdropped || pg_strcasecmp(name, column_name(desc, i)) != 0)
			continue;
		if (found >= 0)
			bad_record(errmsg("\"%s\" could be column \"%s\" or \"%s\"", name,
							  column_name(desc, found), column_name(desc, i)),
					   errhint("Spell it as the column is spelled."));
		found = i;
	}
	return found;
}

static char *
spelling_in(const List *names, const char *name)
{
	ListCell *cell;

	foreach (cell, names)
	{
		if (pg_strcasecmp(lfirst(cell), name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

bool
names_include(const List *names, const char *name)
{
	return spelling_in(names, name) != NULL;
}

static const SourceColumn *
source_of(const Placing *placing, const Value *field)
{
	return source_column(placing->source, placing->version, span_to_cstring(field->name));
}

/* The name that a field's column should have. */
static char *
wanted_name(const Placing *placing, const Value *field)
{
	const SourceColumn *source = source_of(placing, field);

	return source ? source->name : span_to_cstring(field->name);
}

static bool
is_dropped(const Placing *placing, const Value *field)
{
	const Consumer *consumer = placing->consumer;
	const SourceColumn *source = source_of(placing, field);
	char *name = span_to_cstring(field->name);
	ListCell *cell;

	foreach (cell, source ? source->former_names : NIL)
	{
		if (names_include(consumer->cols_to_drop, lfirst(cell)))
			return true;
	}
	return names_include(consumer->cols_to_drop, name) ||
		   names_include(consumer->cols_to_drop, wanted_name(placing, field)) ||
		   (consumer->only_columns && !names_include(consumer->only_columns, name));
}

static int
column_for_source(TupleDesc desc, const SourceColumn *source)
{
	int column = find_exact_column(desc, source->name, false);
	ListCell *cell;

	foreach (cell, source->former_names)
	{
		if (column < 0)
			column = find_exact_column(desc, lfirst(cell), false);
	}
	return column;
}

static void
check_not_reserved(const char *name, const char *reserved, const char *option)
{
	if (reserved && pg_strcasecmp(name, reserved) == 0)
		bad_record(
			errmsg("record has a field \"%s\", which is the name of the consumer's own column",
				   name),
			errhint("Name another with the option \"%s\", or put the field in cols_to_drop.",
					option));
}

int
place_field(const Placing *placing, const Value *row, const Value *field)
{
	TupleDesc desc = placing->target->desc;
	const SourceColumn *source = source_of(placing, field);
	char *name = wanted_name(placing, field);
	int column;

	CHECK_FOR_INTERRUPTS();
	if (is_dropped(placing, field) || (source && !OidIsValid(source->type)))
		return FIELD_IGNORED;
	check_not_reserved(name, placing->options->op_column, "op.column");
	check_not_reserved(name, placing->options->timestamp_column, "timestamp.column");

	column = source ? column_for_source(desc, source) : find_exact_column(desc, name, false);
	if (column < 0)
	{
		column = source ? FIELD_HAS_NO_COLUMN : find_exact_column(desc, name, true);
		column = column < 0 ? find_column(desc, name) : column;

		/* A source may have both "Name" and "name". */
		if (column >= 0 && value_member(row, span_of(column_name(desc, column))) &&
			placing->version != 0)
			column = FIELD_HAS_NO_COLUMN;
	}
	if (column < 0 && source == NULL && strcmp(name, DELETED_FIELD) == 0)
		return FIELD_IGNORED;
	return column >= 0 && TupleDescAttr(desc, column)->attgenerated ? FIELD_IGNORED : column;
}

/* The owner of a domain or a composite type can have any code run by whoever stores a value. */
static bool
is_trusted(Oid type, const Target *target)
{
	Oid owner = GetSysCacheOid1(TYPEOID, Anum_pg_type_typowner, ObjectIdGetDatum(type));

	return type_is_enum(type) ||
		   (OidIsValid(owner) && has_privs_of_role(owner, target->relation->rd_rel->relowner));
}

/* The source's type, or else the nearest that is safe and takes the nulls that will come. */
static ColumnType
storable_type(const Placing *placing, ColumnType type)
{
	Oid element = get_element_type(type.oid);
	bool gets_nulls = placing->consumer->stream_table || placing->target->desc->natts > 0;

	if (is_trusted(OidIsValid(element) ? element : type.oid, placing->target) &&
		!(gets_nulls && DomainHasConstraints(type.oid)))
		return type;
	if (OidIsValid(element))
	{
		type = storable_type(placing, (ColumnType){element, type.typmod});
		if (!OidIsValid(get_element_type(type.oid)))
			type.oid = get_array_type(type.oid);
		return type;
	}
	if (get_typtype(type.oid) != TYPTYPE_DOMAIN)
		return (ColumnType){TEXTOID, -1};
	type.oid = getBaseTypeAndTypmod(type.oid, &type.typmod);
	return storable_type(placing, type);
}

/* InvalidOid if neither the source nor a schema says. */
static ColumnType
declared_type(const Placing *placing, Document row, const Value *field)
{
	const SourceColumn *source = source_of(placing, field);
	const Schema *schema = schema_field(row.schema, field->name);
	ColumnType type = {InvalidOid, -1};

	if (source)
		return storable_type(placing, (ColumnType){source->type, source->typmod});
	if (schema)
		type.oid = schema_sql_type(schema, &type.typmod);
	else if (row.schema && row.schema->kind == SCHEMA_STRUCT)
		type.oid = TEXTOID; /* a union of several types */
	return type;
}

/* Each of these holds a later value exactly, or refuses it. */
static ColumnType
inferred_type(const Value *field)
{
	static const Oid types[] = {
		[VALUE_NULL] = TEXTOID,	  [VALUE_BOOLEAN] = BOOLOID, [VALUE_NUMBER] = NUMERICOID,
		[VALUE_STRING] = TEXTOID, [VALUE_BYTES] = BYTEAOID,	 [VALUE_ARRAY] = JSONBOID,
		[VALUE_OBJECT] = JSONBOID};

	return (ColumnType){types[field->kind], -1};
}

static int
integer_rank(Oid type)
{
	return type == INT2OID ? 1 : type == INT4OID ? 2 : type == INT8OID ? 3 : 0;
}

static int
scale_of(int32 typmod)
{
	return (((typmod - VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400;
}

static int
whole_digits_of(int32 typmod)
{
	return ((typmod - VARHDRSZ) >> 16) - scale_of(typmod);
}

/* A type that holds the values of both, where one is known; else the first. */
static ColumnType
widened(ColumnType have, ColumnType need)
{
	if (have.oid == need.oid && (have.typmod < 0 || have.typmod == need.typmod))
		return have;
	if (have.oid == need.oid && (have.oid == NUMERICOID || have.oid == NUMERICARRAYOID) &&
		need.typmod >= 0)
	{
		int more_scale = scale_of(need.typmod) - scale_of(have.typmod);
		int more_digits = whole_digits_of(need.typmod) - whole_digits_of(have.typmod);

		if (more_scale * more_digits < 0)
			return (ColumnType){have.oid, -1};
		return more_scale + more_digits > 0 ? need : have;
	}
	if (have.oid == need.oid)
		return need.typmod < 0 || (need.typmod > have.typmod && have.oid != BITOID) ? need : have;
	if (integer_rank(have.oid) && need.oid == NUMERICOID)
		return (ColumnType){NUMERICOID, -1};
	if ((integer_rank(have.oid) && integer_rank(have.oid) < integer_rank(need.oid)) ||
		(have.oid == FLOAT4OID && need.oid == FLOAT8OID) ||
		(have.oid == VARCHAROID && need.oid == TEXTOID) ||
		(have.oid == DATEOID && need.oid == TIMESTAMPOID))
		return need;
	return have;
}

static void
add_action(ColumnFit *fitting, const char *verb, const char *name, const char *link,
		   ColumnType type)
{
	appendStringInfo(&fitting->actions, "%s%s COLUMN %s %s%s", fitting->actions.len > 0 ? ", " : "",
					 verb, quote_identifier(name), link,
					 format_type_extended(type.oid, type.typmod,
										  FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

static void
add_column(ColumnFit *fitting, char *name, ColumnType type)
{
	char *as_key = spelling_in(fitting->placing->consumer->key_columns, name);

	if (name[0] == '\0' || strlen(name) >= NAMEDATALEN)
		bad_record(errmsg("field name \"%s\" is %s for a column", abbreviated(name),
						  name[0] ? "too long" : "too short"),
				   errhint("Put it in cols_to_drop."));
	if (as_key && fitting->placing->version == 0)
		name = as_key;
	fitting->added = lappend(fitting->added, name);
	add_action(fitting, "ADD", name, "", type);
}

static void
follow_column(ColumnFit *fitting, Document row, const Value *field, int column)
{
	const Placing *placing = fitting->placing;
	Form_pg_attribute attribute = TupleDescAttr(placing->target->desc, column);
	const SourceColumn *source = source_of(placing, field);
	ColumnType have = {attribute->atttypid, attribute->atttypmod};
	ColumnType need = declared_type(placing, row, field);
	bool became_text = source && source->was_retyped && source->type == TEXTOID;
	ColumnType type = became_text ? need : widened(have, need);

	if (type.oid != have.oid || type.typmod != have.typmod)
		add_action(fitting, "ALTER", NameStr(attribute->attname), "TYPE ", type);
}

static void
fit_fields(ColumnFit *fitting, Document document, const Value *seen)
{
	const Placing *placing = fitting->placing;

	foreach_member (field, document.value)
	{
		int column = place_field(placing, document.value, field);
		char *name = wanted_name(placing, field);

		if (column == FIELD_IGNORED || value_member(seen, field->name) ||
			(placing->version == 0 && names_include(fitting->added, name)))
			continue;
		if (column == FIELD_HAS_NO_COLUMN)
		{
			ColumnType type = declared_type(placing, document, field);

			add_column(fitting, name, OidIsValid(type.oid) ? type : inferred_type(field));
		}
		else if (placing->consumer->made_target)
			follow_column(fitting, document, field, column);
	}
}

static void
add_own_column(ColumnFit *fitting, char *name, Oid type)
{
	if (name && find_column(fitting->placing->target->desc, name) < 0)
		add_action(fitting, "ADD", name, "", (ColumnType){type, -1});
}

static void
add_primary_key(ColumnFit *fitting, Document key)
{
	List *names = fitting->placing->consumer->key_columns;
	ListCell *cell;

	if (names == NIL && value_is(key.value, VALUE_OBJECT))
	{
		foreach_member (field, key.value)
			names = lappend(names, wanted_name(fitting->placing, field));
	}
	foreach (cell, names)
	{
		char *name = spelling_in(fitting->added, lfirst(cell));

		if (name == NULL)
			bad_record(
				errmsg("key column \"%s\" is %s", abbreviated(lfirst(cell)),
					   names_include(fitting->placing->consumer->cols_to_drop, lfirst(cell)) ?
						   "in cols_to_drop, but a key column cannot be dropped" :
						   "not in the record"),
				errhint(
					"Name fields that every record has, and that are kept, in \"key_columns\"."));
		appendStringInfo(&fitting->actions, "%s%s",
						 foreach_current_index(cell) == 0 ? ", ADD PRIMARY KEY (" : ", ",
						 quote_identifier(name));
	}
	if (names != NIL)
		appendStringInfoChar(&fitting->actions, ')');
}

List *
statements_to_fit(const Placing *placing, Document row, Document key)
{
	const Consumer *consumer = placing->consumer;
	bool is_new = consumer->made_target && placing->target->desc->natts == 0;
	ColumnFit fitting = {.placing = placing};

	initStringInfo(&fitting.actions);
	if (row.value)
		fit_fields(&fitting, row, NULL);
	if (value_is(key.value, VALUE_OBJECT) && consumer->key_columns == NIL)
		fit_fields(&fitting, key, row.value);
	if (is_new && fitting.added == NIL)
		return NIL;

	add_own_column(&fitting, placing->options->op_column, TEXTOID);
	add_own_column(&fitting, placing->options->timestamp_column, TIMESTAMPTZOID);
	if (is_new && !consumer->stream_table)
		add_primary_key(&fitting, key);
	if (fitting.actions.len == 0)
		return NIL;
	return list_make1(psprintf("ALTER TABLE %s %s", placing->target->name, fitting.actions.data));
}

static char *
rename_statement(const Target *target, const char *from, const char *to)
{
	return psprintf("ALTER TABLE %s RENAME COLUMN %s TO %s", target->name, quote_identifier(from),
					quote_identifier(to));
}

/* What the table's column is called once it has made way for another. */
static char *
retired_name(const Target *target, int column)
{
	return makeObjectName(column_name(target->desc, column), NULL, psprintf("old%d", column + 1));
}

/* Whether the name has passed to another of the source's columns since the table was named. */
static bool
has_changed_hands(const Placing *placing, const char *name)
{
	const SourceTable *source = placing->source;
	int32 version = placing->consumer->source_version;
	const SourceColumn *holder = source_column(source, source->version, name);

	return holder && strcmp(holder->name, name) == 0 &&
		   holder != source_column(source, version, name) && source_had_name(source, version, name);
}

/* In two passes, since columns may have swapped their names. */
List *
statements_to_rename(const Placing *placing)
{
	const Target *target = placing->target;
	List *making_way = NIL;
	List *renames = NIL;
	ListCell *cell;

	foreach (cell, placing->source->columns)
	{
		const SourceColumn *source = lfirst(cell);
		char *former =
			source_name_as_of(placing->source, placing->consumer->source_version, source);
		int occupant = find_exact_column(target->desc, source->name, false);
		int column = former ? find_exact_column(target->desc, former, false) : FIELD_HAS_NO_COLUMN;

		if (occupant >= 0 && has_changed_hands(placing, source->name))
			making_way = lappend(
				making_way, rename_statement(target, source->name, retired_name(target, occupant)));
		if (column < 0 || column == occupant)
			continue;
		if (has_changed_hands(placing, former))
			former = retired_name(target, column);
		renames = lappend(renames, rename_statement(target, former, source->name));
	}
	return list_concat(making_way, renames);
}
