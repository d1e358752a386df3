/*
 * metrics.h
 *		cdc.metrics() of every database, as one page for Prometheus.
 */
#ifndef CDC_CONSOLE_METRICS_H
#define CDC_CONSOLE_METRICS_H

#include "console/session.h"

/* Lists the databases through "session", and logs in to each as its role. */
extern void metrics_reply(Session *session, Reply *reply);

#endif
