/*
 * trail.c
 *		Noting how a worker dies.
 *
 * The postmaster tells an extension neither which process has crashed nor how.
 * So a worker that is only told to quit withdraws its trail, and one that faults
 * says so. A trail that has neither is that of a worker that was killed.
 */
#include "postgres.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"

#include "ipc/shared.h"

#define HANDLER_STACK_BYTES (64 * 1024)

static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGTRAP, SIGSYS};
static struct sigaction former_actions[lengthof(fault_signals)];

static Trail unread_trail;
volatile Trail *my_trail = &unread_trail;

/* Not a thread-local variable, whose first use in a loaded library may call malloc(). */
static pthread_key_t thread_suspect;
static pthread_key_t thread_handler_stack;
static pthread_t main_thread;

static void
note_fault(void)
{
	const Suspect *suspect = pthread_getspecific(thread_suspect);

	if (my_trail->faulted || getpid() != MyProcPid)
		return;
	my_trail->at_fault = suspect ? *suspect : NO_SUSPECT;
	my_trail->faulted = my_trail->is_active = true;
}

static void
withdraw_trail(void)
{
	if (!my_trail->faulted)
		my_trail->is_active = false;
}

/* The signal is blocked until we return, so a core file shows where the fault was. */
static void
handle_fault(int number, siginfo_t *info, void *context)
{
	if (info->si_code != SI_USER || info->si_pid == MyProcPid)
		note_fault();
	else if (info->si_pid == PostmasterPid)
		withdraw_trail(); /* send_abort_for_crash */
	for (size_t i = 0; i < lengthof(fault_signals); i++)
		(void) sigaction(fault_signals[i], &former_actions[i], NULL);
	(void) raise(number);
}

/* The server makes an error of this, which only its own thread can raise. */
static void
handle_arithmetic_fault(SIGNAL_ARGS)
{
	if (pthread_equal(pthread_self(), main_thread))
		FloatExceptionHandler(postgres_signal_arg);
	note_fault();
	(void) sigaction(SIGFPE, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
	(void) raise(SIGFPE);
}

/* SIGQUIT means that another process has crashed. */
static void
quit_as_bystander(SIGNAL_ARGS)
{
	withdraw_trail();
	SignalHandlerForCrashExit(postgres_signal_arg);
}

static void
free_handler_stack(void *memory)
{
	(void) sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
	free(memory);
}

/* After a stack overflow, the handler needs a stack of its own, in each thread. */
static void
provide_handler_stack(void)
{
	stack_t stack;

	if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE))
		return;
	stack = (stack_t){.ss_sp = malloc(HANDLER_STACK_BYTES), .ss_size = HANDLER_STACK_BYTES};
	if (stack.ss_sp && pthread_setspecific(thread_handler_stack, stack.ss_sp) == 0)
		(void) sigaltstack(&stack, NULL);
	else
		free(stack.ss_sp);
}

void
trail_begin(Trail *trail)
{
	struct sigaction action = {.sa_sigaction = handle_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};

	if (pthread_key_create(&thread_suspect, NULL) != 0 ||
		pthread_key_create(&thread_handler_stack, free_handler_stack) != 0)
		elog(ERROR, "could not create a key for thread-specific data");
	*trail = (Trail){
		.at.place = PLACE_START, .meanwhile = NO_SUSPECT, .wait_event = &MyProc->wait_event_info};
	my_trail = trail;
	main_thread = pthread_self();
	trail_adopt(&trail->at);

	sigfillset(&action.sa_mask);
	for (size_t i = 0; i < lengthof(fault_signals); i++)
		(void) sigaction(fault_signals[i], &action, &former_actions[i]);
	pqsignal(SIGFPE, handle_arithmetic_fault);
	pqsignal(SIGQUIT, quit_as_bystander);
	my_trail->is_active = true;
}

/*
 * A negative code means that a library has called exit(), which the postmaster
 * takes for a crash. The trail stays ours, for a fault in a later exit handler:
 * the launcher starts no successor until the process is gone.
 */
void
trail_end(int code)
{
	if (code < 0)
		note_fault();
	else
		withdraw_trail();
}

void
trail_begin_job(volatile Suspect *of_thread)
{
	*of_thread = my_trail->at;
}

/* A consumer or replica has its threads to itself, but the publisher's serve all topics. */
void
trail_end_job(volatile Suspect *of_thread)
{
	of_thread->place = PLACE_NOWHERE;
	if (my_worker_kind == WORKER_PUBLISHER)
		of_thread->id = 0;
}

/* Threads start with all signals blocked, and a fault then ends the process with no handler run. */
void
trail_adopt(Suspect *of_thread)
{
	sigset_t faults;

	if (my_trail == &unread_trail)
		return;
	(void) pthread_setspecific(thread_suspect, of_thread);
	provide_handler_stack();
	sigemptyset(&faults);
	sigaddset(&faults, SIGFPE);
	for (size_t i = 0; i < lengthof(fault_signals); i++)
		sigaddset(&faults, fault_signals[i]);
	(void) pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}
