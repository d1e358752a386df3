/*
 * trail.h
 *		What a worker leaves in shared memory, to be read after its death.
 *
 * Only the worker writes its trail, with plain stores, so noting where it is
 * costs next to nothing. In any other process these functions have no effect.
 */
#ifndef CDC_TRAIL_H
#define CDC_TRAIL_H

/* A worker that has done nothing yet. */
#define PLACE_START (PG_UINT64_MAX - 1)

/* A worker that waits, or does what cannot be told from the next time that it does so. */
#define PLACE_NOWHERE PG_UINT64_MAX

typedef struct Suspect
{
	int32 id;	  /* of the topic, consumer or replica that is worked on; 0 for none */
	uint64 place; /* the same after a restart only if the worker has got no further */
} Suspect;

#define NO_SUSPECT ((Suspect){0, PLACE_NOWHERE})

/* On a cache line of its own, since it is written for each row. */
typedef struct Trail
{
	Suspect at;
	Suspect meanwhile; /* what its threads work on, for a kill while it is nowhere itself */
	Suspect at_fault;
	const uint32 *wait_event; /* in its PGPROC */
	bool faulted;			  /* its own code has crashed, which being killed is not */
	bool is_active; /* if this outlives the process, the process has brought the server down */
} pg_attribute_aligned(PG_CACHE_LINE_SIZE) Trail;

extern volatile Trail *my_trail;

/* Handles the signals that tell how the process dies. */
extern void trail_begin(Trail *trail);

/* On the way out, with the code that exit callbacks get. */
extern void trail_end(int code);

static inline void
trail_note(int32 id, uint64 place)
{
	my_trail->at.place = place;
	my_trail->at.id = id;
}

/* For routine work, which must not hide what its threads are doing. */
static inline void
trail_note_if_alone(uint64 place)
{
	if (my_trail->meanwhile.place == PLACE_NOWHERE)
		trail_note(0, place);
}

/* The place stays, as the last one known. */
static inline void
trail_clear_suspect(void)
{
	my_trail->at.id = 0;
}

static inline void
trail_note_meanwhile(Suspect suspect)
{
	my_trail->meanwhile = suspect;
}

/*
 * A thread may crash while the worker is at something else, so it has a suspect
 * of its own. The worker keeps that up, and the thread adopts it when it starts.
 */
extern void trail_begin_job(volatile Suspect *of_thread);
extern void trail_end_job(volatile Suspect *of_thread);
extern void trail_adopt(Suspect *of_thread);

#endif
