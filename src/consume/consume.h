/*
 * consume.h
 *		Running the consumers, in the task worker.
 */
#ifndef CDC_CONSUME_H
#define CDC_CONSUME_H

#include "base/turn.h"

extern void consume_turn(Turn *turn);

#endif
