/*
 * replica.h
 *		Stream replication in the task worker.
 */
#ifndef CDC_APPLY_REPLICA_H
#define CDC_APPLY_REPLICA_H

#include "base/turn.h"

extern void replicate_turn(Turn *turn);

#endif
