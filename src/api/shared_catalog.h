/*
 * shared_catalog.h
 *		The table definitions that another database has sent: see definition/share.h.
 */
#ifndef CDC_API_SHARED_CATALOG_H
#define CDC_API_SHARED_CATALOG_H

#include "fmgr.h"

#include "catalog/topic_ref.h"
#include "definition/history.h"

typedef struct SharedTable
{
	int32 id;
	bool is_dropped;
	List *versions; /* of Jsonb, oldest first */
	int64 last_offset;
} SharedTable;

typedef struct SharedCatalog
{
	const Topic *topic;
	char *database; /* NULL before anything has arrived */
	char *identity;
	bool is_sharing;
	TimestampTz last_change;
	TimestampTz last_received;
	List *tables; /* of SharedTable, by id */
} SharedCatalog;

/* Reads the whole topic. Checks no right. */
extern SharedCatalog *shared_catalog_read(const TopicRef *ref);

/* With 0 the newest. NULL if there is none. */
extern TableVersion *shared_table_version(const SharedTable *table, int32 number);

/* shared_definitions.c: the catalog_*() functions, when argument "n" names an instance. */

/* They are called without it until the extension is updated. */
#define names_instance(fcinfo, n) (PG_NARGS() > (n) && !PG_ARGISNULL(n))

extern Datum shared_catalog_list(PG_FUNCTION_ARGS);
extern Datum shared_catalog_history(PG_FUNCTION_ARGS);
extern Datum shared_catalog_dump(PG_FUNCTION_ARGS);
extern Datum shared_catalog_unregister(PG_FUNCTION_ARGS);

/* catalog_share.c: deletes the stream of a share that has ended, once it is delivered. */
extern void gateway_release_share(const Gateway *gateway);

#endif
