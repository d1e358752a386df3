/*
 * definition.c
 *		Describing a table as JSON, and reading that back.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/settings.h"
#include "catalog/sql.h"
#include "definition/definition.h"

/* The key columns of the index of pg_class row "c" that meets a condition. */
#define INDEX_COLUMNS(condition) \
	"(SELECT jsonb_agg(a.attname ORDER BY k.position)" \
	" FROM pg_index i, unnest(i.indkey::int2[]) WITH ORDINALITY k (attnum, position), pg_attribute a" \
	" WHERE i.indrelid = c.oid AND " condition " AND k.position <= i.indnkeyatts" \
	"  AND a.attrelid = c.oid AND a.attnum = k.attnum)"

/* What a table and a partition have in common, from pg_class row "c". */
#define RELATION_FIELDS \
	"'schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace)," \
	"'name', c.relname," \
	"'unlogged', nullif(c.relpersistence = 'u', false)," \
	"'partition_key', CASE c.relkind WHEN 'p' THEN pg_get_partkeydef(c.oid) END," \
	"'replica_identity', CASE c.relreplident WHEN 'd' THEN 'default' WHEN 'f' THEN 'full'" \
	"  WHEN 'i' THEN 'index' ELSE 'nothing' END," \
	"'identity_columns', " INDEX_COLUMNS("i.indisreplident")

/* The users' types in pg_attribute row "a", however deeply nested. */
#define TYPE_DETAILS \
	"(WITH RECURSIVE used (oid) AS (" \
	"  SELECT a.atttypid UNION" \
	"  SELECT part.oid FROM used JOIN pg_type t USING (oid), LATERAL (" \
	"   VALUES (t.typbasetype), (t.typelem) UNION ALL" \
	"   SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 UNION ALL" \
	"   SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) part (oid))" \
	" SELECT jsonb_object_agg(format_type(t.oid, NULL), CASE t.typtype" \
	"  WHEN 'e' THEN jsonb_build_object('labels'," \
	"   (SELECT jsonb_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum" \
	"    WHERE enumtypid = t.oid))" \
	"  WHEN 'c' THEN jsonb_build_object('attributes'," \
	"   (SELECT jsonb_agg(jsonb_build_object('name', attname," \
	"     'type', format_type(atttypid, atttypmod)) ORDER BY attnum) FROM pg_attribute" \
	"    WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped))" \
	"  ELSE jsonb_build_object('base', format_type(t.typbasetype, t.typtypmod)," \
	"   'not_null', t.typnotnull, 'default', pg_get_expr(t.typdefaultbin, 0), 'checks'," \
	"   (SELECT jsonb_agg(text ORDER BY text COLLATE \"C\")" \
	"    FROM pg_constraint k, pg_get_constraintdef(k.oid) text" \
	"    WHERE contypid = t.oid AND contype = 'c')) END)" \
	" FROM used JOIN pg_type t USING (oid) WHERE t.typtype IN ('e', 'c', 'd'))"

#define DEFAULT_TEXT "pg_get_expr(d.adbin, d.adrelid)"

/* Whether default "d" of column "a" is just what the type "serial" would give it. */
#define IS_SERIAL \
	"(SELECT true FROM pg_depend s" \
	" WHERE s.refclassid = 'pg_class'::regclass AND s.refobjid = a.attrelid" \
	"  AND s.refobjsubid = a.attnum AND s.classid = 'pg_class'::regclass AND s.deptype = 'a'" \
	"  AND a.attnotnull AND a.atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)" \
	"  AND " DEFAULT_TEXT " = format('nextval(%L::regclass)', s.objid::regclass))"

#define COLUMNS \
	"(SELECT coalesce(jsonb_agg(jsonb_build_object(" \
	"  'name', a.attname, 'type', format_type(a.atttypid, a.atttypmod)," \
	"  'not_null', a.attnotnull," \
	"  'collation', (SELECT a.attcollation::regcollation::text FROM pg_type" \
	"   WHERE oid = a.atttypid AND typcollation <> a.attcollation)," \
	"  'default', " DEFAULT_TEXT "," \
	"  'generated', CASE a.attgenerated WHEN 's' THEN 'stored' WHEN 'v' THEN 'virtual' END," \
	"  'identity', CASE a.attidentity WHEN 'a' THEN 'always' WHEN 'd' THEN 'by default' END," \
	"  'serial', " IS_SERIAL "," \
	"  'types', CASE WHEN a.atttypid >= 16384 THEN " TYPE_DETAILS " END" \
	" ) ORDER BY a.attnum), '[]')" \
	" FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum" \
	" WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped)"

