/*
 * tls.h
 *		TLS to a broker, through OpenSSL.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_TLS_H
#define CDC_LOG_KAFKA_PROTOCOL_TLS_H

#include <openssl/ssl.h>

#include "catalog/gateway.h"

/* Reads the files that the gateway names. The caller frees the result. NULL sets "error". */
extern SSL_CTX *tls_context_create(const Gateway *gateway, const char **error);

/* A session on a connected socket that will check the peer's name, or NULL. */
extern SSL *tls_session_create(SSL_CTX *context, const Gateway *gateway, pgsocket socket,
							   const char *host);

/* Why the last call of OpenSSL failed. Empties its queue of errors. "session" may be NULL. */
extern const char *tls_error(const SSL *session);

#endif
