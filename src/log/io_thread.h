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
 * "idle" runs on it every few seconds between jobs, and so must leave alone what
 * the owner reads or sets. "cleanup" runs once it is abandoned. Either may be NULL.
 */
extern IoThread *io_thread_create(Size state_size, IoJob idle, IoJob cleanup);

/* The zeroed state, and its memory context. Both last until the thread has ended. */
extern void *io_thread_state(const IoThread *thread);
extern MemoryContext io_thread_context(const IoThread *thread);

/* Switches to an empty context for the next job's arguments, and returns the caller's. */
extern MemoryContext io_thread_prepare(IoThread *thread);
extern void io_thread_submit(IoThread *thread, IoJob job);

/* Whether no job is running; if one is, adds to the waiter. Reports queued log lines. */
extern bool io_thread_poll(IoThread *thread, Waiter *waiter);

/* Copies what the job last gave as its reason for waiting, or "". */
extern void io_thread_get_cause(IoThread *thread, char *out, size_t size);

/* A pipe that never blocks, and emptying it. */
extern void wake_pipe_open(int ends[2]);
extern void wake_pipe_drain(int read_end);

/* Copies a peer's text, which may be in any encoding, as printable ASCII. */
extern void copy_printable(char *out, const char *text, size_t size);

/* The rest is for jobs. */

extern bool io_thread_is_abandoned(IoThread *thread);
extern void io_thread_set_cause(IoThread *thread, const char *cause);

/* Queues a line for the server's log. Safe on a library's threads too. */
extern void io_thread_log(IoThread *thread, int elevel, const char *line);

/*
 * Between these the job may read memory that its owner frees after abandoning
 * it, and must not block. Borrowing fails if that has happened.
 */
extern bool io_thread_borrow(IoThread *thread);
extern void io_thread_give_back(IoThread *thread);

#endif
