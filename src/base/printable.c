/*
 * printable.c
 *		Making a peer's text fit for a message.
 */
#include "postgres.h"

#include "base/printable.h"

void
copy_printable(char *out, const char *text, size_t size)
{
	for (; *text && size > 1; text++, size--)
		*out++ = (char) (IS_HIGHBIT_SET(*text) ? '?' : *text < ' ' ? ' ' : *text);
	*out = '\0';
}
