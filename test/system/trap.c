/*
 * trap.c
 *		Preloaded into a test's server, to crash it inside the libraries that cdc calls.
 *
 * The file "trap" in the data directory holds a line "function how marker". The
 * function crashes if its data holds the marker. "how" is "fault", "divide" by
 * zero, "overflow" of the stack, "smear" for a fault that first overwrites cdc's
 * shared memory, or "kill" for what the kernel does when memory runs out.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <errno.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

#define LARGE_BYTES 20000000

static int *volatile nowhere;
static volatile int zero;

static int
overflow(int depth)
{
	volatile char frame[1024] = {(char) depth};

	return zero ? 0 : overflow(depth + 1) + frame[0];
}

/* Once. The file "trap_size" says how large the memory is. */
static void
smear(void)
{
	void *(*find)(const char *, size_t, bool *) = dlsym(RTLD_DEFAULT, "ShmemInitStruct");
	FILE *file = fopen("trap_size", "re");
	char text[32] = "";
	size_t size;
	bool found;

	if (file == NULL || fgets(text, sizeof(text), file) == NULL)
		abort();
	fclose(file);
	size = strtoul(text, NULL, 10);
	unlink("trap");
	memset(find("cdc databases", size, &found), 1, size);
}

static void
crash(const char *how)
{
	if (strcmp(how, "kill") == 0)
		kill(getpid(), SIGKILL);
	if (strcmp(how, "divide") == 0)
		zero = getpid() / zero;
	if (strcmp(how, "overflow") == 0)
		overflow(0);
	if (strcmp(how, "smear") == 0)
		smear();
	*nowhere = 1;
}

static void
check(const char *caller, const void *data, size_t size)
{
	int saved_errno = errno;
	FILE *file = fopen("trap", "re");
	char function[64];
	char how[64];
	char marker[64];

	if (file && fscanf(file, "%63s %63s %63[^\n]", function, how, marker) == 3 &&
		strcmp(function, caller) == 0 && memmem(data, size, marker, strlen(marker)))
		crash(how);
	if (file)
		fclose(file);
	errno = saved_errno;
}

/* Only the Kafka client's own threads call this. */
ssize_t
sendmsg(int fd, const struct msghdr *message, int flags)
{
	for (size_t i = 0; i < message->msg_iovlen; i++)
		check("sendmsg", message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
	return REAL(sendmsg)(fd, message, flags);
}

/* They call this also while they have nothing to do. The marker is the process's id. */
int
poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	char pid[32];

	if (syscall(SYS_gettid) != getpid())
		check("poll", pid, snprintf(pid, sizeof(pid), "(%d)", (int) getpid()));
	return REAL(poll)(fds, nfds, timeout);
}

/* What poll() becomes in a build with _FORTIFY_SOURCE. */
int fortified_poll(struct pollfd *fds, nfds_t nfds, int timeout) __asm__("__poll_chk");

int
fortified_poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
	return poll(fds, nfds, timeout);
}

int
LZ4_compress_default(const char *in, char *out, int size, int room)
{
	check("compress", in, size);
	return REAL(LZ4_compress_default)(in, out, size, room);
}

int
LZ4_decompress_safe(const char *in, char *out, int size, int room)
{
	int length = REAL(LZ4_decompress_safe)(in, out, size, room);

	check("decompress", out, length > 0 ? length : 0);
	return length;
}

/* For the rest, the marker is part of the process's title. */
static void
check_title(const char *caller)
{
	check(caller, program_invocation_name, strlen(program_invocation_name));
}

/* A worker calls this as it connects. */
char *
setlocale(int category, const char *locale)
{
	check_title("setlocale");
	return REAL(setlocale)(category, locale);
}

/* dlsym() cannot find it, since that allocates. */
void *libc_malloc(size_t size) __asm__("__libc_malloc");

void *
malloc(size_t size)
{
	static int large_calls;

	if (size > LARGE_BYTES)
		check_title(++large_calls == 1 ? "first_malloc" : "later_malloc");
	return libc_malloc(size);
}

__attribute__((destructor)) static void
exit_handler(void)
{
	check_title("exit");
}
