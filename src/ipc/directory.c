/*
 * directory.c
 *		The shared memory that holds a DatabaseState for each database in use.
 *
 * The lock is held to take or free an entry. Readers go without it: an entry
 * is freed only while it has no worker, so a backend that races with that sees
 * at worst an idle one, and gives another database a needless wake-up.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "ipc/counters.h"
#include "ipc/directory.h"

typedef struct Directory
{
	LWLock *lock;
	Latch *launcher;
	bool overflowed;
	int unvisited;
	pg_atomic_uint32 entries_taken; /* ever; tells a backend when to search again */
	DatabaseState entries[FLEXIBLE_ARRAY_MEMBER];
} Directory;

static Directory *directory;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

/* Also has room for databases that wait for a worker slot, so that they can be told so. */
int
directory_size(void)
{
	return Max(64, 2 * max_worker_processes);
}

DatabaseState *
directory_entry(int index)
{
	return &directory->entries[index];
}

bool
shared_is_loaded(void)
{
	return directory != NULL;
}

static DatabaseState *
find_entry(Oid database)
{
	for (int i = 0; i < directory_size(); i++)
	{
		if (directory->entries[i].database == database)
			return &directory->entries[i];
	}
	return NULL;
}

/* Every commit calls this, so it remembers both a hit and a miss. */
DatabaseState *
my_database_state(void)
{
	static DatabaseState *found;
	static uint32 searched_at;
	uint32 taken;

	if (directory == NULL || !OidIsValid(MyDatabaseId))
		return NULL;
	if (found && found->database == MyDatabaseId)
		return found;

	taken = pg_atomic_read_u32(&directory->entries_taken);
	if (found || taken != searched_at)
	{
		pg_read_barrier();
		found = find_entry(MyDatabaseId);
		searched_at = taken;
	}
	return found;
}

/* The caller holds the lock. */
static DatabaseState *
take_entry(Oid database)
{
	DatabaseState *state = find_entry(database);

	if (state == NULL && (state = find_entry(InvalidOid)) != NULL)
	{
		SpinLockAcquire(&state->mutex);
		memset(state->workers, 0, sizeof(state->workers));
		state->confirm_lsn = InvalidXLogRecPtr;
		memset(state->crashes, 0, sizeof(state->crashes));
		state->crashes_are_loaded = false;
		SpinLockRelease(&state->mutex);
		pg_atomic_write_u64(&state->commit_lsn, 0);
		pg_atomic_write_u64(&state->decoded_lsn, 0);
		pg_atomic_write_u64(&state->handled_lsn, 0);
		pg_atomic_write_u64(&state->oldest_unhandled, 0);
		state->database = database;
		pg_atomic_fetch_add_u32(&directory->entries_taken, 1);
	}
	return state;
}

bool
directory_request(Oid database)
{
	Instant now = monotonic_now();
	DatabaseState *state;
	Latch *publisher = NULL;

	LWLockAcquire(directory->lock, LW_EXCLUSIVE);
	state = take_entry(database);
	if (state)
	{
		pg_atomic_fetch_add_u64(&state->config_generation, 1);
		SpinLockAcquire(&state->mutex);
		state->workers[WORKER_PUBLISHER].due = now;
		publisher = state->workers[WORKER_PUBLISHER].latch;
		SpinLockRelease(&state->mutex);
	}
	else
		directory->overflowed = true;
	LWLockRelease(directory->lock);

	if (publisher)
		SetLatch(publisher);
	else
		launcher_wake();
	return state != NULL;
}

bool
directory_overflowed(void)
{
	bool overflowed;

	LWLockAcquire(directory->lock, LW_EXCLUSIVE);
	overflowed = directory->overflowed;
	directory->overflowed = false;
	LWLockRelease(directory->lock);
	return overflowed;
}

void
directory_set_unvisited(int count)
{
	directory->unvisited = count;
}

List *
directory_databases(int *unvisited)
{
	List *databases = NIL;

	*unvisited = directory ? directory->unvisited : 0;
	for (int i = 0; directory && i < directory_size(); i++)
		if (OidIsValid(directory->entries[i].database))
			databases = lappend_oid(databases, directory->entries[i].database);
	return databases;
}

DatabaseState *
directory_hold(Oid database)
{
	DatabaseState *state;

	LWLockAcquire(directory->lock, LW_EXCLUSIVE);
	state = take_entry(database);
	if (state)
	{
		SpinLockAcquire(&state->mutex);
		state->holds++;
		SpinLockRelease(&state->mutex);
	}
	LWLockRelease(directory->lock);
	return state;
}

void
directory_unhold(DatabaseState *state)
{
	SpinLockAcquire(&state->mutex);
	state->holds--;
	SpinLockRelease(&state->mutex);
	launcher_wake();
}

void
directory_leave(DatabaseState *state)
{
	Oid database = state->database;
	bool in_use;

	LWLockAcquire(directory->lock, LW_EXCLUSIVE);
	SpinLockAcquire(&state->mutex);
	in_use = state->holds > 0;
	for (int kind = 0; kind < WORKER_KINDS; kind++)
		in_use |= state->workers[kind].pid != 0 || state->workers[kind].due != 0 ||
				  state->crashes[kind].is_halted;
	if (!in_use)
		state->database = InvalidOid;
	SpinLockRelease(&state->mutex);
	LWLockRelease(directory->lock);

	if (!in_use)
		topic_counters_forget(database, 0);
}

void
launcher_announce(Latch *latch)
{
	directory->launcher = latch;
	pg_memory_barrier();
}

void
launcher_wake(void)
{
	Latch *latch;

	pg_memory_barrier();
	latch = directory->launcher;
	if (latch)
		SetLatch(latch);
}

static Size
directory_bytes(void)
{
	return offsetof(Directory, entries) + directory_size() * sizeof(DatabaseState);
}

static void
initialize_entry(DatabaseState *state)
{
	SpinLockInit(&state->mutex);
	pg_atomic_init_u64(&state->config_generation, 0);
	pg_atomic_init_u64(&state->config_applied, 0);
	pg_atomic_init_u64(&state->commit_lsn, 0);
	pg_atomic_init_u64(&state->decoded_lsn, 0);
	pg_atomic_init_u64(&state->handled_lsn, 0);
	pg_atomic_init_u64(&state->oldest_undecoded, 0);
	pg_atomic_init_u64(&state->oldest_unhandled, 0);
	pg_atomic_init_u64(&state->flush_lsn, 0);
	pg_atomic_init_u32(&state->capture_sleeps, 0);
	pg_atomic_init_u32(&state->storage_changed, 0);
	pg_atomic_init_u64(&state->storage_writes, 0);
	pg_atomic_init_u64(&state->replica_flush, 0);
	ConditionVariableInit(&state->progress);
}

static void
initialize_directory(void)
{
	memset(directory, 0, directory_bytes());
	directory->lock = &GetNamedLWLockTranche("cdc")[0].lock;
	pg_atomic_init_u32(&directory->entries_taken, 1);
	for (int i = 0; i < directory_size(); i++)
		initialize_entry(&directory->entries[i]);
}

static void
request_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(add_size(directory_bytes(), topic_counters_size()));
	RequestNamedLWLockTranche("cdc", 2);
}

static void
attach_memory(void)
{
	bool found;

	if (next_startup_hook)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	directory = ShmemInitStruct("cdc databases", directory_bytes(), &found);
	if (!found)
		initialize_directory();
	topic_counters_attach();
	LWLockRelease(AddinShmemInitLock);
}

void
directory_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
}
