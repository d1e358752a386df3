/*
 * definitions.h
 *		The results of the catalog_*() functions, for this database's tables and for shared ones.
 */
#ifndef CDC_API_DEFINITIONS_H
#define CDC_API_DEFINITIONS_H

#include "fmgr.h"

#include "definition/history.h"

/* These two do nothing with NULL. */
extern void add_catalog_entry(FunctionCallInfo fcinfo, int32 table_id, bool is_dropped,
							  const TableVersion *newest);
extern void add_history_entry(FunctionCallInfo fcinfo, int32 table_id, const TableVersion *version);

/* For catalog_dump(): the number that it asks for, or 0; and that version, which must exist. */
extern int32 version_arg(FunctionCallInfo fcinfo);
extern void dump_version(FunctionCallInfo fcinfo, const TableVersion *version, StringInfo out);

#endif
