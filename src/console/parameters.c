/*
 * parameters.c
 *		The parameters of a request, from its query string and its form.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "console/parameters.h"

static bool
is_same_name(const char *a, const char *b)
{
	for (;; a++, b++)
	{
		a += strspn(a, "_");
		b += strspn(b, "_");
		if (tolower((unsigned char) *a) != tolower((unsigned char) *b))
			return false;
		if (*a == '\0')
			return true;
	}
}

static Parameter *
find(Parameters *parameters, const char *name)
{
	for (int i = 0; i < parameters->count; i++)
		if (is_same_name(parameters->items[i].name, name))
			return &parameters->items[i];
	return NULL;
}

bool
parameters_add(Parameters *parameters, const char *name, const char *data, size_t size,
			   bool goes_on, Reply *reply)
{
	Parameter *parameter = find(parameters, name);
	size_t length;

	if (memchr(data, '\0', size))
		return reply_errorf(reply, 0, "22021", NULL, "parameter \"%s\" has a zero byte", name);
	if (parameter && !goes_on)
		return reply_errorf(reply, 0, "42601", NULL, "parameter \"%s\" is given twice", name);
	if (parameter == NULL)
	{
		if (parameters->count == MAX_PARAMETERS)
			return reply_errorf(reply, 0, "54023", NULL, "a request takes at most %d parameters",
								MAX_PARAMETERS);
		parameter = &parameters->items[parameters->count++];
		*parameter = (Parameter){allocated(strdup(name)), allocated(strdup("")), false};
	}

	length = strlen(parameter->value);
	parameter->value = allocated(realloc(parameter->value, length + size + 1));
	memcpy(parameter->value + length, data, size);
	parameter->value[length + size] = '\0';
	return true;
}

const char *
parameters_take(Parameters *parameters, const char *name)
{
	Parameter *parameter = find(parameters, name);

	if (parameter == NULL || parameter->is_taken)
		return NULL;
	parameter->is_taken = true;
	return parameter->value;
}

const char *
parameters_left_over(const Parameters *parameters)
{
	for (int i = 0; i < parameters->count; i++)
		if (!parameters->items[i].is_taken)
			return parameters->items[i].name;
	return NULL;
}

void
parameters_free(Parameters *parameters)
{
	for (int i = 0; i < parameters->count; i++)
	{
		free(parameters->items[i].name);
		free(parameters->items[i].value);
	}
	parameters->count = 0;
}
