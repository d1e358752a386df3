/*
 * remote_check.h
 *		Trying out a gateway to another PostgreSQL server.
 */
#ifndef CDC_REMOTE_CHECK_H
#define CDC_REMOTE_CHECK_H

#include "log/kafka_check.h"

/* As kafka_check(). Changes nothing there. */
extern List *remote_check(const Gateway *gateway, const List *streams);

#endif
