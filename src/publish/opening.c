/*
 * opening.c
 *		Judging what a destination says of a topic, before anything is sent to it.
 *
 * The progress is judged twice: before fencing, so that a copy of this server
 * stops without disturbing the original, and after, when it is final.
 */
#include "postgres.h"

#include "publish/opening.h"

#define TOPIC_RETRY_MS 2000

#define FOREIGN_PROGRESS "the destination's progress was written by someone else"
#define TAKEN_OVER "another database has taken over the topic"
#define COPY_IS_WRITING \
	"a copy of this server is writing to the topic; start copies with cdc.enabled = off"

bool
feed_needs_opening(const Feed *feed)
{
	if (feed->stage == FEED_OPEN || feed->trouble == TROUBLE_FAILED ||
		feed->trouble == TROUBLE_LOST)
		return false;
	if (feed->changelog && !feed->changelog->removed)
		return true;
	if (feed->changelog)
		return feed_has_records(feed);

	/* A topic that nothing feeds only has to exist. */
	return !feed->state.opened || feed->state.partitions < feed->log.topic->partitions;
}

void
opening_prepare(Feed *feed)
{
	ListCell *cell;

	feed->log.status = LOG_OK;
	feed->log.progress = NULL;
	feed->asked_partitions = feed->log.topic->partitions;
	foreach (cell, feed->log.schemas)
		((TopicSchema *) lfirst(cell))->refusal = NULL;
}

static bool
is_taken_over(const Feed *feed, const Progress *progress)
{
	return progress->position.epoch > feed->changelog->epoch ||
		   strcmp(NameStr(progress->writer), publisher_instance->slot_name) != 0;
}

/* Its writer stops only on seeing progress of our epoch, so our first write must go ahead. */
static bool
is_yet_to_be_replaced(const Feed *feed, const Progress *progress)
{
	return progress->position.epoch < feed->changelog->epoch &&
		   feed->state.delivered_epoch < feed->changelog->epoch;
}

/* A write that an earlier run of ours had under way may arrive after we have opened the topic. */
static void
judge_rival(Feed *feed)
{
	Progress progress;

	if (!progress_decode(feed->log.progress, &progress))
		feed_set_trouble(feed, TROUBLE_LOST, FOREIGN_PROGRESS);
	else if (is_yet_to_be_replaced(feed, &progress))
		return;
	else if (is_taken_over(feed, &progress))
		feed_set_trouble(feed, TROUBLE_LOST, TAKEN_OVER);
	else if (!progress_is_in_our_history(&progress))
		feed_set_trouble(feed, TROUBLE_LOST, COPY_IS_WRITING);
}

void
opening_take_fault(Feed *feed)
{
	if (feed->log.status == LOG_FENCED && feed->changelog)
	{
		judge_rival(feed);
		return;
	}
	feed->stage = FEED_CLOSED;
	feed->retry_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), TOPIC_RETRY_MS);
	if (feed->log.status == LOG_REFUSED && feed->changelog)
		feed_fail(feed, (Position){0}, feed->log.error);
	else
		feed_set_trouble(feed, TROUBLE_BUFFERING, feed->log.error);
}

static const char *
fault_of_missing_progress(const Feed *feed)
{
	if (feed->state.delivered_epoch < feed->changelog->epoch)
		return NULL;
	return "the destination no longer holds the progress that was stored with its records";
}

/* After a restart, only a count that lags is left of what was delivered. */
static bool
has_gone_back(const Feed *feed, const Progress *progress)
{
	if (feed->state.delivered_epoch < feed->changelog->epoch)
		return false;
	if (progress->position.epoch < feed->changelog->epoch)
		return true;
	return !progress->may_lag && (position_cmp(progress->position, feed->delivered.position) < 0 ||
								  progress->records < feed->state.records_sent);
}

static const char *
fault_of_progress(const Feed *feed, const Progress *progress)
{
	const char *gone_back = "the destination has lost records that it had acknowledged";

	/* An add or resync takes the topic over from whatever came before. */
	if (progress->position.epoch < feed->changelog->epoch)
		return has_gone_back(feed, progress) ? gone_back : NULL;
	if (is_taken_over(feed, progress))
		return TAKEN_OVER;
	if (!progress_is_in_our_history(progress))
		return "the destination holds changes that this server does not have, as after a restore "
			   "or a failover, or on a copy of the server";
	if (feed->was_open && !progress_is_of_this_run(progress) &&
		position_cmp(progress->position, feed->delivered.position) > 0)
		return COPY_IS_WRITING;
	return has_gone_back(feed, progress) ? gone_back : NULL;
}

