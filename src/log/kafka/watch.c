/*
 * watch.c
 *		Noticing another writer of our topics, where no transaction fences it.
 *
 * Every writer stores progress, so before a write we look through what has been
 * added to the progress topic. Its latest record would not do: ours may hide theirs.
 */
#include "postgres.h"

#include "log/kafka/admin.h"
#include "log/kafka/progress.h"
#include "log/kafka/watch.h"

/* Looking costs a round trip, so a busy writer does it only this often. */
#define WATCH_INTERVAL_MS 1000

void
kafka_watch_begin(KafkaProducer *producer, int64 end)
{
	if (producer->watched_to >= 0)
		return;
	producer->watched_to = end;
	producer->progress_written = 0;
}

void
kafka_watch_anew(KafkaTopics topics)
{
	for (int i = 0; i < topics.count; i++)
	{
		kafka_forget_rival(topics.items[i]);
		topics.items[i]->rivals_from = topics.items[i]->progress_offset + 1;
	}
}

/* Asks through the producer, which is connected already. False if in doubt. */
static bool
all_new_progress_is_ours(KafkaProducer *producer)
{
	rd_kafka_t *client = kafka_producer_client(producer);
	rd_kafka_topic_partition_list_t *list;
	rd_kafka_topic_partition_t *end;
	bool is_ours;

	if (client == NULL)
		return false;
	list = rd_kafka_topic_partition_list_new(1);
	end =
		rd_kafka_topic_partition_list_add(list, producer->progress.topic.name, PROGRESS_PARTITION);
	end->offset = RD_KAFKA_OFFSET_END;
	is_ours = !rd_kafka_offsets_for_times(client, list, 5 * KAFKA_SLICE_MS) && !end->err &&
			  end->offset == producer->watched_to + producer->progress_written;
	rd_kafka_topic_partition_list_destroy(list);
	return is_ours;
}

static bool
look_for_rivals(KafkaProducer *producer, KafkaTopics opened)
{
	KafkaTopic *progress = &producer->progress.topic;

	if (!kafka_producer_settle(producer))
		return false;
	if (all_new_progress_is_ours(producer))
		producer->watched_to += producer->progress_written;
	else if (!kafka_find_topic(producer->session, progress))
		return false;
	else if (progress->partitions == 0)
		return kafka_fail(producer->session, LOG_UNAVAILABLE,
						  "Kafka topic \"%s\" does not exist any more", progress->name);
	else if (!kafka_read_rivals(producer->session, progress->name, opened, producer->signature,
								&producer->watched_to))
		return false;

	producer->progress_written = 0;
	producer->watched_at = kafka_clock();
	return true;
}

bool
kafka_watch(KafkaProducer *producer, KafkaTopics opened, const KafkaWrite *write)
{
	bool is_clear = true;

	if (producer->transactional)
		return true;
	if (kafka_clock() - producer->watched_at >= WATCH_INTERVAL_MS &&
		!look_for_rivals(producer, opened))
		return false;

	for (int i = 0; i < write->topics.count; i++)
	{
		KafkaTopic *topic = write->topics.items[i];

		if (topic->rival == NULL)
			continue;
		kafka_topic_fail(topic, LOG_FENCED, "has progress of another writer");
		topic->progress = topic->rival;
		topic->progress_len = topic->rival_len;
		topic->rival = NULL;
		is_clear = false;
	}
	return is_clear;
}
