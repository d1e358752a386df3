/*
 * worker.h
 *		The background workers, and the life that they have in common.
 */
#ifndef CDC_WORKER_H
#define CDC_WORKER_H

#include "base/waiter.h"
#include "ipc/shared.h"

#define NO_SLOT_ERROR "out of background worker slots: raise max_worker_processes and restart"

extern PGDLLEXPORT void cdc_launcher_main(Datum arg);
extern PGDLLEXPORT void cdc_publisher_main(Datum database);
extern PGDLLEXPORT void cdc_capture_main(Datum database);
extern PGDLLEXPORT void cdc_task_main(Datum database);

extern void launcher_init(void);

/*
 * Joins the database's state, connects, and runs "body". If that returns, the
 * worker is not started again until it is due. Any other end restarts it.
 */
extern void worker_run(WorkerKind kind, Oid database, void (*body)(void));

/* Exits as if "body" had returned. */
extern void worker_finish(void);

/* Takes up a request to run that has come due. Call it before looking for work. */
extern void worker_accept_request(void);

/* Forgets the earlier failures. */
extern void worker_runs_well(void);

/* Shows an error that the worker lives with, in cdc.status, until it runs well. */
extern void worker_set_error(const char *message);

/* The first thing that a worker or the launcher does. Once connected, it reloads the settings. */
extern void worker_handle_signals(void);

/* Reloads the server's settings, if that was asked for, and says whether. Sleeping does so too. */
extern bool worker_reload_settings(void);
extern void worker_sleep(Waiter *waiter);

#endif