/*
 * The partitions at all levels, from the rows (oid, parent, depth) of "top" down. One
 * counts until its concurrent detach has ended, as it does for capture.
 */
#define PARTITIONS(top) \
	"(WITH RECURSIVE tree (oid, parent, depth) AS (" top " UNION ALL" \
	"  SELECT inhrelid, inhparent, depth + 1 FROM tree JOIN pg_inherits ON inhparent = tree.oid)" \
	" SELECT jsonb_agg(jsonb_build_object(" RELATION_FIELDS "," \
	"  'foreign', nullif(c.relkind = 'f', false)," \
	"  'parent', (SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class" \
	"   WHERE oid = parent)," \
	"  'bound', pg_get_expr(c.relpartbound, 0)" \
	" ) ORDER BY depth, c.relname, c.relnamespace::regnamespace::text COLLATE \"C\")" \
	" FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) c)"

/* clang-format off */
static const char describe_query[] =
	"SELECT jsonb_strip_nulls(jsonb_build_object(" RELATION_FIELDS ","
	" 'columns', " COLUMNS ","
	" 'primary_key', " INDEX_COLUMNS("i.indisprimary") ","
	" 'key_timing', (SELECT CASE WHEN condeferred THEN 'deferred' ELSE 'immediate' END"
	"  FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND condeferrable),"
	" 'partitions', CASE c.relkind WHEN 'p' THEN "
	   PARTITIONS("SELECT inhrelid, inhparent, 1 FROM pg_inherits WHERE inhparent = $1") " END))"
	" AS definition FROM pg_class c WHERE c.oid = $1";

static const char partition_query[] =
	"SELECT jsonb_strip_nulls("
	PARTITIONS("SELECT inhrelid, inhparent, 1 FROM pg_inherits WHERE inhrelid = $1") ") AS definition";
/* clang-format on */

/* The text of an expression must not depend on the session that happens to run the DDL. */
int
pin_definition_settings(void)
{
	static const char *const settings[][2] = {
		{"datestyle", "ISO, MDY"},
		{"intervalstyle", "postgres"},
		{"timezone", "UTC"},
		{"extra_float_digits", "3"},
		{"bytea_output", "hex"},
		{"lc_monetary", "C"},
		{"standard_conforming_strings", "on"},
		{"quote_all_identifiers", "off"},
		{"jit", "off"}, /* recursive queries are estimated far too dear */
	};
	int level = NewGUCNestLevel();

	for (size_t i = 0; i < lengthof(settings); i++)
		setting_override(settings[i][0], settings[i][1]);
	return level;
}

static Jsonb *
describe(const char *query, Oid relation)
{
	int level = pin_definition_settings();
	const Row *row = sql_row(query, arg_oid(relation));

	AtEOXact_GUC(false, level);
	if (row == NULL || row_is_null(row, "definition"))
		elog(ERROR, "could not describe relation %u", relation);
	return row_jsonb(row, "definition");
}

TableDefinition *
definition_of_table(Oid table)
{
	return definition_from_json(describe(describe_query, table));
}

Jsonb *
describe_partition(Oid partition)
{
	return describe(partition_query, partition);
}

static JsonbValue *
field(JsonbContainer *object, const char *name, enum jbvType type)
{
	JsonbValue *value = JsonContainerIsObject(object) ?
							getKeyJsonValueFromContainer(object, name, (int) strlen(name), NULL) :
							NULL;

	return value && value->type == type ? value : NULL;
}

static char *
text_field(JsonbContainer *object, const char *name)
{
	JsonbValue *value = field(object, name, jbvString);

	return value ? pnstrdup(value->val.string.val, value->val.string.len) : NULL;
}

static char *
required_field(JsonbContainer *object, const char *name)
{
	char *text = text_field(object, name);

	if (text == NULL)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a recorded table definition has no \"%s\"", name));
	return text;
}

static bool
bool_field(JsonbContainer *object, const char *name)
{
	JsonbValue *value = field(object, name, jbvBool);

	return value && value->val.boolean;
}

/* The elements of an array or the values of an object: C strings and JsonbContainers. */
static List *
members(JsonbContainer *object, const char *name, enum jbvType type)
{
	JsonbValue *collection = field(object, name, jbvBinary);
	JsonbIterator *iterator = collection ? JsonbIteratorInit(collection->val.binary.data) : NULL;
	JsonbIteratorToken token;
	JsonbValue value;
	List *result = NIL;

	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		if ((token != WJB_ELEM && token != WJB_VALUE) || value.type != type)
			continue;
		if (type == jbvString)
			result = lappend(result, pnstrdup(value.val.string.val, value.val.string.len));
		else
			result = lappend(result, value.val.binary.data);
	}
	return result;
}

