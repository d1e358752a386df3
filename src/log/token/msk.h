/*
 * msk.h
 *		The token of Amazon MSK's IAM access control.
 */
#ifndef CDC_LOG_TOKEN_MSK_H
#define CDC_LOG_TOKEN_MSK_H

#include "pgtime.h"

#define MSK_TOKEN_LIFE_S 900

typedef struct AwsCredentials
{
	const char *key_id;
	const char *secret_key;
	const char *session_token; /* or NULL */
} AwsCredentials;

extern char *msk_token(const AwsCredentials *credentials, const char *region, pg_time_t now);

#endif
