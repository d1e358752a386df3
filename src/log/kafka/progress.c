/*
 * progress.c
 *		Reading the progress topic.
 *
 * A read_committed consumer sees nothing past the start of an open transaction,
 * even one of a stranger who has crashed. So the tail beyond that point is read
 * uncommitted, to learn whether it concerns us at all. The rest is read
 * backwards in growing windows, since active topics are found near the end.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "log/kafka/progress.h"
#include "log/kafka/protocol/fetch.h"

#define FIRST_WINDOW 4096
#define WINDOW_GROWTH 8
#define FETCH_BYTES (4 * 1024 * 1024)

/* Looking for rivals costs a round trip, so a busy writer does it only this often. */
#define WATCH_INTERVAL_MS 1000

typedef void (*ProgressVisitor)(KafkaProducer *producer, const Record *record);

char *
kafka_topic_identity(const KafkaJob *job, const KafkaTopic *topic)
{
	char hex[2 * KAFKA_TOPIC_ID_SIZE + 1] = {0};

	hex_encode(topic->id, sizeof(topic->id), hex);
	return hex[strspn(hex, "0")] ? psprintf("%s/%s", job->cluster->id, hex) : NULL;
}

/* NULL if it has none. */
static char *
header_value(const Record *record, const char *name)
{
	HeaderCursor header = {0};

	while (record_next_header(record, &header))
		if (span_equals((Span){header.name, header.name_len}, span_of(name)))
			return header.value ? pnstrdup(header.value, header.value_len) : "";
	return NULL;
}

static void
keep_value(const KafkaProducer *producer, bytea **kept, const Record *record)
{
	MemoryContext caller = MemoryContextSwitchTo(producer->job.context);

	if (*kept)
		pfree(*kept);
	*kept = record && record->value_len >= 0 ?
				cstring_to_text_with_len(record_value(record), record->value_len) :
				NULL;
	MemoryContextSwitchTo(caller);
}

static void
ask_from(KafkaJob *job, int64 offset, bool is_committed)
{
	const KafkaTopic *topic = &producer_of(job)->progress;
	FetchRequest *request = palloc0(sizeof(FetchRequest));
	FetchPartition *partition = palloc(sizeof(FetchPartition));

	if (topic->partitions == 0)
	{
		kafka_job_fail(job, LOG_UNAVAILABLE, "Kafka topic \"%s\" does not exist any more",
					   topic->name);
		return;
	}
	*partition = (FetchPartition){.topic = topic->name,
								  .partition = PROGRESS_PARTITION,
								  .offset = offset,
								  .max_bytes = FETCH_BYTES};
	request->partitions = list_make1(partition);
	request->is_committed = is_committed;
	(void) kafka_job_call(job, topic->partition[PROGRESS_PARTITION].leader, API_FETCH, fetch_encode,
						  request);
}

/* NULL after an error that has been dealt with. The caller sees to an offset out of range. */
static FetchPartition *
read_answer(KafkaJob *job)
{
	KafkaCall *call = linitial(job->calls);
	FetchRequest *request = call->argument;
	FetchPartition *answer = linitial(request->partitions);
	const char *error;

	fetch_read_answer(&call->answer, request);
	if (!answer->is_answered || call->answer.is_malformed)
	{
		kafka_job_retry(job, NULL);
		return NULL;
	}
	if (answer->error == 0 || answer->error == KAFKA_OFFSET_OUT_OF_RANGE)
		return answer;
	error = psprintf("Kafka topic \"%s\" cannot be read: %s", answer->topic,
					 answer->error == KAFKA_TOPIC_AUTHORIZATION_FAILED ?
						 "the account lacks the ACL Read" :
						 kafka_error_name(answer->error));
	if (kafka_error_is_retriable(answer->error))
		kafka_job_retry(job, error);
	else
		kafka_job_fail(job, LOG_UNAVAILABLE, "%s", error);
	return NULL;
}

/* Visits the records before "end", and moves "offset" on. Returns whether it is there. */
static bool
visit_records(KafkaJob *job, FetchPartition *answer, int64 *offset, int64 end,
			  ProgressVisitor visit)
{
	BatchReader reader = {.checks_crc = true};
	int64 before = *offset;
	bool has_more = true;
	Batch records;

	initStringInfo(&reader.plain);
	initStringInfo(&records);
	while (has_more && *offset < end)
	{
		resetStringInfo(&records);
		has_more = batch_read(&reader, &answer->records, PROGRESS_PARTITION, offset, &records);
		foreach_record (record, &records)
		{
			if (record->kind == RECORD_GAP)
				return kafka_job_fail(job, LOG_UNAVAILABLE,
									  "Kafka topic \"%s\" cannot be read: %.*s", answer->topic,
									  record->value_len, record_value(record));
			if (record->offset < end)
				visit(producer_of(job), record);
		}
	}
	if (*offset >= end)
		return true;
	return *offset > before ? kafka_job_go_on(job) : kafka_job_retry(job, NULL);
}

static KafkaTopic *
topic_of(KafkaTopics topics, const Record *record)
{
	return kafka_topics_find(topics, (Span){record_key(record), Max(record->key_len, 0)});
}

/* Ids are compared within a cluster only, so that topics may be moved to another. */
static void
note_progress(KafkaProducer *producer, const Record *record)
{
	KafkaTopic *topic = topic_of(producer->job.topics, record);

	if (topic == NULL || record->offset < topic->progress_offset)
		return;
	producer->scan.newest = topic->progress_offset = record->offset;
	keep_value(producer, &topic->progress, record);
	topic->progress_follows_records = header_value(record, FOLLOWS_RECORDS_HEADER) != NULL;
	topic->progress_is_of_other_topic = false;
	if (topic->progress_follows_records)
	{
		const char *then = header_value(record, TOPIC_ID_HEADER);
		const char *now = kafka_topic_identity(&producer->job, topic);

		topic->progress_is_of_other_topic =
			then && now && strcmp(then, now) != 0 && strncmp(then, now, strcspn(now, "/") + 1) == 0;
	}
}

