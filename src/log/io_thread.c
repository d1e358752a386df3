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

#include "ipc/crashes.h"
#include "log/io_thread.h"

#define IDLE_SECONDS 5
#define TEXT_SIZE 400
#define LOG_LINES 32 /* further ones are dropped until the next poll */

typedef struct LogLine
{
	int elevel;
	char text[TEXT_SIZE];
} LogLine;

struct IoThread
{
	MemoryContext context;
	MemoryContext job_context;
	void *state;
	IoJob idle;
	IoJob cleanup;
	bool started;
	pthread_t id;
	int pipe[2];
	slist_node node; /* in abandoned_threads */
	int32 work_item; /* what the owner had in hand when it submitted the job */

	atomic_bool abandoned;
	atomic_bool ended;
	pthread_mutex_t borrowing;

	pthread_mutex_t lock; /* protects the rest */
	pthread_cond_t has_work;
	IoJob job; /* NULL once it is done */
	char cause[TEXT_SIZE];
	int nlines;
	LogLine lines[LOG_LINES];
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

void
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

void
wake_pipe_drain(int read_end)
{
	char bytes[256];

	while (read(read_end, bytes, sizeof(bytes)) == sizeof(bytes))
		;
}

void
copy_printable(char *out, const char *text, size_t size)
{
	strlcpy(out, text, size);
	for (; *out; out++)
	{
		if (IS_HIGHBIT_SET(*out))
			*out = '?';
		else if (*out < ' ')
			*out = ' ';
	}
}

/* The caller holds the lock, which keeps the pipe open. A full pipe wakes its reader too. */
static void
wake_owner(IoThread *thread)
{
	while (!thread->abandoned && write(thread->pipe[1], "", 1) < 0 && errno == EINTR)
		;
}

/* Returns NULL when abandoned, or after IDLE_SECONDS if there is something to do then. */
static IoJob
await_job(IoThread *thread)
{
	struct timespec until;
	int timed_out = 0;
	IoJob job;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_sec += IDLE_SECONDS;

	pthread_mutex_lock(&thread->lock);
	while (thread->job == NULL && !thread->abandoned && !timed_out)
		timed_out = thread->idle ?
						pthread_cond_timedwait(&thread->has_work, &thread->lock, &until) :
						pthread_cond_wait(&thread->has_work, &thread->lock);
	job = thread->abandoned ? NULL : thread->job;
	pthread_mutex_unlock(&thread->lock);
	return job;
}

static void *
run_jobs(void *arg)
{
	IoThread *thread = arg;

	while (!thread->abandoned)
	{
		IoJob job = await_job(thread);

		if (job)
		{
			job(thread->state);
			pthread_mutex_lock(&thread->lock);
			thread->job = NULL;
			wake_owner(thread);
			pthread_mutex_unlock(&thread->lock);
		}
		else if (!thread->abandoned)
			thread->idle(thread->state);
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
		pthread_mutex_destroy(&thread->borrowing);
		MemoryContextDelete(thread->context);
	}
}

static void
abandon(void *arg)
{
	IoThread *thread = arg;

	work_end_in_thread(thread->work_item);
	if (!thread->started)
	{
		MemoryContextDelete(thread->context);
		return;
	}

	pthread_mutex_lock(&thread->lock);
	thread->abandoned = true;
	pthread_cond_signal(&thread->has_work);
	pthread_mutex_unlock(&thread->lock);

	/* Wait out a borrower, who cannot come back. */
	pthread_mutex_lock(&thread->borrowing);
	pthread_mutex_unlock(&thread->borrowing);

	close(thread->pipe[0]);
	close(thread->pipe[1]);
	slist_push_head(&abandoned_threads, &thread->node);
}

IoThread *
io_thread_create(Size state_size, IoJob idle, IoJob cleanup)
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
	thread->idle = idle;
	thread->cleanup = cleanup;
	return thread;
}

static void
start_thread(IoThread *thread)
{
	static bool exit_is_arranged = false;
	pthread_condattr_t monotonic;
	sigset_t all;
	sigset_t former;
	int failure;

	if (!exit_is_arranged)
		on_proc_exit(skip_library_exit_handlers, 0);
	exit_is_arranged = true;

	free_ended_threads();
	wake_pipe_open(thread->pipe);
	pthread_mutex_init(&thread->lock, NULL);
	pthread_mutex_init(&thread->borrowing, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&thread->has_work, &monotonic);
	pthread_condattr_destroy(&monotonic);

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
	thread->work_item = work_pass_to_thread();
	if (!thread->started)
		start_thread(thread);

	pthread_mutex_lock(&thread->lock);
	Assert(thread->job == NULL);
	thread->job = job;
	thread->cause[0] = '\0';
	pthread_mutex_unlock(&thread->lock);
	pthread_cond_signal(&thread->has_work);
}

bool
io_thread_poll(IoThread *thread, Waiter *waiter)
{
	LogLine lines[LOG_LINES];
	int nlines;
	bool done;

	if (!thread->started)
		return true;
	wake_pipe_drain(thread->pipe[0]);

	pthread_mutex_lock(&thread->lock);
	done = thread->job == NULL;
	nlines = thread->nlines;
	memcpy(lines, thread->lines, nlines * sizeof(LogLine));
	thread->nlines = 0;
	pthread_mutex_unlock(&thread->lock);

	for (int i = 0; i < nlines; i++)
		ereport(lines[i].elevel, errmsg_internal("cdc: %s", lines[i].text), errhidestmt(true));
	if (done)
		work_end_in_thread(thread->work_item);
	else
		waiter_add_socket(waiter, thread->pipe[0], WL_SOCKET_READABLE);
	return done;
}

void
io_thread_get_cause(IoThread *thread, char *out, size_t size)
{
	pthread_mutex_lock(&thread->lock);
	strlcpy(out, thread->cause, size);
	pthread_mutex_unlock(&thread->lock);
}

bool
io_thread_is_abandoned(IoThread *thread)
{
	return thread->abandoned;
}

void
io_thread_set_cause(IoThread *thread, const char *cause)
{
	pthread_mutex_lock(&thread->lock);
	if (strcmp(thread->cause, cause) != 0)
	{
		copy_printable(thread->cause, cause, sizeof(thread->cause));
		wake_owner(thread);
	}
	pthread_mutex_unlock(&thread->lock);
}

void
io_thread_log(IoThread *thread, int elevel, const char *line)
{
	pthread_mutex_lock(&thread->lock);
	if (thread->nlines < LOG_LINES)
	{
		thread->lines[thread->nlines].elevel = elevel;
		copy_printable(thread->lines[thread->nlines].text, line, TEXT_SIZE);
		if (thread->nlines++ == 0)
			wake_owner(thread);
	}
	pthread_mutex_unlock(&thread->lock);
}

bool
io_thread_borrow(IoThread *thread)
{
	pthread_mutex_lock(&thread->borrowing);
	if (!thread->abandoned)
		return true;
	pthread_mutex_unlock(&thread->borrowing);
	return false;
}

void
io_thread_give_back(IoThread *thread)
{
	pthread_mutex_unlock(&thread->borrowing);
}
