/*
 * parameters.h
 *		The parameters of a request, from its query string and its form.
 */
#ifndef CDC_CONSOLE_PARAMETERS_H
#define CDC_CONSOLE_PARAMETERS_H

#include "console/reply.h"

#define MAX_PARAMETERS 32

typedef struct Parameter
{
	char *name;
	char *value;
	bool is_taken;
} Parameter;

typedef struct Parameters
{
	Parameter items[MAX_PARAMETERS];
	int count;
} Parameters;

/* Adds "size" bytes to a new parameter, or with "goes_on" to the last.  False with an error. */
extern bool parameters_add(Parameters *parameters, const char *name, const char *data, size_t size,
						   bool goes_on, Reply *reply);

/*
 * The value of a parameter, or NULL.  Case and underscores do not count in its name, so that
 * MapR's "defaultpartitions" is SQL's "default_partitions".
 */
extern const char *parameters_take(Parameters *parameters, const char *name);

/* The name of one that nothing has taken, or NULL. */
extern const char *parameters_left_over(const Parameters *parameters);

extern void parameters_free(Parameters *parameters);

#endif
