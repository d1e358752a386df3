/*
 * sasl.c
 *		The client's side of the SASL mechanisms PLAIN, SCRAM and OAUTHBEARER.
 *
 * They follow RFC 4616, 5802 and 7628. Like Kafka, SCRAM leaves out SASLprep.
 */
#include "postgres.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "common/base64.h"

#include "log/gateway_options.h"
#include "log/kafka/protocol/sasl.h"

#define NONCE_BYTES 24

/* Kafka allows 16,384. The process can do nothing else meanwhile. */
#define MAX_ITERATIONS 100000

#define MALFORMED "the broker's SCRAM message is malformed"

struct SaslExchange
{
	const EVP_MD *digest; /* NULL unless the mechanism is SCRAM */
	const char *password;
	char *nonce;
	char *first_message; /* without its header */
	char *expected_last; /* what proves that the broker knows the password too */
};

static char *
base64(const uint8 *bytes, int len)
{
	int size = pg_b64_enc_len(len);
	char *text = palloc(size + 1);

	text[pg_b64_encode((const void *) bytes, len, text, size)] = '\0';
	return text;
}

static char *
scram_first_message(SaslExchange *exchange, const char *user)
{
	StringInfo message = makeStringInfo();
	uint8 random[NONCE_BYTES];

	if (!pg_strong_random(random, sizeof(random)))
		elog(ERROR, "could not generate a nonce");
	exchange->nonce = base64(random, sizeof(random));
	appendStringInfoString(message, "n=");
	for (; *user; user++)
		appendStringInfo(message, *user == '=' || *user == ',' ? "=%02X" : "%c", *user);
	appendStringInfo(message, ",r=%s", exchange->nonce);
	exchange->first_message = message->data;
	return psprintf("n,,%s", message->data);
}

SaslExchange *
sasl_begin(const Gateway *gateway, const Token *token, Span *message)
{
	SaslExchange *exchange = palloc0(sizeof(SaslExchange));
	const char *mechanism = kafka_sasl_mechanism(gateway);
	const char *user = kafka_option(gateway, "sasl.username");
	StringInfo out = makeStringInfo();
	ListCell *cell;

	exchange->password = kafka_option(gateway, "sasl.password");
	if (token)
	{
		appendStringInfo(out, "n,,\1auth=Bearer %s\1", token->value);
		foreach (cell, token->extensions)
			appendStringInfo(out, "%s=%s\1", ((KafkaSetting *) lfirst(cell))->name,
							 ((KafkaSetting *) lfirst(cell))->value);
		appendStringInfoChar(out, '\1');
	}
	else if (user == NULL || exchange->password == NULL)
		elog(ERROR, "gateway \"%s\" has no SASL credentials", gateway->name);
	else if (strcmp(mechanism, "PLAIN") == 0)
		appendStringInfo(out, "%c%s%c%s", '\0', user, '\0', exchange->password);
	else
	{
		exchange->digest = strcmp(mechanism, "SCRAM-SHA-512") == 0 ? EVP_sha512() : EVP_sha256();
		appendStringInfoString(out, scram_first_message(exchange, user));
	}
	*message = (Span){out->data, out->len};
	return exchange;
}

/* Takes "name=value" and its comma off the message. NULL if another attribute is next. */
static char *
take_attribute(const char **message, char name)
{
	const char *start = *message;
	size_t length = strcspn(start, ",");

	if (start[0] != name || start[1] != '=')
		return NULL;
	*message += length + (start[length] == ',');
	return pnstrdup(start + 2, length - 2);
}

static uint8 *
sign(const SaslExchange *exchange, const uint8 *key, const char *text)
{
	uint8 *signature = HMAC(exchange->digest, key, EVP_MD_size(exchange->digest),
							(const uint8 *) text, strlen(text), palloc(EVP_MAX_MD_SIZE), NULL);

	if (signature == NULL)
		elog(ERROR, "could not compute an HMAC");
	return signature;
}

static const char *
scram_last_message(SaslExchange *exchange, const char *challenge, Span *message)
{
	int size = EVP_MD_size(exchange->digest);
	const char *rest = challenge;
	const char *nonce = take_attribute(&rest, 'r');
	const char *salt_text = take_attribute(&rest, 's');
	const char *count = take_attribute(&rest, 'i');
	long iterations = count ? strtol(count, NULL, 10) : 0;
	int salt_len = salt_text ? (int) strlen(salt_text) : 0;
	uint8 *salt = palloc(salt_len);
	uint8 salted[EVP_MAX_MD_SIZE];
	uint8 stored_key[EVP_MAX_MD_SIZE];
	const uint8 *client_key;
	const char *signed_text;
	uint8 *proof;

	if (nonce == NULL || salt_text == NULL || iterations < 1 || iterations > MAX_ITERATIONS ||
		strncmp(nonce, exchange->nonce, strlen(exchange->nonce)) != 0 ||
		(salt_len = pg_b64_decode(salt_text, salt_len, (void *) salt, salt_len)) < 0)
		return MALFORMED;
	if (!PKCS5_PBKDF2_HMAC(exchange->password, -1, salt, salt_len, (int) iterations,
						   exchange->digest, size, salted))
		elog(ERROR, "could not derive a SCRAM key");
	client_key = sign(exchange, salted, "Client Key");
	if (!EVP_Digest(client_key, size, stored_key, NULL, exchange->digest, NULL))
		elog(ERROR, "could not compute a hash");

	signed_text = psprintf("%s,%s,c=biws,r=%s", exchange->first_message, challenge, nonce);
	proof = sign(exchange, stored_key, signed_text);
	for (int i = 0; i < size; i++)
		proof[i] ^= client_key[i];
	*message = span_of(psprintf("c=biws,r=%s,p=%s", nonce, base64(proof, size)));
	exchange->expected_last =
		base64(sign(exchange, sign(exchange, salted, "Server Key"), signed_text), size);
	return NULL;
}

const char *
sasl_step(SaslExchange *exchange, Span answer, Span *message)
{
	const char *text = answer.len > 0 ? span_to_cstring(answer) : "";
	const char *verifier;

	*message = (Span){0};

	/* A broker that refuses a token sends a challenge. It says why once that is acknowledged. */
	if (exchange->digest == NULL)
	{
		if (answer.len > 0)
			*message = SPAN("\1");
		return NULL;
	}
	if (exchange->expected_last == NULL)
		return scram_last_message(exchange, text, message);
	verifier = take_attribute(&text, 'v');
	return verifier && strcmp(verifier, exchange->expected_last) == 0 ?
			   NULL :
			   "the broker could not prove that it knows the password";
}
