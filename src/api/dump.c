/*
 * dump.c
 *		The condition under which pg_dump reads the segments of local topics and buckets.
 *
 * A primary truncates no segment while it is being dumped, but it cannot know of
 * a dump on a standby. The rest of that dump is sound, so it gets a warning only.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "fmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

PG_FUNCTION_INFO_V1(cdc_check_dump);

/* With NULL, as it is now. InvalidOid if the table does not exist. */
static Oid
file_of(Oid table, Snapshot snapshot)
{
	Relation classes = table_open(RelationRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	Oid file;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(table));
	scan = systable_beginscan(classes, ClassOidIndexId, true, snapshot, 1, &key);
	tuple = systable_getnext(scan);
	file = tuple ? ((Form_pg_class) GETSTRUCT(tuple))->relfilenode : InvalidOid;
	systable_endscan(scan);
	table_close(classes, AccessShareLock);
	return file;
}

Datum
cdc_check_dump(PG_FUNCTION_ARGS)
{
	static Oid reported; /* the planner calls this too, for an estimate */
	Oid segment = PG_GETARG_OID(0);
	Oid file = file_of(segment, NULL);

	if (OidIsValid(file) && file != reported && file != file_of(segment, GetActiveSnapshot()))
	{
		reported = file;
		ereport(WARNING,
				errmsg("table cdc.%s was truncated during this dump, which may lack records of "
					   "local topics and buckets",
					   get_rel_name(segment)),
				errhint("Dump the primary, or call pg_wal_replay_pause() on the standby first."));
	}
	PG_RETURN_BOOL(true);
}
