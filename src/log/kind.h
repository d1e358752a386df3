/*
 * kind.h
 *		The kinds of log: the methods and capabilities of each.
 */
#ifndef CDC_LOG_KIND_H
#define CDC_LOG_KIND_H

#include "log/reader.h"

/* One row of cdc.gateway_check(). */
typedef struct GatewayFinding
{
	const char *item;
	bool ok;
	const char *detail;
} GatewayFinding;

typedef struct LogKind
{
	const char *name; /* as cdc.gateway_list() shows it */

	/* For log_writer_create() and log_reader_create(), which supply the memory context. */
	LogWriter *(*create_writer)(const Gateway *gateway, const char *name);
	LogReader *(*create_reader)(const Gateway *gateway, const Stream *stream, const Topic *topic);

	/*
	 * Tries the gateway and the topics of a list of Stream, and returns a list of
	 * GatewayFinding. Creates no topic and disturbs no writer. Waits, but can be
	 * cancelled. NULL for the local log, which has no gateway.
	 */
	List *(*check)(const Gateway *gateway, const List *streams);

	bool has_foreign_topics; /* others write topics there, which belong to no stream */
	bool has_topic_config;	 /* topics have a replication factor, settings and a size limit */
	bool has_partition_lag;	 /* a reader may see one partition of a write long before another */
	bool has_peer;			 /* cdc runs there, and answers the requests of log/message.h */
} LogKind;

/* "gateway" is NULL for the local log. */
extern const LogKind *log_kind(const Gateway *gateway);

/* The same by a gateway's id, or 0. Reads the catalog. */
extern const LogKind *log_kind_by_gateway_id(int32 gateway_id);

#endif
