/*
 * options.h
 *		A consumer's format and options, parsed.
 */
#ifndef CDC_CONSUME_OPTIONS_H
#define CDC_CONSUME_OPTIONS_H

#include "catalog/consumer.h"
#include "format/options.h"
#include "parse/column.h"
#include "parse/event.h"

typedef enum HeaderRule
{
	HEADER_DETECT, /* a line that holds the names of the columns is one */
	HEADER_FIRST,  /* so is the first line, whatever it holds */
	HEADER_NONE
} HeaderRule;

typedef struct FieldUnit
{
	const char *field;
	int per_second;
} FieldUnit;

typedef struct ConsumeOptions
{
	DecodeFormat format;
	char separator;
	HeaderRule header;
	char *op_column; /* or NULL */
	char *timestamp_column;
	bool as_replica;  /* only the triggers fire that logical replication would */
	List *time_units; /* of FieldUnit */
	bool knows_time_mode;

	/* Whether the records are known to have no envelope, before any is seen. */
	bool plain;

	/* Whether both halves of each key change are to be read, and needed together. */
	bool awaits_halves;

	/* How values are written in format json or a plain record, and by Debezium. */
	const ChangelogOptions *readable;
	const ChangelogOptions *debezium;
} ConsumeOptions;

/* "changelog" is the one that feeds the topic, or NULL. Refuses what is unknown by name. */
extern ConsumeOptions *consume_options(const Consumer *consumer, const Changelog *changelog);

/* Which of the two dialects an event is in. */
extern const ChangelogOptions *dialect_of(const ConsumeOptions *options, const Event *event);

/* What the event's writer is known to do with a time that has no schema. */
extern TimeWriter time_writer_of(const ConsumeOptions *options, const Event *event);

/* The version of the definition that a changelog wrote the record by, or 0 if none did. */
extern int32 record_table_version(const Record *record);

#endif
