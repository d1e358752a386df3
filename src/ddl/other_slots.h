/*
 * other_slots.h
 *		Keeping the extension's drop from stopping other logical replication slots.
 */
#ifndef CDC_DDL_OTHER_SLOTS_H
#define CDC_DDL_OTHER_SLOTS_H

/* Refuses to drop one of our user catalog tables too early. The caller has locked it. */
extern void other_slots_check_drop(Oid table);

#endif
