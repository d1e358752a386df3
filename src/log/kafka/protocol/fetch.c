/*
 * fetch.c
 *		The request Fetch.
 */
#include "postgres.h"

#include "log/kafka/protocol/fetch.h"

#define MAX_FETCH_BYTES (8 * 1024 * 1024)

/* Each partition gets an entry of its own, since a broker fills its answer in their order. */
void
fetch_encode(WireOut *out, void *argument)
{
	const FetchRequest *request = argument;
	ListCell *cell;

	wire_put_int32(out, -1); /* no replica */
	wire_put_int32(out, request->wait_ms);
	wire_put_int32(out, 1);
	wire_put_int32(out, MAX_FETCH_BYTES);
	wire_put_int8(out, (int8) request->is_committed);
	if (out->version >= 7)
	{
		wire_put_int32(out, 0); /* no session */
		wire_put_int32(out, -1);
	}
	wire_put_count(out, list_length(request->partitions));
	foreach (cell, request->partitions)
	{
		const FetchPartition *wanted = lfirst(cell);

		wire_put_string(out, wanted->topic);
		wire_put_count(out, 1);
		wire_put_int32(out, wanted->partition);
		if (out->version >= 9)
			wire_put_int32(out, -1); /* the leader's epoch */
		wire_put_int64(out, wanted->offset);
		if (out->version >= 12)
			wire_put_int32(out, -1); /* the epoch of the last fetch */
		wire_put_int64(out, -1);	 /* a follower's first offset */
		wire_put_int32(out, wanted->max_bytes);
		wire_put_tags(out);
		wire_put_tags(out);
	}
	if (out->version >= 7)
		wire_put_count(out, 0); /* topics to forget */
	if (out->version >= 11)
		wire_put_string(out, request->rack ? request->rack : "");
}

/* Answers mostly come in the order of the request, so the search goes on from the last. */
static FetchPartition *
find_partition(const List *partitions, Span topic, int32 number, int *next)
{
	for (int i = 0; i < list_length(partitions); i++)
	{
		FetchPartition *partition = list_nth(partitions, *next);

		*next = (*next + 1) % list_length(partitions);
		if (partition->partition == number && span_equals(topic, span_of(partition->topic)))
			return partition;
	}
	return NULL;
}

static void
read_partition(WireIn *in, FetchPartition *partition)
{
	FetchedRecords *records = &partition->records;

	partition->is_answered = true;
	partition->error = wire_int16(in);
	partition->end_offset = wire_int64(in);
	partition->stable_offset = wire_int64(in);
	partition->first_offset = wire_int64(in);
	records->naborted = wire_count(in);
	if (records->naborted > (in->end - in->next) / (int) sizeof(AbortedTransaction))
	{
		(void) wire_take(in, PG_INT32_MAX);
		records->naborted = 0;
	}
	records->aborted = palloc(records->naborted * sizeof(AbortedTransaction));
	for (int i = 0; i < records->naborted; i++)
	{
		records->aborted[i].producer_id = wire_int64(in);
		records->aborted[i].first_offset = wire_int64(in);
		wire_skip_tags(in);
	}
	partition->preferred_replica = in->version >= 11 ? wire_int32(in) : -1;
	records->bytes = wire_bytes(in);
	wire_skip_tags(in);
}

void
fetch_read_answer(WireIn *in, const FetchRequest *request)
{
	int next = 0;

	/* The throttle time, and a session's error and id. */
	(void) wire_take(in, in->version >= 7 ? 10 : 4);
	for (int topics = wire_count(in); topics > 0 && !in->is_malformed; topics--)
	{
		Span topic = wire_string(in);

		for (int count = wire_count(in); count > 0 && !in->is_malformed; count--)
		{
			FetchPartition *partition =
				find_partition(request->partitions, topic, wire_int32(in), &next);

			if (partition == NULL || partition->is_answered)
				in->is_malformed = true;
			else
				read_partition(in, partition);
		}
		wire_skip_tags(in);
	}
}
