/*
 * dump.c
 *		A definition as CREATE TABLE.
 *
 * Names are quoted here; types and expressions are as the server deparsed them.
 * The output has no comments, which a line break in a name would end.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/formatting.h"

#include "definition/definition.h"

static char *
keyword(const char *text)
{
	return asc_toupper(text, strlen(text));
}

static void
append_column_list(StringInfo out, const List *names)
{
	const ListCell *cell;

	foreach (cell, names)
		appendStringInfo(out, "%s%s", foreach_current_index(cell) == 0 ? " (" : ", ",
						 quote_identifier(lfirst(cell)));
	appendStringInfoChar(out, ')');
}

static const char *
serial_type(const char *type)
{
	if (strcmp(type, "smallint") == 0)
		return "smallserial";
	return strcmp(type, "bigint") == 0 ? "bigserial" : "serial";
}

static void
append_column(StringInfo out, const ColumnDefinition *column)
{
	appendStringInfo(out, "%s %s", quote_identifier(column->name),
					 column->serial ? serial_type(column->type) : column->type);
	if (column->collation)
		appendStringInfo(out, " COLLATE %s", column->collation);

	if (column->generated)
		appendStringInfo(out, " GENERATED ALWAYS AS (%s) %s", column->expression,
						 keyword(column->generated));
	else if (column->identity)
		appendStringInfo(out, " GENERATED %s AS IDENTITY", keyword(column->identity));
	else if (column->expression && !column->serial)
		appendStringInfo(out, " DEFAULT %s", column->expression);

	if (column->not_null)
		appendStringInfoString(out, " NOT NULL");
}

static void
append_elements(StringInfo out, const TableDefinition *table)
{
	ListCell *cell;

	appendStringInfoString(out, " (");
	foreach (cell, table->columns)
	{
		appendStringInfoString(out, foreach_current_index(cell) == 0 ? "\n    " : ",\n    ");
		append_column(out, lfirst(cell));
	}
	if (table->primary_key)
	{
		appendStringInfoString(out, ",\n    PRIMARY KEY");
		append_column_list(out, table->primary_key);
		if (table->key_timing)
			appendStringInfo(out, " DEFERRABLE INITIALLY %s", keyword(table->key_timing));
	}
	appendStringInfoString(out, "\n)");
}

/* A long name is cut short, and then told from its neighbours by a hash. */
static const char *
identity_index_name(const char *table)
{
	const char *label = "replica_identity";
	size_t length = strlen(table);

	if (length + 1 + strlen(label) >= NAMEDATALEN)
		label = psprintf("%08x", hash_bytes((const unsigned char *) table, (int) length));
	return quote_identifier(makeObjectName(table, NULL, label));
}

static void
append_replica_identity(StringInfo out, const TableDefinition *table)
{
	const char *identity = keyword(table->replica_identity);

	if (table->identity_columns)
	{
		const char *index = identity_index_name(table->name);

		appendStringInfo(out, "CREATE UNIQUE INDEX %s ON %s", index, table->qualified_name);
		append_column_list(out, table->identity_columns);
		appendStringInfoString(out, ";\n");
		identity = psprintf("USING INDEX %s", index);
	}
	else if (strcmp(identity, "INDEX") == 0)
		identity = "NOTHING"; /* which is how a table acts once that index is dropped */

	if (strcmp(identity, "DEFAULT") != 0)
		appendStringInfo(out, "ALTER TABLE %s REPLICA IDENTITY %s;\n", table->qualified_name,
						 identity);
}

void
definition_dump(const TableDefinition *definition, StringInfo out)
{
	ListCell *cell;

	appendStringInfo(out, "CREATE %sTABLE %s", definition->unlogged ? "UNLOGGED " : "",
					 definition->qualified_name);
	if (definition->parent)
		appendStringInfo(out, " PARTITION OF %s %s", definition->parent, definition->bound);
	else
		append_elements(out, definition);
	if (definition->partition_key)
		appendStringInfo(out, " PARTITION BY %s", definition->partition_key);
	appendStringInfoString(out, ";\n");
	append_replica_identity(out, definition);

	foreach (cell, definition->partitions)
		definition_dump(lfirst(cell), out);
}
