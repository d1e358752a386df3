/*
 * key_frames.h
 *		Keeping the bytes of each key through DDL that changes only the key's schema.
 *
 * A key names its schema, and its bytes decide its partition and what compaction takes it
 * for. So keys keep the schema that they had first, whatever becomes of a default or of an
 * enum's labels. Only a number that is too large for that schema gets a later one.
 *
 * Changelog.key_schemas has a hash of how the values are written, for which the rest holds.
 * Then comes, for each schema, the size of each column that is an integer, and its text.
 */
#ifndef CDC_ENCODE_KEY_FRAMES_H
#define CDC_ENCODE_KEY_FRAMES_H

#include "encode/encoder.h"
#include "encode/framing.h"
#include "encode/layout.h"

typedef struct KeyFrame
{
	Framing framing;
	const char *sizes; /* for each column, '2' or '4' if it takes so many bytes, or else '-' */
} KeyFrame;

typedef struct KeyFrames
{
	List *frames; /* of KeyFrame, oldest first; the last one fits every key */
	List *stored;
} KeyFrames;

#define has_one_key_schema(changelog) (list_length((changelog)->key_schemas) <= 3)

extern KeyFrames key_frames_create(const Layout *layout, const Changelog *changelog);

/* How the values of the key are written, whatever their schema says. */
extern void put_key_shape(Output output, const Layout *layout);

extern const Framing *key_frames_search(const KeyFrames *keys, const Layout *layout,
										const RowImage *row);

static inline const Framing *
key_frame_for(const KeyFrames *keys, const Layout *layout, const RowImage *row)
{
	if (likely(list_length(keys->frames) == 1))
		return &((const KeyFrame *) linitial(keys->frames))->framing;
	return key_frames_search(keys, layout, row);
}

#endif
