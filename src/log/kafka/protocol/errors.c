/*
 * errors.c
 *		Kafka's error codes, as far as we can meet them.
 */
#include "postgres.h"

#include "log/kafka/protocol/errors.h"

#define ERROR_ENTRY(name, number, is_retriable) {#name, number, is_retriable},

static const struct
{
	const char *name;
	int code;
	bool is_retriable;
} errors[] = {KAFKA_ERRORS(ERROR_ENTRY)};

const char *
kafka_error_name(int code)
{
	for (size_t i = 0; i < lengthof(errors); i++)
		if (errors[i].code == code)
			return errors[i].name;
	return psprintf("error code %d", code);
}

bool
kafka_error_is_retriable(int code)
{
	for (size_t i = 0; i < lengthof(errors); i++)
		if (errors[i].code == code)
			return errors[i].is_retriable;
	return false;
}
