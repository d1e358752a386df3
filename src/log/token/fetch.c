/*
 * fetch.c
 *		What the ways to get a token share.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "storage/fd.h"

#include "log/token/fetch.h"

#define MAX_FILE_BYTES 65536

bool
is_token_text(const char *text)
{
	for (const unsigned char *next = (const unsigned char *) text; *next; next++)
	{
		if (*next <= ' ' || *next > '~')
			return false;
	}
	return *text != '\0';
}

/* Leaves out a byte order mark, and the white space that editors and shells add. */
static char *
trim_file(char *text, ssize_t length)
{
	while (length > 0 && strchr(" \t\r\n", text[length - 1]))
		length--;
	text[length] = '\0';
	if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
		text += 3;
	return text + strspn(text, " \t\r\n");
}

char *
token_read_file(TokenFetch *fetch, const char *path)
{
	/* O_NONBLOCK, since opening a FIFO would otherwise wait for its writer. */
	int file = BasicOpenFile(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char text[MAX_FILE_BYTES + 1];
	ssize_t length = file < 0 ? -1 : read(file, text, sizeof(text));
	int failure = errno;
	const char *token;

	if (file >= 0)
		close(file);
	if (length < 0)
	{
		fetch->error =
			psprintf("could not read the token file \"%s\": %s", path, strerror(failure));
		return NULL;
	}
	token = length <= MAX_FILE_BYTES ? trim_file(text, length) : "";
	if (is_token_text(token))
		return pstrdup(token);
	fetch->error = psprintf("the token file \"%s\" does not hold one token of at most %d bytes",
							path, MAX_FILE_BYTES);
	return NULL;
}

/* "reason" is what the peer gave, or NULL. It is left out if it quotes the secret that we sent. */
bool
token_answer_is_ok(TokenFetch *fetch, const char *peer, const char *reason, const char *secret)
{
	if (fetch->answer.status == HTTP_OK)
		return true;
	if (fetch->answer.status == 0)
		fetch->error = psprintf("cannot reach %s: %s", peer, fetch->answer.body);
	else if (reason && !(secret && strstr(reason, secret)))
		fetch->error = psprintf("%s answered HTTP %d: %s", peer, fetch->answer.status, reason);
	else
		fetch->error = psprintf("%s answered HTTP %d", peer, fetch->answer.status);
	return false;
}
