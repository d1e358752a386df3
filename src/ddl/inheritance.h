/*
 * inheritance.h
 *		Children by plain inheritance, whose rows a changelog of their parent does not get.
 */
#ifndef CDC_DDL_INHERITANCE_H
#define CDC_DDL_INHERITANCE_H

/* Whether TimescaleDB keeps the table's rows in such children. */
extern bool table_is_hypertable(Oid table);

#define HYPERTABLE_REASON "it is a TimescaleDB hypertable, whose rows are in its chunks"

extern void notice_uncaptured_children(Oid parent);

/* When a table has become the child of another, by a statement or otherwise. */
extern void inheritance_note_child(Oid parent);

#endif
