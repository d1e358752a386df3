/*
 * applier.h
 *		What each kind of event does to a consumer's table.
 */
#ifndef CDC_APPLIER_H
#define CDC_APPLIER_H

#include "consume/event_row.h"

/* For one transaction. Start from a zeroed one, with the row builder open. */
typedef struct Applier
{
	RowBuilder builder;
	int partitions;		/* how many are read */
	bool has_envelopes; /* as the last record with a value showed */
	bool notes_changed; /* in the consumer, which is to be stored */

	/* Set by the caller, to let a long run of new rows be inserted without looking for them. */
	bool may_guess;
	bool has_guessed; /* so an error may be a wrong guess, or belong to an earlier record */
	int new_rows;	  /* since the last one that was found stored */

	/* The row that the first half of a key change deleted, until the second half. */
	TargetRow moving;
	int moving_columns;
	Oid *moving_types; /* as they were, since the second half may alter the table */
	MemoryContext moving_context;
} Applier;

/* May allocate in the current memory context, which the caller resets. */
extern void apply_event(Applier *applier, const Event *event, RecordOrder order);

/* Forgets the row of a first half, so that no later key change takes its values. */
static inline void
applier_end_change(Applier *applier)
{
	applier->moving_columns = 0;
}

/* Refuses a plain record with no key where there are several partitions. */
extern void check_record_has_order(const Event *event, const Consumer *consumer, int partitions);

#endif
