/*
 * users.h
 *		What keeps a gateway, stream or topic from being deleted.
 *
 * Each check raises an error that names a user and how to remove it. Lock the
 * row first, so that no new user appears.
 */
#ifndef CDC_USERS_H
#define CDC_USERS_H

#include "catalog/gateway.h"
#include "catalog/topic.h"

extern void check_gateway_unused(const Gateway *gateway);
extern void check_stream_unused(const Stream *stream);
extern void check_topic_unused(const Stream *stream, const Topic *topic);

/*
 * Before deleting a topic of a stream with a gateway, or with 0 all of them,
 * and before any lock: lets what is under way arrive, or reach its bucket.
 * Raises an error if it cannot be sure of that.
 */
extern void await_outbound(const Stream *stream, int32 topic_id);

/*
 * Frees what is kept for a topic that is about to be deleted. Without "force",
 * refuses while records for a gateway wait in its bucket.
 */
extern void release_topic(const Stream *stream, const Topic *topic, bool force);

#endif
