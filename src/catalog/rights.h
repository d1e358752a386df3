/*
 * rights.h
 *		Who may do what with streams and gateways.
 *
 * Rights pass through role membership, as privileges do, and superusers have all.
 */
#ifndef CDC_RIGHTS_H
#define CDC_RIGHTS_H

#include "catalog/gateway.h"
#include "catalog/stream.h"

/* Bits. They are stored. */
typedef enum Right
{
	RIGHT_NONE = 0,
	RIGHT_PRODUCE = 0x01, /* write records, and create a missing topic by doing so */
	RIGHT_CONSUME = 0x02, /* read records */
	RIGHT_TOPIC = 0x04,	  /* create, edit and delete topics */
	RIGHT_ADMIN = 0x08,	  /* edit, purge, delete, grant; implies the three above */
	RIGHT_USE = 0x10	  /* of a gateway */
} Right;

#define RIGHTS_OF_STREAM (RIGHT_PRODUCE | RIGHT_CONSUME | RIGHT_TOPIC | RIGHT_ADMIN)

extern const char *right_name(Right right);

/* Whether the role has any of "rights". */
extern bool stream_has_right(const Stream *stream, Oid role, int rights);
extern bool gateway_may_use(const Gateway *gateway, Oid role);

/* The same as errors. RIGHT_NONE passes. */
extern void stream_check_right(const Stream *stream, Oid role, Right right);
extern void gateway_check_use(const Gateway *gateway, Oid role);

/* Whether the current user may see all configuration and state, which holds no row data. */
extern bool is_monitor(void);

/* Whether lists show the stream to the current user: a monitor, or one with any right. */
extern bool stream_is_visible(const Stream *stream);
extern void stream_check_visible(const Stream *stream);

/* "object_id" is of a stream or a gateway. InvalidOid stands for PUBLIC. */
extern void rights_grant(int32 object_id, Oid role, int rights);
extern void rights_revoke(int32 object_id, Oid role, int rights);
extern void rights_forget(int32 object_id);

/* "role=right,right" for each grantee, as C strings. */
extern List *rights_describe(int32 object_id);

#endif
