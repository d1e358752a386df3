/*
 * opening.h
 *		Judging what a destination says of a topic, before anything is sent to it.
 */
#ifndef CDC_OPENING_H
#define CDC_OPENING_H

#include "publish/sender.h"

/* Whether the topic is to be opened, now or once its retry_at has passed. */
extern bool sender_needs_opening(const Sender *sender);

/* Readies the topic for a job that peeks or opens. */
extern void opening_prepare(Sender *sender);

/* Take in the result of such a job. */
extern void opening_take_peek(Sender *sender);
extern void opening_take_open(Sender *sender);

/* The topic's own status is not LOG_OK: has it buffer and try again, fail, or be lost. */
extern void opening_take_fault(Sender *sender);

/* Notes the partitions that somebody has added, which the changelog does not use. */
extern void opening_note_partitions(Sender *sender);

/* Fails a sender that has nothing left to send if its present definition was refused. */
extern void opening_check_schemas(Sender *sender);

#endif
