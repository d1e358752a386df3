/*
 * share.h
 *		Sending this database's table definitions to the catalog of another.
 *
 * They are the records of a remote stream, and so travel through WAL and arrive exactly once.
 * The stream is named for the instance, and keeps its records for ever. Each is a JSON object:
 *
 * 	{"database": label, "identity": text, "is_sharing": true}	all that came before is void
 * 	a row of cdc.table_version, and "dropped"					a new version
 * 	{"forget": id}												the table was unregistered
 * 	{"is_sharing": false}										nothing more will come
 */
#ifndef CDC_DEFINITION_SHARE_H
#define CDC_DEFINITION_SHARE_H

#include "catalog/topic.h"

#define SHARE_STREAM_PREFIX "catalog."
#define SHARE_TOPIC "definitions"

/* Tells databases apart, and is the same on a standby. */
extern char *share_identity(void);

/* The stream of the share through this gateway, or NULL. */
extern Stream *share_stream_of(int32 gateway_id, bool *has_ended);

/* Sends all that is recorded, and has the versions that follow sent too. */
extern void share_begin(const Topic *topic);
extern void share_end(const Topic *topic);

/* After the row was added, or all the table's were deleted. */
extern void share_version(int32 table_id, int32 version);
extern void share_forgetting(int32 table_id);

#endif
