/*
 * circle.c
 *		Tables that would consume their own changes, by way of others.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/circle.h"
#include "catalog/route_topic.h"
#include "definition/partition_tree.h"
#include "format/options.h"

/* The table, those that it is a partition of, and its own partitions: all share rows with it. */
static List *
family_of(Oid table)
{
	return list_concat_unique_oid(table_and_ancestors(table), partition_tree(table));
}

/* The tables that consume what was applied to this one. A spec may name a stream's topic. */
static List *
tables_fed_by(Oid table)
{
	List *tables = NIL;
	ListCell *source;
	ListCell *cell;
	ListCell *row;

	foreach (source, family_of(table))
		foreach (cell, changelogs_of_table(lfirst_oid(source)))
		{
			const Changelog *changelog = lfirst(cell);

			if (changelog->removed || changelog_options(changelog)->skips_origins)
				continue;
			foreach (
				row,
				sql_query(
					"SELECT target::oid FROM cdc.topic t JOIN cdc.stream s ON s.id = t.stream_id"
					" JOIN cdc.consumer c ON c.topic_id = t.id OR (c.gateway_id, c.external_name) = (s.gateway_id, t.external_name)"
					" JOIN pg_class r ON r.oid = target WHERE t.id = $1",
					arg_int32(records_topic_id(changelog))))
				tables = lappend_oid(tables, row_oid(lfirst(row), "target"));
		}
	return tables;
}

void
check_no_circle(Oid table)
{
	List *reached;
	List *family;

	if (sql_row("SELECT FROM cdc.consumer LIMIT 1") == NULL)
		return;
	family = family_of(table);
	reached = list_make1_oid(table);
	for (int i = 0; i < list_length(reached); i++)
	{
		ListCell *cell;

		CHECK_FOR_INTERRUPTS();
		foreach (cell, tables_fed_by(list_nth_oid(reached, i)))
		{
			if (list_member_oid(family, lfirst_oid(cell)))
				ereport(
					ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("table %s would consume its own changes, from table %s",
						   qualified_relation_name(table),
						   qualified_relation_name(list_nth_oid(reached, i))),
					errdetail("Each change would come back for ever."),
					errhint(
						"A changelog with options => '{\"origin\": \"none\"}' leaves out the rows that a consumer applies."));
			reached = list_append_unique_oid(reached, lfirst_oid(cell));
		}
	}
}
