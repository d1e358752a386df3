/*
 * inheritance.c
 *		Children by plain inheritance, whose rows a changelog of their parent does not get.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"
#include "access/sdir.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"

#include "base/record.h"
#include "catalog/changelog.h"
#include "catalog/outbox.h"
#include "catalog/sql.h"
#include "ddl/inheritance.h"
#include "definition/history.h"
#include "definition/partition_tree.h"

bool
table_is_hypertable(Oid table)
{
	Oid schema = get_namespace_oid("_timescaledb_catalog", true);
	Oid catalog = OidIsValid(schema) ? get_relname_relid("hypertable", schema) : InvalidOid;
	Relation hypertables;
	TableScanDesc scan;
	Row row;
	bool found = false;

	/* Read without a query, and only if it is the extension's: anyone could make such a table. */
	if (!OidIsValid(catalog) || get_rel_relkind(catalog) != RELKIND_RELATION ||
		!OidIsValid(getExtensionOfObject(RelationRelationId, catalog)))
		return false;
	hypertables = table_open(catalog, AccessShareLock);
	scan = table_beginscan(hypertables, SnapshotSelf, 0, NULL);
	row.desc = RelationGetDescr(hypertables);
	while (!found && (row.tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		bool isnull;
		Name in_schema = DatumGetName(row_datum(&row, "schema_name", &isnull));
		Name name = DatumGetName(row_datum(&row, "table_name", &isnull));

		CHECK_FOR_INTERRUPTS();
		found = get_relname_relid(NameStr(*name), get_namespace_oid(NameStr(*in_schema), true)) ==
				table;
	}
	table_endscan(scan);
	table_close(hypertables, AccessShareLock);
	return found;
}

void
notice_uncaptured_children(Oid parent)
{
	ereport(NOTICE,
			errmsg("tables that inherit from %s are not captured", qualified_relation_name(parent)),
			errhint("Add a changelog for each of them."));
}

/*
 * TimescaleDB makes a chunk before it puts a row into it, and so also before it
 * truncates a table that it migrates. The gap stops the changelog there.
 */
void
inheritance_note_child(Oid parent)
{
	const char *reason = HYPERTABLE_REASON "; remove the changelog";
	ListCell *cell;

	if (get_rel_relkind(parent) != RELKIND_RELATION || !table_is_followed(parent))
		return;
	foreach (cell, changelogs_of_table(parent))
	{
		const Changelog *changelog = lfirst(cell);
		Batch gap;

		if (changelog->removed)
			continue;
		if (!table_is_hypertable(parent))
		{
			notice_uncaptured_children(parent);
			return;
		}
		initStringInfo(&gap);
		(void) record_append(&gap, RECORD_GAP, NULL, 0, reason, (int) strlen(reason));
		outbox_send(changelog->topic_id, &gap);
	}
}
