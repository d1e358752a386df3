/*
 * changelog_add.h
 *		Adding a changelog, for rules as for the calls.
 */
#ifndef CDC_API_CHANGELOG_ADD_H
#define CDC_API_CHANGELOG_ADD_H

#include "api/args.h"
#include "catalog/changelog.h"

typedef struct AddRequest
{
	const Stream *stream;
	char *topic_name; /* NULL to name each topic after its table */
	Changelog definition;
	bool copy;
	OnConflict on_conflict;
} AddRequest;

/* The arguments of changelog_add(). Those behind the stream are "shift" places later. */
extern AddRequest parse_add_request(FunctionCallInfo fcinfo, int shift);

extern char *default_topic_name(Oid table);

/* A changelog of the table in the stream that is not removed, or NULL. */
extern Changelog *changelog_in_stream(Oid table, const Stream *stream);

/* Waits for the slot, and takes the locks for adding these tables. */
extern void lock_tables_to_add(AddRequest *request, const List *tables);

/* Needs those locks. Returns false if another transaction has added it meanwhile. */
extern bool add_locked_table(const AddRequest *request, Oid table);

/* Brings a changelog to the request's columns, key, filter, mask and options, if they differ. */
extern void replace_if_different(const AddRequest *request, const Changelog *present);

#endif
