/*
 * option_reader.h
 *		Reading a changelog's options one by one.
 */
#ifndef CDC_FORMAT_OPTION_READER_H
#define CDC_FORMAT_OPTION_READER_H

#include "lib/stringinfo.h"

#include "format/options.h"

/* Sets of formats. */
#define ONLY(format) (1 << RECORD_FORMAT_##format)
#define WITH_SCHEMAS (ONLY(DEBEZIUM) | ONLY(AVRO))
#define TYPED (ONLY(JSON) | WITH_SCHEMAS)
#define ALL_FORMATS (TYPED | ONLY(DELIMITED))

/* The place of a setting's value among the words, which follow the order of their enum. */
#define parse_choice(setting, ...) choose_word(setting, (const char *const[]){__VA_ARGS__, NULL})

/* Hands out the given options by name, and learns which names exist. */
typedef struct OptionReader
{
	const char *format_name;
	RecordFormat format;
	List *unread;
	StringInfoData known;
} OptionReader;

/* The option if it is given, else NULL. Refuses one that does not apply to the format. */
extern const Setting *take_option(OptionReader *reader, const char *name, int formats);
extern bool take_bool_option(OptionReader *reader, const char *name, int formats, bool fallback);

/* "wanted" completes "Use ...". */
extern void refuse_option(const Setting *setting, const char *wanted);
extern int choose_word(const Setting *setting, const char *const *words);
extern int64 parse_count(const Setting *setting, int64 max, const char *wanted);

/* transform_options.c: those that stand for Debezium's transforms and Connect's converters. */
extern void read_transforms(OptionReader *reader, ChangelogOptions *options);

#endif