static ColumnDefinition *
read_column(JsonbContainer *object)
{
	ColumnDefinition *column = palloc0(sizeof(ColumnDefinition));
	JsonbValue *details = field(object, "types", jbvBinary);

	column->name = required_field(object, "name");
	column->type = required_field(object, "type");
	column->collation = text_field(object, "collation");
	column->not_null = bool_field(object, "not_null");
	column->expression = text_field(object, "default");
	column->generated = text_field(object, "generated");
	column->identity = text_field(object, "identity");
	column->serial = bool_field(object, "serial");
	if (details)
	{
		column->types = details->val.binary.data;
		column->type_details = JsonbToCString(NULL, column->types, details->val.binary.len);
	}
	return column;
}

List *
column_type_names(const ColumnDefinition *column)
{
	JsonbIterator *iterator = column->types ? JsonbIteratorInit(column->types) : NULL;
	JsonbIteratorToken token;
	JsonbValue key;
	List *names = NIL;

	while ((token = JsonbIteratorNext(&iterator, &key, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			names = lappend(names, pnstrdup(key.val.string.val, key.val.string.len));
	}
	return names;
}

TypeDefinition *
column_type_named(const ColumnDefinition *column, const char *name)
{
	JsonbValue *found = column->types ? field(column->types, name, jbvBinary) : NULL;
	TypeDefinition *type;
	List *attributes;
	ListCell *cell;

	if (found == NULL)
		return NULL;
	type = palloc0(sizeof(TypeDefinition));
	type->labels = members(found->val.binary.data, "labels", jbvString);
	type->base = text_field(found->val.binary.data, "base");
	attributes = members(found->val.binary.data, "attributes", jbvBinary);
	foreach (cell, attributes)
	{
		type->attributes = lappend(type->attributes, required_field(lfirst(cell), "name"));
		type->attribute_types =
			lappend(type->attribute_types, required_field(lfirst(cell), "type"));
	}
	return type;
}

static TableDefinition *
read_table(JsonbContainer *object)
{
	TableDefinition *table = palloc0(sizeof(TableDefinition));
	List *columns = members(object, "columns", jbvBinary);
	List *partitions = members(object, "partitions", jbvBinary);
	ListCell *cell;

	check_stack_depth();
	table->schema = required_field(object, "schema");
	table->name = required_field(object, "name");
	table->qualified_name = quote_qualified_identifier(table->schema, table->name);
	table->unlogged = bool_field(object, "unlogged");
	table->foreign = bool_field(object, "foreign");
	table->replica_identity = required_field(object, "replica_identity");
	table->identity_columns = members(object, "identity_columns", jbvString);
	table->partition_key = text_field(object, "partition_key");
	table->primary_key = members(object, "primary_key", jbvString);
	table->key_timing = text_field(object, "key_timing");
	table->parent = text_field(object, "parent");
	table->bound = text_field(object, "bound");
	foreach (cell, columns)
		table->columns = lappend(table->columns, read_column(lfirst(cell)));
	foreach (cell, partitions)
		table->partitions = lappend(table->partitions, read_table(lfirst(cell)));
	return table;
}

TableDefinition *
definition_from_json(Jsonb *json)
{
	TableDefinition *definition = read_table(&json->root);

	definition->json = json;
	return definition;
}

bool
definitions_equal(const TableDefinition *a, const TableDefinition *b)
{
	return compareJsonbContainers(&a->json->root, &b->json->root) == 0;
}

bool
column_names_equal(const TableDefinition *a, const TableDefinition *b)
{
	const ListCell *left;
	const ListCell *right;

	forboth (left, a->columns, right, b->columns)
		if (strcmp(((ColumnDefinition *) lfirst(left))->name,
				   ((ColumnDefinition *) lfirst(right))->name) != 0)
			return false;
	return list_length(a->columns) == list_length(b->columns);
}

ColumnDefinition *
definition_column(const TableDefinition *definition, const char *name)
{
	ListCell *cell;

	foreach (cell, definition->columns)
	{
		ColumnDefinition *column = lfirst(cell);

		if (strcmp(column->name, name) == 0)
			return column;
	}
	return NULL;
}
