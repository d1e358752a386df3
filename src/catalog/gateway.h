/*
 * gateway.h
 *		Gateways: the ways to other clusters.
 */
#ifndef CDC_GATEWAY_H
#define CDC_GATEWAY_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#define DEFAULT_PROGRESS_TOPIC "_cdc_progress"

/* What is shown in place of a secret. */
#define MASKED_SECRET "********"

/* log/kind.h has the methods and capabilities of each. */
typedef enum GatewayKind
{
	GATEWAY_NONE, /* a stream that stays in this database */
	GATEWAY_KAFKA,
	GATEWAY_POSTGRESQL
} GatewayKind;

typedef struct Gateway
{
	int32 id;
	char *name;
	GatewayKind kind;
	char *brokers;	/* the address of GATEWAY_KAFKA, else NULL */
	char *conninfo; /* the address of GATEWAY_POSTGRESQL, else NULL */
	char *schema_registry;
	bool exactly_once;
	Jsonb *options; /* an object of scalars; holds secrets */
	int32 revision; /* raised by each edit */
	char *home;		/* the database_identity() for which it was made or claimed */
} Gateway;

/* The kind that a gateway has by its address, or GATEWAY_NONE unless it has exactly one. */
extern GatewayKind gateway_kind_of_address(const char *brokers, const char *conninfo);

/* The lookups return NULL for what does not exist. */
extern Gateway *gateway_by_id(int32 id);
extern Gateway *gateway_by_name(const char *name);
extern List *gateways_all(void);
extern Gateway *gateway_copy(const Gateway *gateway);

/* Locks the row until the transaction ends, and reads it again. */
extern Gateway *gateway_lock(int32 id);

/*
 * "shown" is the same gateway with its secrets masked, which is all that goes into its
 * row. Inserting sets the id; it returns false, and does nothing, if the name is taken.
 */
extern bool gateway_insert(Gateway *gateway, const Gateway *shown);
extern void gateway_update(const Gateway *gateway, const Gateway *shown);
extern void gateway_delete(int32 id);

/*
 * Why nothing may be sent through it, or NULL. A copy of a database inherits the
 * gateways of its original, and must not write to the original's topics.
 */
extern const char *gateway_obstacle(const Gateway *gateway);

/* Hands the gateways of one home to another, when the database has moved and is not a copy. */
extern void gateways_move_home(const char *from, const char *to);

#endif
