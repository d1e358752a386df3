/*
 * locks.c
 *		The locks under which a definition stands still.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"

#include "base/settings.h"
#include "catalog/sql.h"
#include "definition/locks.h"

/* No list may take more than this share of the server's lock table. */
#define MAX_SINGLE_LOCKS (max_locks_per_xact * MaxBackends / 16)

typedef enum LockKind
{
	LOCK_TABLE,
	LOCK_OBJECT,

	/* Each stands in for a list that is too long. All whom that could concern lock it too. */
	LOCK_ALL_TABLES,
	LOCK_ALL_USED,
	LOCK_ALL_ALTERED
} LockKind;

typedef struct Request
{
	LOCKTAG tag;
	LOCKMODE mode;
} Request;

static List *
add_request(List *requests, LockKind kind, Oid object, LOCKMODE mode)
{
	Request *request = palloc(sizeof(Request));

	SET_LOCKTAG_OBJECT(request->tag, MyDatabaseId, own_relation("table_version"), object, kind);
	request->mode = mode;
	return lappend(requests, request);
}

static List *
add_requests(List *requests, const List *objects, LockKind kind, LockKind stand_in, LOCKMODE mode)
{
	const ListCell *cell;

	if (list_length(objects) > MAX_SINGLE_LOCKS)
		return add_request(requests, stand_in, InvalidOid, mode);
	foreach (cell, objects)
		requests = add_request(requests, kind, lfirst_oid(cell), mode);
	return requests;
}

static List *
requests_for(const DefinitionLocks *locks)
{
	List *requests = NIL;

	requests = add_requests(requests, locks->tables, LOCK_TABLE, LOCK_ALL_TABLES, ExclusiveLock);
	requests = add_requests(requests, locks->used, LOCK_OBJECT, LOCK_ALL_USED, ShareLock);
	requests =
		add_requests(requests, locks->altered, LOCK_OBJECT, LOCK_ALL_ALTERED, RowExclusiveLock);
	if (locks->tables)
		requests = add_request(requests, LOCK_ALL_TABLES, InvalidOid, RowShareLock);
	if (locks->used)
		requests = add_request(requests, LOCK_ALL_ALTERED, InvalidOid, ShareLock);
	if (locks->altered)
		requests = add_request(requests, LOCK_ALL_USED, InvalidOid, RowExclusiveLock);
	return requests;
}

static void
release(const Request *request)
{
	(void) LockRelease(&request->tag, request->mode, false);
}

/* Returns NULL with all of them, or else one that is not to be had, with none. */
static const Request *
try_requests(const List *requests)
{
	for (int i = 0; i < list_length(requests); i++)
	{
		const Request *request = list_nth(requests, i);

		if (LockAcquire(&request->tag, request->mode, false, true) != LOCKACQUIRE_NOT_AVAIL)
			continue;
		while (i-- > 0)
			release(list_nth(requests, i));
		return request;
	}
	return NULL;
}

static void
await_without_timeout(const Request *request)
{
	int guc_level = NewGUCNestLevel();

	setting_override("lock_timeout", "0");
	(void) LockAcquire(&request->tag, request->mode, false, false);
	AtEOXact_GUC(false, guc_level);
}

/* The lock that was waited for is kept during the next try, or those behind us would take it. */
void
definition_locks_take(const DefinitionLocks *locks)
{
	List *requests = requests_for(locks);
	const Request *busy = try_requests(requests);

	while (busy)
	{
		const Request *awaited = busy;

		CHECK_FOR_INTERRUPTS();
		await_without_timeout(awaited);
		busy = try_requests(requests);
		release(awaited);
	}
	list_free_deep(requests);
	AcceptInvalidationMessages();
}

bool
definition_locks_try(const DefinitionLocks *locks)
{
	List *requests = requests_for(locks);
	bool has_all = try_requests(requests) == NULL;

	list_free_deep(requests);
	AcceptInvalidationMessages();
	return has_all;
}

void
definition_locks_release(const DefinitionLocks *locks)
{
	List *requests = requests_for(locks);
	ListCell *cell;

	foreach (cell, requests)
		release(lfirst(cell));
	list_free_deep(requests);
}

/* Unlike DDL, the caller keeps its lock_timeout. */
void
table_versions_await(Oid source)
{
	List *requests = requests_for(&(DefinitionLocks){.tables = list_make1_oid(source)});
	ListCell *cell;

	foreach (cell, requests)
	{
		const Request *request = lfirst(cell);

		(void) LockAcquire(&request->tag, request->mode, false, false);
		release(request);
	}
	list_free_deep(requests);
	AcceptInvalidationMessages();
}

void
table_versions_refresh(Oid source)
{
	DefinitionLocks locks = {.tables = list_make1_oid(source)};

	if (definition_locks_try(&locks))
		definition_locks_release(&locks);
	else
		InvalidateSystemCaches();
}

/* The lock of its versions would hold up DDL on its other partitions, so that comes second. */
bool
table_lock_definition(Oid source)
{
	if (ConditionalLockRelationOid(source, AccessShareLock))
		return true;
	definition_locks_take(&(DefinitionLocks){.tables = list_make1_oid(source)});
	return false;
}

void
table_unlock_definition(Oid source, bool is_locked)
{
	if (is_locked)
		UnlockRelationOid(source, AccessShareLock);
	else
		definition_locks_release(&(DefinitionLocks){.tables = list_make1_oid(source)});
}
