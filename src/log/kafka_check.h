/*
 * kafka_check.h
 *		Trying out a Kafka gateway.
 */
#ifndef CDC_KAFKA_CHECK_H
#define CDC_KAFKA_CHECK_H

#include "catalog/gateway.h"

typedef struct GatewayFinding
{
	const char *item;
	bool ok;
	const char *detail;
} GatewayFinding;

/*
 * Tries the brokers, the registry and the topics of a list of Stream, and returns
 * a list of GatewayFinding. Creates no topic and disturbs no writer. Waits, but
 * can be cancelled.
 */
extern List *kafka_check(const Gateway *gateway, const List *streams);

#endif
