/*
 * stop_workers.h
 *		Stopping a database's workers for commands that need it to themselves.
 */
#ifndef CDC_DDL_STOP_WORKERS_H
#define CDC_DDL_STOP_WORKERS_H

/* Installs the hooks. */
extern void stop_workers_init(void);

#endif
