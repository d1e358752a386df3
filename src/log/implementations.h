/*
 * implementations.h
 *		The three kinds of log. Only the table in kind.c names these.
 *
 * A constructor is called in the new object's own memory context, allocates the object
 * there, and copies what it keeps of its arguments. A writer's close() deletes
 * that context.
 */
#ifndef CDC_IMPLEMENTATIONS_H
#define CDC_IMPLEMENTATIONS_H

#include "log/kind.h"

extern LogWriter *local_writer_create(const Gateway *gateway, const char *name);
extern LogWriter *kafka_writer_create(const Gateway *gateway, const char *name);
extern LogWriter *remote_writer_create(const Gateway *gateway, const char *name);

extern LogReader *local_reader_create(const Gateway *gateway, const Stream *stream,
									  const Topic *topic);
extern LogReader *kafka_reader_create(const Gateway *gateway, const Stream *stream,
									  const Topic *topic);
extern LogReader *remote_reader_create(const Gateway *gateway, const Stream *stream,
									   const Topic *topic);

extern List *kafka_check(const Gateway *gateway, const List *streams);
extern List *remote_check(const Gateway *gateway, const List *streams);

/* A reader's schema() over a list of TopicSchema. */
extern LogStatus log_reader_find_schema(LogReader *reader, List *schemas, int32 id, char **text);

#endif
