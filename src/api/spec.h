/*
 * spec.h
 *		The argument that names a topic to consume: "stream:topic", or a cdc.spec.
 */
#ifndef CDC_SPEC_H
#define CDC_SPEC_H

#include "fmgr.h"

#include "catalog/topic_ref.h"

/* A subject in the schema registry, and one of its versions. */
typedef struct Subject
{
	char *name;	   /* NULL if none was given */
	int32 version; /* 0 for the latest */
} Subject;

typedef struct Spec
{
	TopicRef ref;
	Subject key;
	Subject value;
} Spec;

/* The first argument, with the gateway in argument "gateway". Checks the right to read it. */
extern Spec spec_arg(FunctionCallInfo fcinfo, int gateway);

#endif
