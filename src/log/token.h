/*
 * token.h
 *		Bearer tokens, for SASL/OAUTHBEARER and for the schema registry.
 *
 * A source fetches a token when it is first polled, and another after half of
 * that one's life. No call waits for another machine or needs a transaction.
 * Tokens are secrets: no error or log line may hold one.
 */
#ifndef CDC_LOG_TOKEN_H
#define CDC_LOG_TOKEN_H

#include "base/clock.h"
#include "log/log.h"

typedef struct Token
{
	char *value;	  /* printable ASCII, with no space */
	List *extensions; /* of KafkaSetting: SASL extensions, valid by RFC 7628 */
	Instant expires_at;
} Token;

typedef struct TokenSource TokenSource;

/* Refuses options for tokens that are incomplete, malformed or without effect. */
extern void token_check_options(const Gateway *gateway);

/*
 * The source for the gateway's brokers or for its registry, or NULL if they take
 * no token. It may be used for as long as the current memory context lasts. All
 * users in a process share it, so reconnecting fetches no new token.
 */
extern TokenSource *token_source_for_brokers(const Gateway *gateway);
extern TokenSource *token_source_for_registry(const Gateway *gateway);

/*
 * LOG_OK sets "token", which is valid until the next call of a function of this
 * file. After LOG_UNAVAILABLE, token_error() has the cause, and the source may be
 * polled again. If a renewal fails or is slow, the previous token is returned for
 * as long as it lasts. Adds to the waiter, whatever it returns.
 */
extern LogStatus token_poll(TokenSource *source, Waiter *waiter, const Token **token);
extern const char *token_error(const TokenSource *source);

/* Drops a token that the peer has refused, so that another is fetched soon. */
extern void token_discard(TokenSource *source);

/* For a worker's main loop: renews the tokens that are in use, though nobody asks for them now. */
extern void token_renew_all(Waiter *waiter);

#endif