/* Returns false if the feed cannot go on. "progress" is zeroed if there is none. */
static bool
judge_progress(Feed *feed, Progress *progress)
{
	const char *fault;

	*progress = (Progress){0};
	if (feed->log.status != LOG_OK)
	{
		opening_take_fault(feed);
		return false;
	}
	if (feed->changelog == NULL)
		return true;

	if (feed->log.progress == NULL)
		fault = fault_of_missing_progress(feed);
	else if (progress_decode(feed->log.progress, progress))
		fault = fault_of_progress(feed, progress);
	else
		fault = feed->state.opened ? FOREIGN_PROGRESS : NULL;

	if (fault)
		feed_set_trouble(feed, TROUBLE_LOST, fault);
	return fault == NULL;
}

static void
set_foreign_writer(Feed *feed, const char *name)
{
	if (feed->log.foreign_writer)
		pfree((char *) feed->log.foreign_writer);
	feed->log.foreign_writer = name ? MemoryContextStrdup(feed->context, name) : NULL;
}

/* Only what was asked for may be taken over, and only then is its writer fenced. */
static bool
may_take_over(const Feed *feed)
{
	return feed->changelog->use_existing_topic || feed->changelog->take_over ||
		   feed->state.delivered_epoch != 0;
}

void
opening_take_peek(Feed *feed)
{
	Progress progress;
	const char *writer = NameStr(progress.writer);

	if (!judge_progress(feed, &progress))
		return;
	if (writer[0] != '\0' && strcmp(writer, publisher_instance->slot_name) != 0 &&
		may_take_over(feed))
		set_foreign_writer(feed, writer);
	feed->stage = FEED_PEEKED;
}

static const char *
fault_of_topic(const Feed *feed, const Progress *progress)
{
	const Changelog *changelog = feed->changelog;

	/* Once it was opened, in whichever epoch, a write that failed may have left records. */
	bool fed_before = feed->state.partitions != 0 || feed->state.delivered_epoch != 0 ||
					  progress->position.epoch == changelog->epoch;

	if (changelog->kind != CHANGELOG_TABLE)
		return NULL;
	if (feed->state.opened && feed->log.partitions != feed->state.partitions)
		return psprintf("the topic now has %d partitions, not %d, which moves keys; call "
						"cdc.changelog_resync()",
						feed->log.partitions, feed->state.partitions);
	if (!feed->log.has_records || fed_before || changelog->take_over)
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
keep_refusals(Feed *feed)
{
	bool all_answered = true;
	ListCell *cell;

	foreach (cell, feed->log.schemas)
	{
		TopicSchema *schema = lfirst(cell);

		if (schema->refusal)
			schema->refusal = MemoryContextStrdup(feed->context, schema->refusal);
		else if (schema->published_id == 0)
			all_answered = false;
	}
	return all_answered;
}

void
opening_take_open(Feed *feed)
{
	bool all_answered = keep_refusals(feed);
	Progress progress;
	const char *fault;

	if (!judge_progress(feed, &progress))
		return;
	set_foreign_writer(feed, NULL);
	if (feed->changelog && (fault = fault_of_topic(feed, &progress)) != NULL)
	{
		feed_fail(feed, (Position){0}, fault);
		return;
	}

	/* Schemas and partitions that were added during the job need another. */
	if (!all_answered || feed->asked_partitions != feed->log.topic->partitions)
		return;
	feed->stage = FEED_OPEN;
	feed->was_open = true;
	feed->state_dirty |= !feed->state.opened || feed->state.partitions != feed->log.partitions;
	feed->state.opened = true;
	feed->state.partitions = feed->log.partitions;

	if (position_cmp(progress.position, feed->delivered.position) > 0)
		feed_set_delivered(feed, &progress);

	/* Progress that lagged has set the count back, and has_gone_back() goes by the stored one. */
	feed->state_dirty |= feed->counters->records_sent < feed->state.records_sent;
	opening_check_schemas(feed);
}

void
opening_check_schemas(Feed *feed)
{
	const TopicSchema *newest[2] = {NULL, NULL};
	ListCell *cell;

	if (feed_has_records(feed))
		return;
	foreach (cell, feed->log.schemas)
		newest[((TopicSchema *) lfirst(cell))->is_key] = lfirst(cell);
	for (size_t i = 0; i < lengthof(newest); i++)
	{
		if (newest[i] && newest[i]->refusal)
			feed_fail(feed, (Position){0}, newest[i]->refusal);
	}
}
