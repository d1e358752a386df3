/*
 * names.h
 *		What gateways, streams and topics may be called.
 */
#ifndef CDC_NAMES_H
#define CDC_NAMES_H

#include "nodes/pg_list.h"

#define MAX_NAME_LEN 100	   /* of a gateway or a stream */
#define MAX_TOPIC_NAME_LEN 249 /* Kafka's limit, which the prefix counts towards */

extern bool is_name_character(char c);

extern bool is_valid_name(const char *name, int max_len);

/* Refuses an empty, overlong or ill-formed name. "what" is a noun, such as "stream". */
extern void check_name(const char *what, const char *name, int max_len);

/* Whether a list of C strings has this one. */
extern bool has_name(const List *names, const char *name);

/* The start of a user's text, short enough for a message. */
extern const char *abbreviated(const char *text);

#endif
