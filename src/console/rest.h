/*
 * rest.h
 *		MapR's REST verbs, as calls of the extension's functions.
 */
#ifndef CDC_CONSOLE_REST_H
#define CDC_CONSOLE_REST_H

#include "console/parameters.h"
#include "console/session.h"

typedef struct Verb
{
	const char *path; /* after "/rest/" */
	int flags;
	const char *function;	/* in schema cdc; or NULL, and then... */
	const char *query;		/* ...a query without parameters */
	const char *aliases[4]; /* pairs: MapR's name of a parameter, and the function's */
} Verb;

#define VERB_CHANGES 0x01	 /* takes POST alone */
#define VERB_ONE 0x02		 /* shows one object, so that no row is an error */
#define VERB_TOPIC 0x04		 /* "path" and "topic" make the address 'stream:topic' */
#define VERB_RIGHTS 0x08	 /* takes "produceperm" and the like */
#define VERB_OR_REPLACE 0x10 /* passes or_replace => true */

/* NULL if there is none. */
extern const Verb *rest_find(const char *path);

/* Makes the call in one transaction, and replies with its rows. */
extern void rest_call(const Verb *verb, Session *session, Parameters *parameters, Reply *reply);

#endif