static void
forget_progress(KafkaProducer *producer)
{
	foreach_topic (topic, producer->job.topics)
	{
		keep_value(producer, &topic->progress, NULL);
		topic->progress_offset = -1;
		topic->progress_follows_records = false;
	}
}

static void
send_scan(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	ProgressScan *scan = &producer->scan;

	if (job->rounds == 0)
	{
		const KafkaPartition *partition = producer->progress.partition;

		forget_progress(producer);
		if (producer->progress.partitions == 0)
			return;
		*scan = (ProgressScan){.must_settle = scan->must_settle,
							   .stable = partition->stable_offset,
							   .newest = -1,
							   .next = partition->stable_offset,
							   .end = partition->end_offset};
	}

	/* Even an empty tail is fetched, so that a missing ACL shows from the start. */
	ask_from(job, scan->phase == SCAN_AWAIT_STABLE ? scan->newest + 1 : scan->next,
			 scan->phase != SCAN_TAIL);
}

/*
 * A topic that has never had a record is not looked for further back, unless we know that
 * it has progress. Else each new topic would cost a reading of the whole.
 */
static bool
all_are_found(const KafkaProducer *producer)
{
	foreach_topic (topic, producer->job.topics)
		if (topic != &producer->progress && topic->status == LOG_OK && topic->progress_offset < 0 &&
			(producer->scan.width == 0 || topic->was_written || topic->expects_progress))
			return false;
	return true;
}

/* Returns true if there is no need for one. */
static bool
begin_window(KafkaProducer *producer, int64 first_offset, int64 end)
{
	ProgressScan *scan = &producer->scan;

	if (end <= first_offset || all_are_found(producer))
		return true;
	scan->phase = SCAN_BACKWARDS;
	scan->width =
		scan->width == 0 ? FIRST_WINDOW : Min(scan->width, end / WINDOW_GROWTH + 1) * WINDOW_GROWTH;
	scan->start = scan->next = Max(first_offset, end - scan->width);
	scan->end = end;
	return kafka_job_go_on(&producer->job);
}

static bool
take_scan(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);
	ProgressScan *scan = &producer->scan;
	FetchPartition *answer;

	if (job->calls == NIL)
		return true;
	if ((answer = read_answer(job)) == NULL)
		return false;
	if (answer->error != 0)
		return kafka_job_fail(job, LOG_UNAVAILABLE,
							  "Kafka topic \"%s\" has changed while it was read", answer->topic);
	answer->first_offset = Max(answer->first_offset, 0);
	if (scan->phase == SCAN_AWAIT_STABLE)
		scan->stable = answer->stable_offset;
	else if (!visit_records(job, answer, &scan->next, scan->end, note_progress))
		return false;
	if (scan->phase == SCAN_BACKWARDS)
		return begin_window(producer, answer->first_offset, scan->start);

	if (scan->must_settle && scan->stable <= scan->newest)
	{
		scan->phase = SCAN_AWAIT_STABLE;
		strlcpy(job->error, "waiting for an open transaction in the progress topic to end",
				sizeof(job->error));
		return kafka_job_retry(job, NULL);
	}

	/*
	 * What the tail has shown may be aborted, so it is read again. One who does not
	 * wait keeps it: an older record would look like progress that has gone back.
	 */
	if (scan->must_settle)
		forget_progress(producer);
	return begin_window(producer, answer->first_offset, scan->stable);
}

const KafkaStep kafka_progress_step = {send_scan, take_scan, false};

/* The latest record of a topic would not do: ours may hide theirs. */
static void
note_rival(KafkaProducer *producer, const Record *record)
{
	KafkaTopic *topic = topic_of(producer->opened, record);
	const char *signature = header_value(record, SIGNATURE_HEADER);

	if (topic && record->value_len >= 0 && record->offset >= topic->rivals_from &&
		(signature == NULL || strcmp(signature, producer->signature) != 0))
		keep_value(producer, &topic->rival, record);
}

static void
send_watch(KafkaJob *job)
{
	const KafkaProducer *producer = producer_of(job);

	if (!producer->is_transactional &&
		monotonic_now() >= TimestampTzPlusMilliseconds(producer->watched_at, WATCH_INTERVAL_MS))
		ask_from(job, producer->watched_to, false);
}

static bool
take_watch(KafkaJob *job)
{
	KafkaProducer *producer = producer_of(job);

	if (job->calls != NIL)
	{
		FetchPartition *answer = read_answer(job);

		if (answer && answer->error != 0)
			return kafka_job_fail(job, LOG_UNAVAILABLE, "Kafka topic \"%s\" was made anew",
								  answer->topic);
		if (answer == NULL ||
			!visit_records(job, answer, &producer->watched_to, answer->end_offset, note_rival))
			return false;
		producer->watched_at = monotonic_now();
	}
	foreach_topic (topic, job->topics)
	{
		if (topic->rival == NULL)
			continue;
		kafka_topic_fail(topic, LOG_FENCED, "has progress of another writer");
		keep_value(producer, &topic->progress, NULL);
		topic->progress = topic->rival;
		topic->rival = NULL;
	}
	return true;
}

const KafkaStep kafka_watch_step = {send_watch, take_watch, false};
