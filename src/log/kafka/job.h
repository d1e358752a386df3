/*
 * job.h
 *		A series of exchanges with a cluster, run without waiting.
 *
 * Each step sends some calls, and takes their answers once all have come. A step that
 * meets a passing fault is repeated, after a pause and with fresh metadata.
 */
#ifndef CDC_LOG_KAFKA_JOB_H
#define CDC_LOG_KAFKA_JOB_H

#include "log/kafka/protocol/cluster.h"
#include "log/kafka/protocol/errors.h"
#include "log/kafka/topic.h"

typedef struct KafkaJob KafkaJob;

/* Both run in the memory context of the round, which lasts until the next "send". */
typedef struct KafkaStep
{
	void (*send)(KafkaJob *job); /* may be NULL, or send nothing */
	bool (*take)(KafkaJob *job); /* returns false to have the step again */
	bool is_write;				 /* a call that gets no answer fails the job */
} KafkaStep;

/* Its owner's struct begins with it, so that steps find that. */
struct KafkaJob
{
	KafkaCluster *cluster;
	MemoryContext context;	 /* the owner's */
	MemoryContext arguments; /* lasts until the next job is prepared */
	KafkaTopics topics;
	bool asks_rights; /* Metadata is to say what the account may do */
	int patience_ms;  /* how long a step is repeated without getting on */

	LogStatus status;
	char error[KAFKA_ERROR_SIZE]; /* why it has failed, or is waiting */
	bool was_denied;			  /* authentication has failed */

	const KafkaStep *const *steps; /* from the running one to a NULL */
	int rounds;					   /* that it has had */
	Instant step_began;
	MemoryContext round;
	List *calls;
	bool has_sent;
	bool needs_metadata;
	Instant resume_at;
	Instant got_on_at;
	Instant down_since;
	int pause_ms;
	int failures;
};

/* In the current memory context. */
extern void kafka_job_init(KafkaJob *job, KafkaCluster *cluster);

/* Abandons any job, and switches to the emptied "arguments". Returns the caller's context. */
extern MemoryContext kafka_job_prepare(KafkaJob *job);
extern void kafka_job_start(KafkaJob *job, const KafkaStep *const *steps);

/* LOG_PENDING has added to the waiter. */
extern LogStatus kafka_job_poll(KafkaJob *job, Waiter *waiter);

/* The rest is for steps. */

extern KafkaCall *kafka_job_call(KafkaJob *job, int32 broker, KafkaApi api, CallEncoder encode,
								 void *argument);

/* Keeps a job's first failure. These three return false, for "take" to return. */
extern bool kafka_job_fail(KafkaJob *job, LogStatus status, const char *format, ...)
	pg_attribute_printf(3, 4);

/* The next round waits a little. With a cause, it also gets fresh metadata. */
extern bool kafka_job_retry(KafkaJob *job, const char *cause);

/* The step has got further, so its timeout starts anew. */
extern bool kafka_job_go_on(KafkaJob *job);

#endif
