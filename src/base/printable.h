/*
 * printable.h
 *		Making a peer's text fit for a message.
 */
#ifndef CDC_BASE_PRINTABLE_H
#define CDC_BASE_PRINTABLE_H

/* Copies text in any encoding as printable ASCII, cut to the size. "out" may be "text". */
extern void copy_printable(char *out, const char *text, size_t size);

#endif
