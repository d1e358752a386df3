/*
 * dependents.h
 *		The tables whose definitions mention an object, and the reverse.
 */
#ifndef CDC_DEPENDENTS_H
#define CDC_DEPENDENTS_H

#include "catalog/objectaddress.h"

/*
 * The OIDs of the relations that are among the objects, or that lie in them or
 * use them, however indirectly. Takes no lock on any of them.
 */
extern List *dependent_relations(const List *addresses);

/* The OIDs of all the objects of which the table is such a relation, and perhaps some more. */
extern List *objects_used_by(Oid table);

/* The table or domain that a default or a constraint belongs to. Other objects stay as they are. */
extern ObjectAddress holder_of(Oid class_id, Oid object_id);

/* Whether the type is one of "types", a list of OIDs, or has one inside it at any depth. */
extern bool type_holds_any(Oid type, const List *types);

#endif
