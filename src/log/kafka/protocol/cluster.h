/*
 * cluster.h
 *		The brokers behind a gateway, and the connections to them.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_CLUSTER_H
#define CDC_LOG_KAFKA_PROTOCOL_CLUSTER_H

#include "log/kafka/protocol/connection.h"

#define ANY_BROKER (-1)

typedef struct KafkaCluster
{
	KafkaClient client;
	MemoryContext context;
	List *endpoints; /* those of the gateway's list first */
	int next_endpoint;

	/* From the last answer to Metadata. */
	char id[64];
	int32 controller;
	int brokers;
} KafkaCluster;

/* It lasts as long as the current memory context, and keeps a copy of the gateway. */
extern KafkaCluster *cluster_create(const Gateway *gateway);

/* Takes a broker's host and port from an answer. */
extern void cluster_read_address(KafkaCluster *cluster, int32 broker, WireIn *in);

/*
 * NULL for an unknown broker. A broker serves one request of a connection at a time, so
 * one that waits for new records has a connection of its own.
 */
extern KafkaConnection *cluster_connection(KafkaCluster *cluster, int32 broker, bool will_wait);

extern void cluster_poll(KafkaCluster *cluster, Waiter *waiter);

#endif
