/*
 * reply.h
 *		The answer to one HTTP request, and errors as JSON.
 */
#ifndef CDC_CONSOLE_REPLY_H
#define CDC_CONSOLE_REPLY_H

#include <stdbool.h>
#include <stdio.h>

#define lengthof(array) (sizeof(array) / sizeof((array)[0]))

typedef struct Reply
{
	unsigned int status;
	const char *content_type;
	const char *allow; /* the methods to name with status 405 */
	char *body;		   /* allocated */
	size_t size;
} Reply;

/* Ends the program if an allocation has failed.  It has no state to lose. */
extern void *allocated(void *pointer);

/* Replaces the reply.  The caller writes its body to the stream, and closes that. */
extern FILE *reply_begin(Reply *reply, unsigned int status, const char *content_type);

/*
 * Replace the reply by an error, and return false.  "detail" and "hint" may be NULL.  With a
 * status of 0 it follows from the SQLSTATE.
 */
extern bool reply_error(Reply *reply, unsigned int status, const char *sqlstate,
						const char *message, const char *detail, const char *hint);
extern bool reply_errorf(Reply *reply, unsigned int status, const char *sqlstate, const char *hint,
						 const char *format, ...) __attribute__((format(printf, 5, 6)));

#endif
