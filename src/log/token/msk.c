/*
 * msk.c
 *		The token of Amazon MSK's IAM access control.
 *
 * It is the URL of a request that is never sent, presigned with AWS Signature
 * Version 4 and encoded as base64url. The broker checks the signature.
 *
 * The server's own HMAC needs a resource owner, which the publisher lacks between
 * transactions, so this calls OpenSSL.
 */
#include "postgres.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "common/base64.h"
#include "utils/builtins.h"

#include "log/http.h"
#include "log/token/msk.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define SERVICE "kafka-cluster"

static char *
digest_as_hex(const uint8 *digest)
{
	char *hex = palloc0(2 * SHA256_DIGEST_LENGTH + 1);

	hex_encode((const char *) digest, SHA256_DIGEST_LENGTH, hex);
	return hex;
}

static char *
sha256_as_hex(const char *text)
{
	uint8 digest[SHA256_DIGEST_LENGTH];

	if (SHA256((const uint8 *) text, strlen(text), digest) == NULL)
		elog(ERROR, "could not compute SHA-256");
	return digest_as_hex(digest);
}

/* A chain of HMACs, in which each is the key of the next. */
static char *
sign(const char *secret_key, const char *day, const char *region, const char *text)
{
	const char *messages[] = {day, region, SERVICE, "aws4_request", text};
	const void *key = psprintf("AWS4%s", secret_key);
	int key_len = (int) strlen(key);

	for (size_t i = 0; i < lengthof(messages); i++)
	{
		key = HMAC(EVP_sha256(), key, key_len, (const uint8 *) messages[i], strlen(messages[i]),
				   palloc(SHA256_DIGEST_LENGTH), NULL);
		key_len = SHA256_DIGEST_LENGTH;
		if (key == NULL)
			elog(ERROR, "could not compute HMAC-SHA-256");
	}
	return digest_as_hex(key);
}

static char *
base64url(const char *text)
{
	int size = pg_b64_enc_len((int) strlen(text));
	char *encoded = palloc(size + 1);

	encoded[pg_b64_encode((const void *) text, (int) strlen(text), encoded, size)] = '\0';
	for (char *next = encoded; *next; next++)
	{
		if (*next == '+' || *next == '/')
			*next = *next == '+' ? '-' : '_';
	}
	encoded[strcspn(encoded, "=")] = '\0';
	return encoded;
}

char *
msk_token(const AwsCredentials *credentials, const char *region, pg_time_t now)
{
	char *host = psprintf("kafka.%s.amazonaws.com", region);
	const char *session = "";
	char day[sizeof("20240131")];
	char moment[sizeof("20240131T235959Z")];
	char *scope;
	char *query;
	char *request;
	char *signature;

	pg_strftime(day, sizeof(day), "%Y%m%d", pg_gmtime(&now));
	pg_strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", pg_gmtime(&now));
	scope = psprintf("%s/%s/" SERVICE "/aws4_request", day, region);
	if (credentials->session_token)
		session = psprintf("&X-Amz-Security-Token=%s", http_escape(credentials->session_token));
	query = psprintf("Action=" SERVICE "%%3AConnect&X-Amz-Algorithm=" ALGORITHM
					 "&X-Amz-Credential=%s&X-Amz-Date=%s&X-Amz-Expires=%d",
					 http_escape(psprintf("%s/%s", credentials->key_id, scope)), moment,
					 MSK_TOKEN_LIFE_S);

	/* What is signed has its parameters in order of name. */
	request = psprintf("GET\n/\n%s%s&X-Amz-SignedHeaders=host\nhost:%s\n\nhost\n%s", query, session,
					   host, sha256_as_hex(""));
	signature = sign(credentials->secret_key, day, region,
					 psprintf(ALGORITHM "\n%s\n%s\n%s", moment, scope, sha256_as_hex(request)));
	return base64url(
		psprintf("https://%s/?%s&X-Amz-SignedHeaders=host%s&X-Amz-Signature=%s&User-Agent=cdc",
				 host, query, session, signature));
}
