/*
 * mask.h
 *		Codecs that hide a column's values.
 */
#ifndef CDC_MASK_H
#define CDC_MASK_H

#include "encode/codec.h"

/* Makes a codec from codec_begin() write strings by this rule. Refuses a bad rule. */
extern void codec_use_mask(Codec *codec, const char *rule, const char *salt, bool is_key);

#endif
