/*
 * copy.h
 *		Copying the existing rows of tables, in the task worker.
 */
#ifndef CDC_COPY_H
#define CDC_COPY_H

#include "base/turn.h"

extern void copy_turn(Turn *turn);

#endif
