/*
 * guard.c
 *		Keeps one changelog's encoding error from the others.
 *
 * A subtransaction for each record would cost more than encoding it. Encoding
 * runs only output functions and immutable built-in ones, which write nothing:
 * all that an error can leave behind are the pins and locks of a catalog lookup.
 * A resource owner of our own collects those.
 */
#include "postgres.h"

#include "storage/lwlock.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "catalog/sql.h"
#include "decode/guard.h"
#include "ipc/crashes.h"

typedef struct Opening
{
	Relation table;
	ChangelogEncoder *target;
} Opening;

static ResourceOwner encoding_owner;

/* Errors of the server or the moment, not of the row: a restart may get past them. */
static bool
is_transient(int sqlerrcode)
{
	int category = ERRCODE_TO_CATEGORY(sqlerrcode);

	return category == ERRCODE_INSUFFICIENT_RESOURCES || category == ERRCODE_SYSTEM_ERROR ||
		   category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK;
}

static void
create_encoder(void *arg)
{
	Opening *opening = arg;

	opening->target->encoder = encoder_create(opening->table, opening->target->changelog);
}

ChangelogEncoder *
guarded_open_encoder(Relation table, Changelog *changelog, XLogRecPtr commit_lsn)
{
	ChangelogEncoder *target = palloc0(sizeof(ChangelogEncoder));
	ErrorData *error;

	target->changelog = changelog;
	work_begin(changelog->topic_id, commit_lsn);
	error = transaction_try(create_encoder, &(Opening){table, target});
	if (error && is_transient(error->sqlerrcode))
		ReThrowError(error);
	work_end();

	if (error)
		target->fault = psprintf("%s; fix that, then call cdc.changelog_resync()", error->message);
	else if (encoder_key_signature(target->encoder) != changelog->key_signature)
		target->fault = "the definition of its key has changed, which would move rows to other "
						"partitions; call cdc.changelog_resync()";
	if (target->fault)
		target->encoder = NULL;
	return target;
}

/* Releases what an error has left in our resource owner, as a subtransaction's abort would. */
static void
release_leftovers(void)
{
	/* Only a transaction's top owner may be released without a parent. */
	ResourceOwnerNewParent(encoding_owner, CurrentResourceOwner);
	LWLockReleaseAll();
	ResourceOwnerRelease(encoding_owner, RESOURCE_RELEASE_BEFORE_LOCKS, false, false);
	ResourceOwnerRelease(encoding_owner, RESOURCE_RELEASE_LOCKS, false, false);
	ResourceOwnerRelease(encoding_owner, RESOURCE_RELEASE_AFTER_LOCKS, false, false);
	ResourceOwnerDelete(encoding_owner);
	encoding_owner = NULL;
}

/* Called in a PG_CATCH block. Returns what may be said of the error. */
static const char *
absorb_error(void)
{
	ErrorData *error = CopyErrorData();

	if (is_transient(error->sqlerrcode))
		PG_RE_THROW();
	FlushErrorState();
	release_leftovers();
	return encoder_describe_error(error);
}

static int
append_gap(Batch *out, const char *reason)
{
	(void) record_append(out, RECORD_GAP, NULL, 0, reason, (int) strlen(reason));
	return 0;
}

int
guarded_encode(const ChangelogEncoder *target, const Change *change, Batch *out)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	int start = out->len;
	volatile int events = 0;

	if (target->fault)
		return append_gap(out, target->fault);
	if (encoding_owner == NULL)
		encoding_owner = ResourceOwnerCreate(NULL, "cdc encoding");

	work_begin(target->changelog->topic_id, change->lsn);
	CurrentResourceOwner = encoding_owner;
	PG_TRY();
	{
		events = encoder_encode(target->encoder, change, out);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		out->len = start;
		events = append_gap(out, absorb_error());
	}
	PG_END_TRY();
	CurrentResourceOwner = owner;
	work_end();
	return events;
}
