/*
 * trap.c
 *		Preloaded into a test's server, to cause faults below the server and cdc.
 *
 * The file "trap" in the data directory holds a line "fault argument":
 *
 *	send, compress, decompress	crash in that call if its data holds the argument
 *	full						no file whose path holds the argument can grow
 *	clock						the time of day is off by that many seconds
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */

#define REAL(function) ((__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

#define LINE_BYTES 256

static int *volatile nowhere;

/* The argument, which is in "line", or NULL if that fault is not asked for. */
static const char *
argument_of(const char *fault, char *line)
{
	int saved_errno = errno;
	int file = open("trap", O_RDONLY | O_CLOEXEC);
	ssize_t length = file < 0 ? 0 : read(file, line, LINE_BYTES - 1);
	size_t name = strlen(fault);

	if (file >= 0)
		close(file);
	errno = saved_errno;
	if (length <= (ssize_t) name || strncmp(line, fault, name) != 0)
		return NULL;
	line[length] = '\0';
	return line + name + 1;
}

static void
crash_if_marked(const char *fault, const void *data, size_t size)
{
	char line[LINE_BYTES];
	const char *marker = argument_of(fault, line);

	if (marker && memmem(data, size, marker, strlen(marker)))
		*nowhere = 1;
}

/* The server's own sessions call this too, so a test must not select the marker. */
ssize_t
send(int fd, const void *data, size_t size, int flags)
{
	crash_if_marked("send", data, size);
	return REAL(send)(fd, data, size, flags);
}

ssize_t
sendmsg(int fd, const struct msghdr *message, int flags)
{
	for (size_t i = 0; i < message->msg_iovlen; i++)
		crash_if_marked("send", message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
	return REAL(sendmsg)(fd, message, flags);
}

int
LZ4_compress_default(const char *in, char *out, int size, int room)
{
	crash_if_marked("compress", in, size);
	return REAL(LZ4_compress_default)(in, out, size, room);
}

int
LZ4_decompress_safe(const char *in, char *out, int size, int room)
{
	int length = REAL(LZ4_decompress_safe)(in, out, size, room);

	crash_if_marked("decompress", out, length > 0 ? length : 0);
	return length;
}

/* Whether a write at this offset must fail. If so, sets errno. */
static bool
has_no_space(int fd, off_t offset)
{
	char line[LINE_BYTES];
	const char *marker = argument_of("full", line);
	char link[32];
	char path[4096] = "";
	struct stat status;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	if (marker == NULL || readlink(link, path, sizeof(path) - 1) < 0 || !strstr(path, marker) ||
		fstat(fd, &status) != 0 || offset < status.st_size)
		return false;
	errno = ENOSPC;
	return true;
}

ssize_t
pwrite(int fd, const void *data, size_t size, off_t offset)
{
	return has_no_space(fd, offset) ? -1 : REAL(pwrite)(fd, data, size, offset);
}

ssize_t
pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
	return has_no_space(fd, offset) ? -1 : REAL(pwritev)(fd, parts, count, offset);
}

int
posix_fallocate(int fd, off_t offset, off_t size)
{
	return has_no_space(fd, offset) ? ENOSPC : REAL(posix_fallocate)(fd, offset, size);
}

int
gettimeofday(struct timeval *time, void *zone)
{
	char line[LINE_BYTES];
	const char *seconds = argument_of("clock", line);
	int result = REAL(gettimeofday)(time, zone);

	if (seconds)
		time->tv_sec += strtol(seconds, NULL, 10);
	return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
