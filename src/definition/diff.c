/*
 * diff.c
 *		Saying in words how two definitions of a table differ.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "definition/definition.h"

typedef struct Comparison
{
	StringInfoData summary;
	int changes;
	int lacking_keys; /* how many of the changes are only that */
	bool affects_keys;
} Comparison;

static void say(Comparison *comparison, const char *format, ...) pg_attribute_printf(2, 3);

static void
say(Comparison *comparison, const char *format, ...)
{
	int needed = 0;

	if (comparison->changes++ > 0)
		appendStringInfoString(&comparison->summary, "; ");
	do
	{
		va_list args;

		enlargeStringInfo(&comparison->summary, needed);
		va_start(args, format);
		needed = appendStringInfoVA(&comparison->summary, format, args);
		va_end(args);
	} while (needed > 0);
}

static bool
differ(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) != 0 : a != b;
}

static bool
lists_differ(const List *a, const List *b)
{
	const ListCell *left;
	const ListCell *right;

	forboth (left, a, right, b)
		if (differ(lfirst(left), lfirst(right)))
			return true;
	return list_length(a) != list_length(b);
}

static void
compare_column(Comparison *comparison, const ColumnDefinition *old, const ColumnDefinition *new)
{
	const char *name = quote_identifier(new->name);

	if (differ(old->type, new->type))
		say(comparison, "alter column %s type %s", name, new->type);
	else if (differ(old->type_details, new->type_details))
		say(comparison, "alter type %s of column %s", new->type, name);
	else if (differ(old->collation, new->collation))
		say(comparison, "alter column %s collation", name);

	if (old->not_null != new->not_null)
		say(comparison, "alter column %s %s not null", name, new->not_null ? "set" : "drop");
	if (differ(old->expression, new->expression) || differ(old->generated, new->generated))
		say(comparison, "alter column %s %s %s", name, new->expression ? "set" : "drop",
			old->generated ? "expression" : "default");
	if (differ(old->identity, new->identity))
		say(comparison, "alter column %s %s identity", name, new->identity ? "set" : "drop");
}

static void
compare_columns(Comparison *comparison, const TableDefinition *old, const TableDefinition *new)
{
	ListCell *cell;

	foreach (cell, old->columns)
	{
		const ColumnDefinition *column = lfirst(cell);

		if (definition_column(new, column->name) == NULL)
			say(comparison, "drop column %s", quote_identifier(column->name));
	}
	foreach (cell, new->columns)
	{
		const ColumnDefinition *column = lfirst(cell);
		const ColumnDefinition *before = definition_column(old, column->name);

		if (before)
			compare_column(comparison, before, column);
		else
			say(comparison, "add column %s %s", quote_identifier(column->name), column->type);
	}
}

static void
compare_primary_key(Comparison *comparison, const TableDefinition *old, const TableDefinition *new)
{
	if (!lists_differ(old->primary_key, new->primary_key) &&
		!differ(old->key_timing, new->key_timing))
		return;

	comparison->affects_keys = true;
	if (new->primary_key)
		say(comparison, "%s primary key", old->primary_key ? "change" : "add");
	else
	{
		say(comparison, "drop primary key");
		comparison->lacking_keys++;
	}
}

/* What a table and a partition have in common. "prefix" says which it is. */
static void
compare_relation(Comparison *comparison, const char *prefix, const TableDefinition *old,
				 const TableDefinition *new)
{
	if (old->unlogged != new->unlogged)
		say(comparison, "%sset %s", prefix, new->unlogged ? "unlogged" : "logged");

	if (differ(old->replica_identity, new->replica_identity) ||
		lists_differ(old->identity_columns, new->identity_columns))
	{
		say(comparison, "%sreplica identity %s", prefix, new->replica_identity);
		comparison->affects_keys = true;
		if (old->identity_columns && strcmp(new->replica_identity, "default") == 0)
			comparison->lacking_keys++;
	}
}

/*
 * Both lists are in the same order, so trying the index after the last match
 * first keeps thousands of partitions quick.
 */
static const TableDefinition *
find_partition(const List *partitions, const TableDefinition *wanted, int *next)
{
	int count = list_length(partitions);

	for (int i = 0; i < count; i++)
	{
		int index = (*next + i) % count;
		const TableDefinition *partition = list_nth(partitions, index);

		if (strcmp(partition->qualified_name, wanted->qualified_name) == 0)
		{
			*next = index + 1;
			return partition;
		}
	}
	return NULL;
}

static void
compare_partitions(Comparison *comparison, const TableDefinition *old, const TableDefinition *new)
{
	/* No one statement both adds and removes partitions. */
	bool renamed = list_length(old->partitions) == list_length(new->partitions);
	int next = 0;
	ListCell *cell;

	foreach (cell, old->partitions)
	{
		const TableDefinition *partition = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (!renamed && find_partition(new->partitions, partition, &next) == NULL)
			say(comparison, "detach partition %s", partition->qualified_name);
	}
	foreach (cell, new->partitions)
	{
		const TableDefinition *partition = lfirst(cell);
		const TableDefinition *before = find_partition(old->partitions, partition, &next);
		const char *name = partition->qualified_name;

		CHECK_FOR_INTERRUPTS();
		if (before)
			compare_relation(comparison, psprintf("partition %s ", name), before, partition);
		else if (renamed)
			say(comparison, "rename partition to %s", name);
		else
		{
			say(comparison, "attach partition %s", name);
			comparison->affects_keys = true;
		}
	}
}

DefinitionDiff
definition_diff(const TableDefinition *old, const TableDefinition *new)
{
	Comparison comparison = {0};

	initStringInfo(&comparison.summary);
	if (differ(old->qualified_name, new->qualified_name))
		say(&comparison, "rename table %s to %s", old->qualified_name, new->qualified_name);
	compare_columns(&comparison, old, new);
	compare_primary_key(&comparison, old, new);
	compare_relation(&comparison, "", old, new);
	compare_partitions(&comparison, old, new);

	/* Such as the order of the columns, or the name of a function in the partition key. */
	if (comparison.changes == 0)
		say(&comparison, "alter table");

	return (DefinitionDiff){.summary = comparison.summary.data,
							.affects_keys = comparison.affects_keys,
							.only_lacks_keys = comparison.lacking_keys == comparison.changes};
}
