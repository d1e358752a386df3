/*
 * placeholder.h
 *		What a record has in place of an unchanged TOAST value that is not known.
 */
#ifndef CDC_ENCODE_PLACEHOLDER_H
#define CDC_ENCODE_PLACEHOLDER_H

#include "encode/codec.h"

/* The placeholder of a column of varying length, without the branch of an Avro union. */
extern Fragment column_placeholder(Codec *codec, bool is_masked, const ChangelogOptions *options,
								   Syntax syntax);

#endif
