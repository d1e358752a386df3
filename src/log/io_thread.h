/*
 * io_thread.h
 *		A thread for library calls that block.
 *
 * It runs one job at a time, with the server's signals blocked. A job is plain C:
 * it may read and write memory of the thread's context, and read a List, but it
 * never calls palloc, ereport or anything else that belongs to the server.
 * The state is the job's from submitting it until a poll finds it done.
 */
#ifndef CDC_IO_THREAD_H
#define CDC_IO_THREAD_H

#include "base/waiter.h"

typedef struct IoThread IoThread;
typedef void (*IoJob)(void *state);

/*
 * The thread starts with the first job. When the current memory context goes, it
 * is abandoned, which waits for nothing, and ends in its own time.
 *
 * "cleanup", unless it is NULL, runs on it once it is abandoned.
 */
extern IoThread *io_thread_create(Size state_size, IoJob cleanup);

/* The zeroed state, and its memory context. Both last until the thread has ended. */
extern void *io_thread_state(const IoThread *thread);
extern MemoryContext io_thread_context(const IoThread *thread);

/* Switches to an empty context for the next job's arguments, and returns the caller's. */
extern MemoryContext io_thread_prepare(IoThread *thread);
extern void io_thread_submit(IoThread *thread, IoJob job);

/* Whether no job is running; if one is, adds to the waiter. */
extern bool io_thread_poll(IoThread *thread, Waiter *waiter);

/* For a job. */
extern bool io_thread_is_abandoned(IoThread *thread);

#endif
