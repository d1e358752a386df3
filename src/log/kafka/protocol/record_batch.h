/*
 * record_batch.h
 *		Kafka's record batches (magic 2): building them, and reading what a fetch returns.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_RECORD_BATCH_H
#define CDC_LOG_KAFKA_PROTOCOL_RECORD_BATCH_H

#include "base/record.h"
#include "log/kafka/protocol/compression.h"
#include "log/kafka/protocol/wire.h"

/* The records of one batch so far. Start from a zeroed one, with "records" initialized. */
typedef struct BatchBuilder
{
	StringInfoData records;
	int32 count;
	int64 first_timestamp;
	int64 max_timestamp;
} BatchBuilder;

typedef struct BatchStamp
{
	int64 producer_id; /* -1 without idempotence, like the next two */
	int16 epoch;
	int32 sequence;
	bool is_transactional;
	Compression codec;
	int level;
} BatchStamp;

/* No record grows by more than this, and by 2 for each header of its own. */
#define RECORD_FRAMING_BYTES 128

extern void batch_add_record(BatchBuilder *builder, const Record *record);

/* Returns the batch, in the current memory context, and empties the builder. */
extern Span batch_finish(BatchBuilder *builder, const BatchStamp *stamp);

/* The most that a batch may hold when it is not compressed. */
#define MAX_BATCH_MB 65
StaticAssertDecl(MAX_BATCH_MB * 1024 * 1024 > RECORD_MAX_BYTES, "a record must fit in a batch");

typedef struct AbortedTransaction
{
	int64 producer_id;
	int64 first_offset;
} AbortedTransaction;

/* What one fetch has returned of one partition. It may end in the middle of a batch. */
typedef struct FetchedRecords
{
	Span bytes;
	AbortedTransaction *aborted;
	int naborted;
} FetchedRecords;

/* The offset after its last whole batch, or -1. */
extern int64 fetched_end_offset(const FetchedRecords *fetched);

/* The batch that is being read. Start from a zeroed one, with "plain" initialized. */
typedef struct BatchReader
{
	bool checks_crc;
	StringInfoData plain;
	const char *batch; /* its first byte; NULL for none */
	WireIn records;
} BatchReader;

/*
 * Appends committed records from "offset" on until "out" has grown by BATCH_BYTES, and moves
 * "offset" and "fetched" on. Returns false once "fetched" is used up. Only one batch is
 * decompressed at a time. One that cannot be read gives a RECORD_GAP at its last offset.
 */
extern bool batch_read(BatchReader *reader, FetchedRecords *fetched, int32 partition, int64 *offset,
					   Batch *out);

/* Call it before the bytes that were being read are freed. */
extern void batch_reader_reset(BatchReader *reader);

#endif
