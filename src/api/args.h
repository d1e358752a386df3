/*
 * args.h
 *		Arguments of the SQL-callable functions.
 *
 * The functions are not STRICT, so that a NULL gets an error that names the
 * argument. Arguments go by number, from 0. Text loses its outer white space.
 */
#ifndef CDC_ARGS_H
#define CDC_ARGS_H

#include "fmgr.h"

#include "catalog/rights.h"
#include "catalog/topic.h"

/* Refuses a call that writes, on a standby or in a read-only transaction. */
extern void require_writable(FunctionCallInfo fcinfo);

/* The argument's name in SQL, for messages. */
extern const char *argument_name(FunctionCallInfo fcinfo, int n);

/* These refuse NULL, and text_arg() also an empty string. */
extern Datum required_arg(FunctionCallInfo fcinfo, int n);
extern char *text_arg(FunctionCallInfo fcinfo, int n);
extern bool bool_arg(FunctionCallInfo fcinfo, int n);
extern int32 int_arg(FunctionCallInfo fcinfo, int n, int32 min, int32 max);

/* An interval in milliseconds, rounded up. Refuses a negative one, and more than 100 years. */
extern int64 milliseconds_arg(FunctionCallInfo fcinfo, int n);

/* These give NULL or NIL for NULL. */
extern char *optional_text_arg(FunctionCallInfo fcinfo, int n); /* may be empty */
extern List *text_list_arg(FunctionCallInfo fcinfo, int n);		/* no null or empty element */
extern Jsonb *object_arg(FunctionCallInfo fcinfo, int n);		/* refuses other JSON */

/* An int[] as a list of distinct integers below "partitions". NULL means all. */
extern List *partitions_arg(FunctionCallInfo fcinfo, int n, int32 partitions);

/* A role's name, as it is or as an identifier. "public" gives InvalidOid. */
extern Oid role_arg(FunctionCallInfo fcinfo, int n);

/*
 * Lookups that raise an error for what does not exist, and for a current user
 * without the right. That of a gateway is to use it.
 */
extern Gateway *gateway_arg(FunctionCallInfo fcinfo, int n);
extern Stream *stream_arg(FunctionCallInfo fcinfo, int n, Right right);
extern Stream *find_stream(const char *name, Right right);
extern Topic *find_topic(const Stream *stream, const char *name);

/* "stream:topic" of a topic that exists. */
extern Topic *topic_arg(FunctionCallInfo fcinfo, int n, Right right, Stream **stream);

/*
 * "stream:topic" of one that may not. Returns the stream. With "stream_will_do",
 * a stream's name alone is accepted, and gives a NULL topic name.
 */
extern Stream *address_arg(FunctionCallInfo fcinfo, int n, Right right, bool stream_will_do,
						   char **topic_name);

/* For a create that found its object: an error, or with if_not_exists a notice. */
extern void report_duplicate(const char *what, const char *name, bool if_not_exists);

#endif
