/*
 * opening.c
 *		Judging what a destination says of a topic, before anything is sent to it.
 *
 * The progress is judged twice: before fencing, so that a copy of this server
 * stops without disturbing the original, and after, when it is final.
 */
#include "postgres.h"

#include "publish/opening.h"

#define TOPIC_RETRY_MS 1000

#define FOREIGN_PROGRESS "the destination's progress was written by someone else"
#define TAKEN_OVER "another database has taken over the topic"
#define COPY_IS_WRITING \
	"a copy of this server is writing to the topic; start copies with cdc.enabled = off"

bool
sender_needs_opening(const Sender *sender)
{
	if (sender->stage == SENDER_OPEN || sender->error_state == ERROR_STATE_FAILED ||
		sender->error_state == ERROR_STATE_LOST)
		return false;
	if (sender->changelog && !sender->changelog->removed)
		return true;
	if (sender->changelog)
		return sender_has_records(sender);

	/* A topic that nothing writes to only has to exist. */
	return !sender->state.opened || sender->state.partitions < sender->log.topic->partitions;
}

/*
 * A schema that was published before is left alone, unless it is the newest or a record
 * needs it. Registering it again would undo an operator's deletion, and make it the latest.
 */
static void
choose_schemas(Sender *sender)
{
	bool has_newer[2] = {false, false};

	for (int i = list_length(sender->log.schemas) - 1; i >= 0; i--)
	{
		TopicSchema *schema = list_nth(sender->log.schemas, i);

		schema->refusal = NULL;
		schema->is_dormant = has_newer[schema->is_key] && i < sender->state.schemas_published &&
							 !list_member_int(sender->used_schemas, schema->id);
		schema->is_dormant |= sender->log.is_progress_only;
		has_newer[schema->is_key] = true;
	}
}

void
opening_prepare(Sender *sender)
{
	sender->log.status = LOG_OK;
	sender->log.progress = NULL;
	sender->log.expects_progress =
		sender->changelog && sender->state.delivered_epoch >= sender->changelog->epoch;
	sender->asked_partitions = sender->log.topic->partitions;
	choose_schemas(sender);
}

static bool
is_taken_over(const Sender *sender, const Progress *progress)
{
	return progress->position.epoch > sender->changelog->epoch ||
		   strcmp(NameStr(progress->writer), publisher_instance->id) != 0;
}

/* Its writer stops only on seeing progress of our epoch, so our first write must go ahead. */
static bool
is_yet_to_be_replaced(const Sender *sender, const Progress *progress)
{
	return progress->position.epoch < sender->changelog->epoch &&
		   sender->state.delivered_epoch < sender->changelog->epoch;
}

/* A write that an earlier run of ours had under way may arrive after we have opened the topic. */
static void
judge_rival(Sender *sender)
{
	Progress progress;

	if (!progress_decode(sender->log.progress, &progress))
		sender_set_error_state(sender, ERROR_STATE_LOST, FOREIGN_PROGRESS);
	else if (is_yet_to_be_replaced(sender, &progress))
		return;
	else if (is_taken_over(sender, &progress))
		sender_set_error_state(sender, ERROR_STATE_LOST, TAKEN_OVER);
	else if (!progress_is_in_our_history(&progress))
		sender_set_error_state(sender, ERROR_STATE_LOST, COPY_IS_WRITING);
}

void
opening_take_fault(Sender *sender)
{
	if (sender->log.status == LOG_FENCED && sender->changelog)
	{
		judge_rival(sender);
		return;
	}
	sender->stage = SENDER_CLOSED;
	sender->retry_at = monotonic_after(TOPIC_RETRY_MS);
	if (sender->log.status == LOG_REFUSED && sender->changelog)
		sender_fail(sender, (Position){0}, sender->log.error);
	else
		sender_set_error_state(sender, ERROR_STATE_BUFFERING, sender->log.error);
}

static const char *
fault_of_missing_progress(const Sender *sender)
{
	if (sender->state.delivered_epoch < sender->changelog->epoch)
		return NULL;
	return "the destination no longer holds the progress that was stored with its records";
}

/*
 * After a restart, only a count that lags is left of what was delivered. Without transactions
 * nothing fences an earlier run of ours, so its progress may arrive last, even after a resync.
 */
static bool
has_gone_back(const Sender *sender, const Progress *progress)
{
	if (sender->state.delivered_epoch < sender->changelog->epoch)
		return false;
	if (progress->may_lag && !is_taken_over(sender, progress))
		return false;
	return progress->position.epoch < sender->changelog->epoch ||
		   position_cmp(progress->position, sender->delivered.position) < 0 ||
		   progress->records < sender->state.records_sent;
}

static const char *
fault_of_progress(const Sender *sender, const Progress *progress)
{
	const char *gone_back = "the destination has lost records that it had acknowledged";

	/* An add or resync takes the topic over from whatever came before. */
	if (progress->position.epoch < sender->changelog->epoch)
		return has_gone_back(sender, progress) ? gone_back : NULL;
	if (is_taken_over(sender, progress))
		return TAKEN_OVER;
	if (!progress_is_in_our_history(progress))
		return "the destination holds changes that this server does not have, as after a restore "
			   "or a failover, or on a copy of the server";
	if (sender->was_open && !progress_is_of_this_run(progress) &&
		position_cmp(progress->position, sender->delivered.position) > 0)
		return COPY_IS_WRITING;
	return has_gone_back(sender, progress) ? gone_back : NULL;
}

