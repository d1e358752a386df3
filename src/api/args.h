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

extern Jsonb *empty_object(void);

/* An int[] as a list of distinct integers below "partitions". NULL means all. */
extern List *partitions_arg(FunctionCallInfo fcinfo, int n, int32 partitions);

/* Looks a name up as it is, and then as SQL would read it. InvalidOid if it is not found. */
extern Oid find_by_identifier(const char *name, Oid (*lookup)(const char *name, bool missing_ok));

/* The name of a schema that exists. */
extern Oid schema_arg(FunctionCallInfo fcinfo, int n);

/* A role's name. "public" gives InvalidOid. */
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

/* Passes on the result of locking a row, unless another transaction has deleted that row. */
extern void *still_there(void *locked, const char *what, const char *name);

/*
 * Calls "body" so that its errors and notices do not bring the statement,
 * which may hold a secret, into the server's log.
 */
extern Datum call_with_secrets(PGFunction body, FunctionCallInfo fcinfo);

/* For a create that found its object: an error, or with if_not_exists a notice. */
extern void report_duplicate(const char *what, const char *name, bool if_not_exists);

/* What a call that creates is to do if its object exists. */
typedef enum OnConflict
{
	CONFLICT_REFUSE,
	CONFLICT_SKIP,
	CONFLICT_REPLACE
} OnConflict;

/* From if_not_exists, which is argument "n", and from or_replace behind it. */
extern OnConflict on_conflict_arg(FunctionCallInfo fcinfo, int n);

/* For or_replace, if the call gives another value for what cannot be changed. */
extern void refuse_to_replace(const char *what, const char *name, const char *argument);

#endif
