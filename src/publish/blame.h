/*
 * blame.h
 *		Finding the changelog that crashes the publisher, and parking culprits.
 */
#ifndef CDC_BLAME_H
#define CDC_BLAME_H

/* After the configuration is read: makes "lost" each changelog that keeps killing a worker. */
extern void park_culprits(void);

/* At the start: makes the destinations careful, if the publisher has crashed repeatedly. */
extern void care_begin(void);

/* After each round: ends that for those that have got past all that could have caused it. */
extern void care_review(void);

/* After the destinations' turns: notes the write that goes on meanwhile, if there is one. */
extern void note_running_write(void);

#endif
