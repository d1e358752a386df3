/*
 * standby_slot.h
 *		A standby's own replication slot, for the day of its promotion.
 */
#ifndef CDC_WORKERS_STANDBY_SLOT_H
#define CDC_WORKERS_STANDBY_SLOT_H

/* The body of the publisher during recovery. */
extern void standby_slot_follow(void);

#endif
