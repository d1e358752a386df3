/*
 * call.h
 *		One request to a broker, and its answer.
 */
#ifndef CDC_LOG_KAFKA_PROTOCOL_CALL_H
#define CDC_LOG_KAFKA_PROTOCOL_CALL_H

#include "log/kafka/protocol/wire.h"

#define KAFKA_ERROR_SIZE 480

typedef enum KafkaApi
{
	API_PRODUCE,
	API_FETCH,
	API_LIST_OFFSETS,
	API_METADATA,
	API_FIND_COORDINATOR,
	API_SASL_HANDSHAKE,
	API_VERSIONS,
	API_CREATE_TOPICS,
	API_INIT_PRODUCER_ID,
	API_ADD_PARTITIONS_TO_TXN,
	API_END_TXN,
	API_DESCRIBE_CONFIGS,
	API_SASL_AUTHENTICATE,
	API_CREATE_PARTITIONS
} KafkaApi;

#define KAFKA_APIS (API_CREATE_PARTITIONS + 1)

typedef struct KafkaApiInfo
{
	const char *name;
	int16 key;
	int16 min_version; /* of those that we speak */
	int16 max_version;
	int16 flexible_from;
} KafkaApiInfo;

extern const KafkaApiInfo kafka_apis[KAFKA_APIS];

typedef enum CallState
{
	CALL_PENDING,
	CALL_ANSWERED,
	CALL_FAILED,	  /* the broker may or may not have acted on it */
	CALL_UNSUPPORTED, /* the broker knows no version of it that we speak */
	CALL_DENIED		  /* authentication has failed */
} CallState;

/* Writes the body. It is called once the connection knows which version the broker takes. */
typedef void (*CallEncoder)(WireOut *out, void *argument);

typedef struct KafkaCall
{
	KafkaApi api;
	int16 min_version;
	int16 max_version;
	CallEncoder encode;
	void *argument;
	bool is_optional; /* its sender can do without, if the broker does not know it */

	CallState state;
	WireIn answer;			  /* its body */
	bool has_transactions_v2; /* the answering broker's cluster has those of KIP-890 */
	const char *error;

	/* The connection's. */
	struct KafkaConnection *connection; /* NULL unless it is pending */
	int32 correlation_id;
	MemoryContextCallback abandon;
} KafkaCall;

#endif
