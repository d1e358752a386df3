/*
 * producer.h
 *		Writing records and their progress to Kafka: the state that all steps share.
 *
 * After a request that got no answer the job fails, and its producer is closed. So
 * nothing more is written in that epoch, and a late request is fenced by the next.
 */
#ifndef CDC_LOG_KAFKA_PRODUCER_H
#define CDC_LOG_KAFKA_PRODUCER_H

#include "log/kafka/job.h"
#include "log/kafka/protocol/record_batch.h"

/* A producer id. Without transactions there is one, and it has no transactional id. */
typedef struct ProducerLane
{
	const char *transactional_id;
	int32 coordinator; /* or ANY_BROKER while it is not known */
	bool is_ready;
	int64 producer_id; /* -1 before it is ready, or if the cluster refuses idempotence */
	int16 epoch;
	uint64 epoch_serial;	  /* unique to this id and epoch */
	bool has_transactions_v2; /* a commit gives a new epoch, and Produce adds the partitions */
	int timeout_ms;
	Instant ended_at; /* its last transaction */
} ProducerLane;

typedef enum ScanPhase
{
	SCAN_TAIL,
	SCAN_AWAIT_STABLE,
	SCAN_BACKWARDS
} ScanPhase;

/* The reading of the progress topic. */
typedef struct ProgressScan
{
	bool must_settle; /* waits for every transaction that may hide a later record */
	ScanPhase phase;
	int64 stable;
	int64 newest; /* the offset of the last record that was found, or -1 */
	int64 start;  /* of the window */
	int64 next;
	int64 end;
	int64 width;
} ProgressScan;

typedef struct KafkaProducer
{
	KafkaJob job;
	const char *name;
	bool is_transactional;
	ProducerLane lanes[KAFKA_LANES];
	ProducerLane *lane; /* whose turn it is */
	List *rivals;		/* of ProducerLane: those that this job is to fence */
	KafkaTopic progress;
	KafkaTopics opened; /* all that it has been asked about, and the progress topic */
	int creation_tries;
	ProgressScan scan;

	/* From the gateway. */
	int32 batch_bytes;
	int32 batch_records;
	int32 client_max_bytes; /* 0 unless it is set */
	int request_timeout_ms;
	Compression codec;
	int level;

	/* The running write. */
	List *parts;		/* of LogPart */
	List *part_topics;	/* of KafkaTopic, in step */
	List *batches;		/* that are not acknowledged; produce.c's */
	bool is_aborting;	/* a topic is at fault */
	bool doubts_topics; /* one may have been replaced */
	Instant began_at;
	Instant verified_at; /* the ids of all topics */

	/* Without transactions: see progress.h. */
	char signature[2 * sizeof(uint64) + 1];
	Instant watched_at;
	int64 watched_to; /* an offset in the progress topic, or -1 */
} KafkaProducer;

#define producer_of(job) ((KafkaProducer *) (job))

/* In the current memory context. */
extern void kafka_producer_init(KafkaProducer *producer, const Gateway *gateway, const char *name);

/* Has the job's kafka_init_step end the transactions of another writer, and lock it out. */
extern void kafka_producer_add_rival(KafkaProducer *producer, const char *name);

/* Creates the progress topic if it is missing; or only asks if it could. */
extern const KafkaStep kafka_create_progress_step;
extern const KafkaStep kafka_validate_progress_step;

/* Gets a producer id for each lane that lacks one, which fences earlier writers of our name. */
extern const KafkaStep kafka_init_step;

/* Commits, or aborts if a topic is at fault. */
extern const KafkaStep kafka_end_step;

/*
 * Calls the lane's coordinator, or asks first who that is. The second takes the answer to
 * such a question, and returns false for any other.
 */
extern KafkaCall *kafka_call_coordinator(KafkaJob *job, ProducerLane *lane, KafkaApi api,
										 CallEncoder encode);
extern bool kafka_read_coordinator(KafkaJob *job, KafkaCall *call);

/* Retries or fails the job, for an error of a lane. Returns false. */
extern bool kafka_take_lane_error(KafkaJob *job, ProducerLane *lane, int code);

#endif
