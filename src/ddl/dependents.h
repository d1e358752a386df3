/*
 * dependents.h
 *		The tables whose definitions mention an object.
 */
#ifndef CDC_DEPENDENTS_H
#define CDC_DEPENDENTS_H

#include "catalog/objectaddress.h"

/*
 * The OIDs of the relations that are among the objects, or that lie in them or
 * use them, however indirectly. Takes no lock on any of them.
 */
extern List *dependent_relations(const List *addresses);

/* The table or domain that a default or a constraint belongs to. Other objects stay as they are. */
extern ObjectAddress holder_of(Oid class_id, Oid object_id);

#endif
