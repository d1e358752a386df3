/*
 * codec.h
 *		How the values of one column are written.
 *
 * Codecs run in a superuser's worker. They call output functions, which only a
 * superuser can define, and never a cast or a domain's constraint.
 */
#ifndef CDC_CODEC_H
#define CDC_CODEC_H

#include "fmgr.h"

#include "encode/schema.h"
#include "format/options.h"

typedef struct Codec Codec;

/* "value" is not NULL, and may be TOASTed. */
typedef void (*CodecWrite)(Codec *codec, Datum value, Output output);

struct Codec
{
	CodecWrite write;
	ConnectSchema *schema; /* also in the formats that show none */

	/* Codecs with the same form, scale and schema write the same value alike. */
	const char *form;
	int scale; /* digits after the point, or -1 for as many as it takes */

	const char *column; /* for errors */
	Oid type;			/* never a domain */
	int32 typmod;
	FmgrInfo output;
	StringInfo scratch;

	Codec *inner; /* of an array's elements */
	void *state;  /* private to "write" */
};

extern Codec *codec_create(const char *column, Oid type, int32 typmod,
						   const ChangelogOptions *options, StringInfo scratch);

/* A codec that writes nothing yet, but has codec_text(). */
extern Codec *codec_begin(const char *column, Oid type, int32 typmod, StringInfo scratch);

extern void codec_set(Codec *codec, CodecWrite write, const char *form, ConnectSchema *schema);

/* The value's text form in UTF-8, not terminated. */
extern const char *codec_text(Codec *codec, Datum value, int *len);

/* Makes it write that text, as a string of this schema name, which may be NULL. */
extern void codec_use_text(Codec *codec, const char *schema_name);

/* Raises the error for a value that the format cannot carry. */
extern void codec_refuse(const Codec *codec, const char *what, const char *option,
						 const char *mode);

/* Each of these returns false if the type is not one of its own. */
extern bool codec_for_number(Codec *codec, const ChangelogOptions *options);
extern bool codec_for_time(Codec *codec, const ChangelogOptions *options);
extern bool codec_for_array(Codec *codec, const ChangelogOptions *options);

/* The types that are plain text in json, but have a schema of their own in Debezium. */
extern bool codec_for_debezium_type(Codec *codec);
extern bool codec_for_extension_type(Codec *codec);

/* A datum of varying length, detoasted but perhaps not aligned. */
static inline struct varlena *
unpacked(Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);

	if (unlikely(VARATT_IS_COMPRESSED(stored) || VARATT_IS_EXTERNAL(stored)))
		return pg_detoast_datum_packed(stored);
	return stored;
}

#endif
