/*
 * stream_job.h
 *		Applying the topics of a stream together, so that source transactions stay whole.
 */
#ifndef CDC_CONSUME_STREAM_JOB_H
#define CDC_CONSUME_STREAM_JOB_H

#include "consume/step.h"

typedef struct StreamJob StreamJob;

/* The consumer's, from the list or new in it. NULL if the consumer runs by itself. */
extern StreamJob *stream_job_for(List **streams, const Consumer *consumer);

/* "job" is NULL if the consumer is paused or has failed, and then all wait. */
extern void stream_job_add(StreamJob *stream, const Consumer *consumer, ConsumerJob *job);

extern void stream_job_turn(StreamJob *stream, Waiter *waiter);

#endif
