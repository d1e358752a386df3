/*
 * route.h
 *		Records that go to another topic than their changelog's own.
 *
 * The changelog still has a topic, for its bucket and progress. Such a record has the flag
 * RECORD_ROUTED and a first header that says where it goes, which publish/routing.c takes off.
 */
#ifndef CDC_ENCODE_ROUTE_H
#define CDC_ENCODE_ROUTE_H

#include "base/record.h"
#include "base/span.h"
#include "format/options.h"

/* What the routing options make of one table's topic. Names are as on Kafka. */
typedef struct Route
{
	const char *topic;		 /* NULL if the records stay on their own, or each row says */
	const char *schema_name; /* that the schemas are named after */
	const char *key_field;	 /* that the key gains, or NULL */
	const char *key_value;
} Route;

extern Route route_of(const ChangelogOptions *options, const char *own_topic);

typedef struct RouteHeader
{
	const char *topic;
	int64 timestamp; /* to send the record with, or 0 */
	Span row_key;	 /* tells the row from others if the record's key does not; else no data */
} RouteHeader;

/* Comes before any other header. */
extern void route_header_add(Batch *out, int start, RouteHeader header);
extern RouteHeader route_header_of(const Record *record);

/* Appends the record without that header. */
extern Record *route_copy_record(Batch *out, const Record *record);

#endif
