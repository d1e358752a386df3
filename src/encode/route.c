/*
 * route.c
 *		Records that go to another topic than their changelog's own.
 */
#include "postgres.h"

#include "base/pattern.h"
#include "encode/route.h"

#define ROUTE_HEADER "cdc.route"

/* The name as it is, unless the pattern matches it. */
static const char *
rewritten(const char *pattern, const char *replacement, const char *name)
{
	const char *result = pattern ? pattern_replace(pattern, replacement, name) : NULL;

	return result ? result : name;
}

Route
route_of(const ChangelogOptions *options, const char *own_topic)
{
	const RouteOptions *given = &options->route;
	Route route = {.schema_name = rewritten(given->regex, given->replacement, own_topic)};

	if (route.schema_name != own_topic && given->key_field)
	{
		route.key_field = given->key_field;
		route.key_value = rewritten(given->key_regex, given->key_replacement, own_topic);
	}
	route.topic = rewritten(given->rename_regex, given->rename_replacement, route.schema_name);
	if (strcmp(route.topic, own_topic) == 0)
		route.topic = NULL;
	return route;
}

/* The value is the time, the topic with its terminator, and the row's key. */
void
route_header_add(Batch *out, int start, RouteHeader header)
{
	int topic_size = (int) strlen(header.topic) + 1;
	int size = (int) sizeof(int64) + topic_size + header.row_key.len;
	char *value = palloc(size);

	Assert(record_at(out, start)->headers_len == 0);
	memcpy(value, &header.timestamp, sizeof(int64));
	memcpy(value + sizeof(int64), header.topic, topic_size);
	if (header.row_key.data)
		memcpy(value + sizeof(int64) + topic_size, header.row_key.data, header.row_key.len);
	record_add_header(out, start, ROUTE_HEADER, strlen(ROUTE_HEADER), value, size);
}

RouteHeader
route_header_of(const Record *record)
{
	HeaderCursor cursor = {0};
	RouteHeader header = {0};
	int before_key;

	if (!(record->flags & RECORD_ROUTED) || !record_next_header(record, &cursor))
		elog(ERROR, "a routed record does not name its topic");
	memcpy(&header.timestamp, cursor.value, sizeof(int64));
	header.topic = cursor.value + sizeof(int64);
	before_key = (int) (sizeof(int64) + strlen(header.topic) + 1);
	if (cursor.value_len > before_key)
		header.row_key = (Span){cursor.value + before_key, cursor.value_len - before_key};
	return header;
}

Record *
route_copy_record(Batch *out, const Record *record)
{
	HeaderCursor cursor = {0};
	int start = out->len;
	Record *copy = record_copy(out, record);

	(void) record_next_header(record, &cursor);
	copy->headers_len -= cursor.next;
	memcpy(record_headers(copy), record_headers(record) + cursor.next, copy->headers_len);
	copy->flags &= ~RECORD_ROUTED;
	out->len = start + (int) RECORD_HEAD_SIZE + record_payload_size(copy);
	return record_end(out, start);
}
