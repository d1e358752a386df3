/*
 * changed_keys.h
 *		The latest live record of each key that changed during a copy.
 */
#ifndef CDC_CHANGED_KEYS_H
#define CDC_CHANGED_KEYS_H

#include "base/record.h"
#include "encode/route.h"

typedef enum KeyChangeKind
{
	KEY_COMPLETE,	/* the record says all that there is to say of the key */
	KEY_INCOMPLETE, /* it lacks an unchanged TOAST value */
	KEY_OUTDATED	/* it was made before whatever called for the copy */
} KeyChangeKind;

typedef struct KeyChange
{
	XLogRecPtr lsn; /* of the commit */
	KeyChangeKind kind;
} KeyChange;

/* Start from a zeroed one. */
typedef struct ChangedKeys
{
	struct keys_hash *table;
	XLogRecPtr forgotten_lsn; /* changes up to here may be missing */
} ChangedKeys;

extern void changed_keys_note(ChangedKeys *keys, const Record *record, KeyChangeKind kind);

/* NULL if no change of the record's key is known. */
extern const KeyChange *changed_keys_find(const ChangedKeys *keys, const Record *record);

/* Frees the memory of the changes so far, which committed at or before "lsn". */
extern void changed_keys_forget(ChangedKeys *keys, XLogRecPtr lsn);

/* Whether all the sets of this process together have outgrown their share of memory. */
extern bool changed_keys_overflow(void);

/* Whether a record tells its row from others. */
#define has_row_key(record) \
	((record)->key_len >= 0 || \
	 (((record)->flags & RECORD_ROUTED) && route_header_of(record).row_key.data))

#endif
