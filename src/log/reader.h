/*
 * reader.h
 *		Reading a topic, wherever it is.
 *
 * No call waits for another machine: on LOG_PENDING it has added to the waiter,
 * and is to be repeated with the same arguments. Any other status but LOG_OK
 * sets "error", and the reader must be closed. Calls are made in a transaction,
 * but a reader may outlive it. Results are in the current memory context.
 */
#ifndef CDC_READER_H
#define CDC_READER_H

#include "log/log.h"

typedef struct LogExtent
{
	int64 first_offset; /* records before it have expired */
	int64 next_offset;	/* the end of what is committed */
} LogExtent;

typedef struct LogReader LogReader;

typedef struct LogReaderMethods
{
	/* The present extent of each partition. */
	LogStatus (*describe)(LogReader *reader, Waiter *waiter, LogExtent **extents, int *partitions);

	/* Starts to read a partition at an offset, or with -1 stops. */
	void (*seek)(LogReader *reader, int32 partition, int64 offset);

	/*
	 * Appends committed records of one partition, about BATCH_BYTES at most,
	 * with their partition, offset and time. Sets the offset to go on from,
	 * which may pass offsets that hold no record; so LOG_OK may come with none.
	 * A RECORD_GAP stands for what is too large or malformed, and says why.
	 * LOG_PENDING: nothing new yet. LOG_REFUSED: records expired unread.
	 */
	LogStatus (*read)(LogReader *reader, Waiter *waiter, Batch *out, int32 *partition,
					  int64 *next_offset);

	/* The Avro schema with the id in a record's frame. LOG_REFUSED leaves the reader usable. */
	LogStatus (*schema)(LogReader *reader, Waiter *waiter, int32 id, char **text);

	/* Releases what is not memory, unless NULL. Returns at once, and raises no error. */
	void (*release)(LogReader *reader);

	/* Like schema(), by a registry's subject and version, 0 for the latest. Only Kafka has it. */
	LogStatus (*subject)(LogReader *reader, Waiter *waiter, const char *name, int32 version,
						 char **text);
} LogReaderMethods;

struct LogReader
{
	const LogReaderMethods *methods;
	char error[512];
};

/*
 * A reader in a child of the current memory context, closed with it at the
 * latest. "gateway" is NULL for a local topic. For a Kafka topic of no stream,
 * "stream" is NULL and the topic needs only its external name.
 */
extern LogReader *log_reader_create(const Gateway *gateway, const Stream *stream,
									const Topic *topic);
extern void log_reader_close(LogReader *reader);

/* The error of a reader that stands before the partition's first offset. */
extern void describe_expired(char *error, size_t size, int32 partition, int64 offset, int64 floor);

#endif
