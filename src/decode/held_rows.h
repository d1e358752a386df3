/*
 * held_rows.h
 *		Changes that wait for the version that describes them.
 */
#ifndef CDC_HELD_ROWS_H
#define CDC_HELD_ROWS_H

#include "decode/tables.h"

/* The changes of one changelog within one transaction, in order. */
typedef struct HeldRows HeldRows;

/* Whether the table no longer has the changelog's stamp, and so has left its version behind. */
extern bool version_is_behind(const Changelog *changelog);

/* In the current memory context and resource owner. */
extern HeldRows *held_rows_begin(Oid table);
extern void held_rows_add(HeldRows *held, const Change *change);

/* Whether the table still has the columns that they were written with. */
extern bool held_rows_fit(const HeldRows *held, Oid table);

/* Gives them to "take" unless "encoder" is NULL, and ends them. */
extern void held_rows_release(HeldRows *held, ChangelogEncoder *target,
							  void (*take)(ChangelogEncoder *, Change *));

#endif
