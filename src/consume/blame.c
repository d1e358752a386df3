/*
 * blame.c
 *		Tracing the task worker's crashes to a consumer and its record.
 */
#include "postgres.h"

#include "consume/blame.h"
#include "ipc/crashes.h"

/* A place is a record's partition and offset, and this bit once it is applied. */
#define PARTITION_SHIFT 48
#define PAST_RECORD (UINT64CONST(1) << 63)

static int32 consumer;

/* The record at which it is to fail, or PLACE_NOWHERE. */
static uint64 deadly_place;

static void
refuse(const char *activity)
{
	ereport(
		ERROR, errcode(ERRCODE_EXTERNAL_ROUTINE_EXCEPTION),
		errmsg("the task worker died again and again while %s; see the server's log", activity));
}

void
blame_begin_turn(int32 consumer_id)
{
	Killer killer;

	consumer = consumer_id;
	deadly_place = PLACE_NOWHERE;
	trail_note(consumer, PLACE_NOWHERE);
	if (likely(!is_culprit(WORKER_TASK, consumer, &killer)))
		return;

	/* The places that are no record's have the bit too. */
	if (killer.suspect.place & PAST_RECORD)
		refuse("running this consumer");
	deadly_place = killer.suspect.place;
}

bool
blame_is_sought(void)
{
	return is_under_suspicion(WORKER_TASK, consumer);
}

void
blame_enter_reading(uint64 progress)
{
	/* A clear bit keeps it apart from PLACE_START and PLACE_NOWHERE. */
	trail_note(consumer, (progress & ~(PAST_RECORD >> 1)) | PAST_RECORD);
}

void
blame_enter_record(const Record *record)
{
	uint64 place = ((uint64) record->partition << PARTITION_SHIFT) ^ (uint64) record->offset;

	if (unlikely(place == deadly_place))
		refuse("applying this record");
	trail_note(consumer, place);
}

void
blame_leave_record(void)
{
	trail_note(consumer, my_trail->at.place | PAST_RECORD);
}

void
blame_end_turn(int32 consumer_id, bool has_stopped)
{
	trail_note(0, PLACE_NOWHERE);
	if (has_stopped)
		culprit_forget(WORKER_TASK, consumer_id);
}
