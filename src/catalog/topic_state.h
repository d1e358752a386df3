/*
 * topic_state.h
 *		What the publisher has found out about a topic and its changelog.
 *
 * Only the publisher writes these rows, so no user's transaction can block it.
 * Users leave a state by raising the changelog's epoch or attempt, which
 * outdates the row.
 */
#ifndef CDC_TOPIC_STATE_H
#define CDC_TOPIC_STATE_H

#include "catalog/changelog.h"
#include "catalog/instance.h"

typedef enum ErrorState
{
	ERROR_STATE_NONE = 'n',
	ERROR_STATE_BUFFERING = 'b',
	ERROR_STATE_FAILED = 'f',
	ERROR_STATE_LOST = 'l'
} ErrorState;

typedef struct TopicState
{
	int32 topic_id;
	int64 epoch; /* of the changelog that "opened" and "error_state" speak of */
	int32 attempt;
	bool opened; /* the topic exists at its destination, with its schemas */
	ErrorState error_state;
	char *last_error;
	Position failed_at; /* the record that cannot be delivered, if it is a record */

	int32 partitions;		 /* at the destination; 0 until it was first opened */
	int32 unused_partitions; /* that were added there since */
	int32 schemas_published; /* how many of the topic's, from its oldest on */
	int32 key_schema_id;	 /* at the destination, in this epoch */
	int64 delivered_epoch;	 /* the destination holds progress of this epoch */
	int64 copied_id;		 /* the latest copy that was delivered in full */
	int64 records_sent;		 /* lags behind TopicCounters */
	int64 keyless_begun_id;	 /* the latest copy without a key that may have sent rows */
} TopicState;

/* Never NULL: a topic without a row has the initial state. */
extern TopicState *topic_state_get(int32 topic_id);
extern void topic_state_store(const TopicState *state);

/* The states that say "lost", of whichever epoch. */
extern List *lost_topic_states(void);

/* Deletes the rows of deleted topics, and their schemas. */
extern void topic_states_sweep(void);

/*
 * The error state that holds now, whichever of the three it comes from, and its
 * text. "changelog" is NULL for a topic that has none.
 */
extern ErrorState error_state_of(const Changelog *changelog, const TopicState *state,
								 const Instance *instance, const char **reason);

/* What a copy is to do: see the fields of a Changelog. */
typedef struct CopyRequest
{
	bool reset;
	bool strict;
	bool differences;
	const char *condition;
} CopyRequest;

/* Makes a new copy due, which also does the work of an unfinished one. The caller stores it. */
extern void request_copy(Changelog *changelog, CopyRequest request);

#endif