/* Returns false if the sender cannot go on. "progress" is zeroed if there is none. */
static bool
judge_progress(Sender *sender, Progress *progress)
{
	const char *fault;

	*progress = (Progress){0};
	if (sender->log.status != LOG_OK)
	{
		opening_take_fault(sender);
		return false;
	}
	if (sender->changelog == NULL)
		return true;

	if (sender->log.progress == NULL)
		fault = fault_of_missing_progress(sender);
	else if (progress_decode(sender->log.progress, progress))
		fault = fault_of_progress(sender, progress);
	else
		fault = sender->state.opened ? FOREIGN_PROGRESS : NULL;

	if (fault)
		sender_set_error_state(sender, ERROR_STATE_LOST, fault);
	return fault == NULL;
}

static void
set_foreign_writer(Sender *sender, const char *name)
{
	if (sender->log.foreign_writer)
		pfree((char *) sender->log.foreign_writer);
	sender->log.foreign_writer = name ? MemoryContextStrdup(sender->context, name) : NULL;
}

/* Only what was asked for may be taken over, and only then is its writer fenced. */
static bool
may_take_over(const Sender *sender)
{
	return sender->changelog->use_existing_topic || sender->changelog->take_over ||
		   sender->state.delivered_epoch != 0;
}

void
opening_take_peek(Sender *sender)
{
	Progress progress;
	const char *writer = NameStr(progress.writer);

	if (!judge_progress(sender, &progress))
		return;
	if (writer[0] != '\0' && strcmp(writer, publisher_instance->id) != 0 && may_take_over(sender))
		set_foreign_writer(sender, writer);
	sender->stage = SENDER_PEEKED;
}

static const char *
fault_of_topic(const Sender *sender, const Progress *progress)
{
	const Changelog *changelog = sender->changelog;

	/* Once it was opened, in whichever epoch, a write that failed may have left records. */
	bool fed_before = sender->state.partitions != 0 || sender->state.delivered_epoch != 0 ||
					  progress->position.epoch == changelog->epoch;

	if (changelog->kind != CHANGELOG_TABLE || sender->log.is_progress_only)
		return NULL;
	if (sender->state.opened && sender->log.partitions < sender->state.partitions)
		return psprintf("the topic now has %d partitions, not %d, which moves keys; call "
						"cdc.changelog_resync()",
						sender->log.partitions, sender->state.partitions);
	if (!sender->log.has_records || fed_before || changelog->take_over)
		return NULL;
	if (progress->position.epoch == 0)
		return "the topic holds records that something else wrote; add the changelog with "
			   "take_over => true, or use another topic";
	if (!changelog->use_existing_topic)
		return "the topic holds the records of an earlier changelog; add this one with "
			   "use_existing_topic => true, or use another topic";
	return NULL;
}

/* A refusal is in the memory of the job, which is about to go. */
static bool
keep_refusals(Sender *sender)
{
	bool all_answered = true;
	ListCell *cell;

	foreach (cell, sender->log.schemas)
	{
		TopicSchema *schema = lfirst(cell);

		if (schema->refusal)
			schema->refusal = MemoryContextStrdup(sender->context, schema->refusal);
		else if (schema->published_id == 0 && !schema->is_dormant)
			all_answered = false;
	}
	return all_answered;
}

/* Keys must stay where they are, so a table's topic keeps its count while it has records. */
static void
keep_partitions(Sender *sender)
{
	if (sender->changelog &&
		(sender->changelog->kind == CHANGELOG_TABLE ||
		 sender->changelog->kind == CHANGELOG_ROUTE) &&
		sender->state.partitions != 0 && (sender->state.opened || sender->log.has_records))
		sender->log.partitions = Min(sender->log.partitions, sender->state.partitions);
}

void
opening_note_partitions(Sender *sender)
{
	int32 unused = Max(sender->log.present_partitions - sender->log.partitions, 0);

	sender->state_dirty |= sender->state.unused_partitions != unused;
	sender->state.unused_partitions = unused;
}

void
opening_take_open(Sender *sender)
{
	bool all_answered = keep_refusals(sender);
	Progress progress;
	const char *fault;

	if (!judge_progress(sender, &progress))
		return;
	set_foreign_writer(sender, NULL);
	if (sender->changelog && (fault = fault_of_topic(sender, &progress)) != NULL)
	{
		sender_fail(sender, (Position){0}, fault);
		return;
	}

	/* Schemas and partitions that were added during the job need another. */
	if (!all_answered || sender->asked_partitions != sender->log.topic->partitions)
		return;
	keep_partitions(sender);
	opening_note_partitions(sender);
	sender->stage = SENDER_OPEN;
	sender->was_open = true;
	sender->state_dirty |= sender->state.schemas_published != list_length(sender->log.schemas);
	sender->state.schemas_published = list_length(sender->log.schemas);
	sender->state_dirty |=
		!sender->state.opened || sender->state.partitions != sender->log.partitions;
	sender->state.opened = true;
	sender->state.partitions = sender->log.partitions;

	if (position_cmp(progress.position, sender->delivered.position) > 0)
		sender_set_delivered(sender, &progress);

	/* Progress that lagged has set the count back, and has_gone_back() goes by the stored one. */
	sender->state_dirty |= sender->counters->records_sent < sender->state.records_sent;
	opening_check_schemas(sender);
}

void
opening_check_schemas(Sender *sender)
{
	const TopicSchema *newest[2] = {NULL, NULL};
	ListCell *cell;

	if (sender_has_records(sender))
		return;
	foreach (cell, sender->log.schemas)
		newest[((TopicSchema *) lfirst(cell))->is_key] = lfirst(cell);
	for (size_t i = 0; i < lengthof(newest); i++)
	{
		if (newest[i] && newest[i]->refusal)
			sender_fail(sender, (Position){0}, newest[i]->refusal);
	}
}
