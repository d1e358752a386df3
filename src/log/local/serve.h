/*
 * serve.h
 *		Answering messages about local streams, with the rights of the current user.
 */
#ifndef CDC_SERVE_H
#define CDC_SERVE_H

#include "catalog/rights.h"
#include "log/local/local.h"
#include "log/message.h"

/* Call it in a transaction. Only a request "from_afar" may create the stream that it joins. */
extern Message *serve(const Message *request, bool from_afar);

/* Makes a local stream like "model", unless there is one of that name. Needs RIGHT_PRODUCE. */
extern Stream *serve_ensure_stream(const Stream *model);

/* A topic's cursors, as a list of GroupCursor. */
extern List *serve_cursors(int32 topic_id);

/* The rest is among the files that serve. */
typedef struct Task
{
	const Message *request;
	const Stream *stream; /* of the request, or NULL if each item has its own */
	const MessageItem *item;
	MessageItem *answer;
} Task;

extern Stream *serve_find_stream(const char *name, Right right);
extern Topic *serve_find_topic(const Stream *stream, const char *name);

/* The topic, made if it is missing, and locked. */
extern Topic *serve_ensure_topic(const Stream *stream, const MessageItem *item);
extern void serve_store_schemas(const Topic *topic, const List *schemas);

/* Raises an error unless these are sound data records. */
extern void serve_check_records(const Batch *batch);

/* Tells one record from another, but not from itself as written again after a failover. */
extern int64 serve_record_hash(const Record *record);

/* Each answers one item, or raises an error. */
extern void serve_list(const Task *task);
extern void serve_fetch(const Task *task);
extern void serve_peek(const Task *task);
extern void serve_open(const Task *task);
extern void serve_check_writer(const Task *task);
extern void serve_write(const Task *task);
extern void serve_join(const Task *task);
extern void serve_append(const Task *task);

#endif
