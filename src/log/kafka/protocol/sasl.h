/*
 * sasl.h
 *		The client's side of the SASL mechanisms PLAIN, SCRAM and OAUTHBEARER.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_SASL_H
#define CDC_LOG_KAFKA_PROTOCOL_SASL_H

#include "log/token.h"
#include "parse/value.h"

typedef struct SaslExchange SaslExchange;

/*
 * Sets the first message. "token" is for OAUTHBEARER. The exchange lives in the current
 * memory context, which must also be current for each step.
 */
extern SaslExchange *sasl_begin(const Gateway *gateway, const Token *token, Span *message);

/* Takes the broker's answer, and sets the next message or a null one. Returns an error or NULL. */
extern const char *sasl_step(SaslExchange *exchange, Span answer, Span *message);

#endif
