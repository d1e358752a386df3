/*
 * json_text.h
 *		JSON strings, and the text of jsonb.
 */
#ifndef CDC_JSON_TEXT_H
#define CDC_JSON_TEXT_H

#include "encode/output.h"

extern void put_json_string(Output output, const char *text, int len);

/*
 * Appends the text of a detoasted jsonb, which need not be aligned. With
 * "spaced" it is what the type's output function gives.
 */
extern void append_jsonb_text(StringInfo out, const struct varlena *jsonb, bool spaced);

#endif
