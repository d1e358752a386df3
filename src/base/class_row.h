/*
 * class_row.h
 *		A relation's row of pg_class.
 */
#ifndef CDC_CLASS_ROW_H
#define CDC_CLASS_ROW_H

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "utils/syscache.h"

/*
 * Zeroed if there is none. It takes no lock on the relation, and unlike the relation cache
 * gives the file that the relation had at the time of a historic snapshot.
 */
static inline FormData_pg_class
class_of(Oid relation)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
	FormData_pg_class form = {0};

	if (HeapTupleIsValid(tuple))
	{
		memcpy(&form, GETSTRUCT(tuple), CLASS_TUPLE_SIZE);
		ReleaseSysCache(tuple);
	}
	return form;
}

#endif
