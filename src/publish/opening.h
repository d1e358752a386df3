/*
 * opening.h
 *		Judging what a destination says of a topic, before anything is sent to it.
 */
#ifndef CDC_OPENING_H
#define CDC_OPENING_H

#include "publish/feed.h"

/* Whether the topic is to be opened, now or once its retry_at has passed. */
extern bool feed_needs_opening(const Feed *feed);

/* Readies the topic for a job that peeks or opens. */
extern void opening_prepare(Feed *feed);

/* Take in the result of such a job. */
extern void opening_take_peek(Feed *feed);
extern void opening_take_open(Feed *feed);

/* The topic's own status is not LOG_OK: has it buffer and try again, fail, or be lost. */
extern void opening_take_fault(Feed *feed);

/* Fails a feed that has nothing left to send if its present definition was refused. */
extern void opening_check_schemas(Feed *feed);

#endif
