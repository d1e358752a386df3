/*
 * io_thread.c
 *		A thread for library calls that block.
 */
#include "postgres.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "lib/ilist.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/memutils.h"

#include "log/io_thread.h"

struct IoThread
{
	MemoryContext context;
	MemoryContext job_context;
	void *state;
	IoJob cleanup;
	bool started;
	pthread_t id;
	int pipe[2];
	slist_node node; /* in abandoned_threads */

	atomic_bool abandoned;
	atomic_bool ended;

	pthread_mutex_t lock; /* protects the rest */
	pthread_cond_t has_work;
	IoJob job; /* NULL once it is done */
};

static slist_head abandoned_threads = SLIST_STATIC_INIT(abandoned_threads);
static int exit_code;

static void
exit_at_once(void)
{
	fflush(NULL);
	_exit(exit_code);
}

/*
 * The exit handlers of OpenSSL and the like free what our threads may be using,
 * and a crash would restart the server. Waiting for the threads could take as
 * long as a name lookup. So once the server has done its own cleaning up, we
 * leave ahead of those handlers: the last one registered is the first to run.
 */
static void
skip_library_exit_handlers(int code, Datum arg)
{
	exit_code = code;
	atexit(exit_at_once);
}

static void
wake_pipe_open(int ends[2])
{
	if (pipe(ends) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not create a pipe: %m"));
	for (int i = 0; i < 2; i++)
	{
		(void) fcntl(ends[i], F_SETFL, O_NONBLOCK);
		(void) fcntl(ends[i], F_SETFD, FD_CLOEXEC);
	}
}

/* The caller holds the lock, which keeps the pipe open. A full pipe wakes its reader too. */
static void
wake_owner(IoThread *thread)
{
	while (!thread->abandoned && write(thread->pipe[1], "", 1) < 0 && errno == EINTR)
		;
}

/* Returns NULL when abandoned. */
static IoJob
await_job(IoThread *thread)
{
	IoJob job;

	pthread_mutex_lock(&thread->lock);
	while (thread->job == NULL && !thread->abandoned)
		pthread_cond_wait(&thread->has_work, &thread->lock);
	job = thread->abandoned ? NULL : thread->job;
	pthread_mutex_unlock(&thread->lock);
	return job;
}

static void *
run_jobs(void *arg)
{
	IoThread *thread = arg;
	IoJob job;

	while ((job = await_job(thread)) != NULL)
	{
		job(thread->state);
		pthread_mutex_lock(&thread->lock);
		thread->job = NULL;
		wake_owner(thread);
		pthread_mutex_unlock(&thread->lock);
	}
	if (thread->cleanup)
		thread->cleanup(thread->state);
	thread->ended = true;
	return NULL;
}

static void
free_ended_threads(void)
{
	slist_mutable_iter iter;

	slist_foreach_modify (iter, &abandoned_threads)
	{
		IoThread *thread = slist_container(IoThread, node, iter.cur);

		if (!thread->ended)
			continue;
		slist_delete_current(&iter);
		pthread_join(thread->id, NULL);
		pthread_cond_destroy(&thread->has_work);
		pthread_mutex_destroy(&thread->lock);
		MemoryContextDelete(thread->context);
	}
}

static void
abandon(void *arg)
{
	IoThread *thread = arg;

	if (!thread->started)
	{
		MemoryContextDelete(thread->context);
		return;
	}

	pthread_mutex_lock(&thread->lock);
	thread->abandoned = true;
	pthread_cond_signal(&thread->has_work);
	pthread_mutex_unlock(&thread->lock);

	waiter_skip_sleep();
	close(thread->pipe[0]);
	close(thread->pipe[1]);
	slist_push_head(&abandoned_threads, &thread->node);
}

IoThread *
io_thread_create(Size state_size, IoJob cleanup)
{
	MemoryContextCallback *callback = palloc(sizeof(MemoryContextCallback));
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "cdc thread", ALLOCSET_DEFAULT_SIZES);
	IoThread *thread = MemoryContextAllocZero(context, sizeof(IoThread));

	thread->context = context;
	callback->func = abandon;
	callback->arg = thread;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, callback);

	thread->job_context = AllocSetContextCreate(context, "cdc thread job", ALLOCSET_DEFAULT_SIZES);
	thread->state = MemoryContextAllocZero(context, state_size);
	thread->cleanup = cleanup;
	return thread;
}

static void
start_thread(IoThread *thread)
{
	static bool exit_is_arranged = false;
	sigset_t all;
	sigset_t former;
	int failure;

	if (!exit_is_arranged)
		on_proc_exit(skip_library_exit_handlers, 0);
	exit_is_arranged = true;

	free_ended_threads();
	wake_pipe_open(thread->pipe);
	pthread_mutex_init(&thread->lock, NULL);
	pthread_cond_init(&thread->has_work, NULL);

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);
	failure = pthread_create(&thread->id, NULL, run_jobs, thread);
	pthread_sigmask(SIG_SETMASK, &former, NULL);
	if (failure)
	{
		close(thread->pipe[0]);
		close(thread->pipe[1]);
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not start a thread: %s", strerror(failure)));
	}
	thread->started = true;
}

void *
io_thread_state(const IoThread *thread)
{
	return thread->state;
}

MemoryContext
io_thread_context(const IoThread *thread)
{
	return thread->context;
}

MemoryContext
io_thread_prepare(IoThread *thread)
{
	MemoryContextReset(thread->job_context);
	return MemoryContextSwitchTo(thread->job_context);
}

void
io_thread_submit(IoThread *thread, IoJob job)
{
	if (!thread->started)
		start_thread(thread);

	pthread_mutex_lock(&thread->lock);
	Assert(thread->job == NULL);
	thread->job = job;
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->has_work);
}

bool
io_thread_poll(IoThread *thread, Waiter *waiter)
{
	char bytes[16];
	bool done;

	if (!thread->started)
		return true;
	while (read(thread->pipe[0], bytes, sizeof(bytes)) > 0)
		;
	pthread_mutex_lock(&thread->lock);
	done = thread->job == NULL;
	pthread_mutex_unlock(&thread->lock);
	if (!done)
		waiter_add_socket(waiter, thread->pipe[0], WL_SOCKET_READABLE);
	return done;
}

bool
io_thread_is_abandoned(IoThread *thread)
{
	return thread->abandoned;
}
