/*
 * layout.h
 *		The columns that a changelog sends, with all that can be known of them beforehand.
 */
#ifndef CDC_LAYOUT_H
#define CDC_LAYOUT_H

#include "encode/codec.h"
#include "encode/key.h"
#include "encode/route.h"

typedef struct LayoutColumn
{
	Codec *codec;
	AttrNumber number;
	int16 length;
	bool by_value;
	bool required; /* its schema has no room for NULL */
	bool has_default;
	bool is_union; /* in Avro */
	bool may_be_json_null;
	bool is_masked;

	const char *field; /* its name in records, in UTF-8 */
	Fragment label;	   /* a comma, that name in JSON, and a colon */
	Fragment filler;   /* for a value of the old row that is not logged */
	Fragment placeholder;
} LayoutColumn;

typedef struct Layout
{
	const ChangelogOptions *options;
	Syntax syntax;
	List *columns;	   /* of LayoutColumn, in table order */
	List *key_columns; /* some of them, in the key's order */
	TableKey key;
	Route route;
} Layout;

/* Refuses a definition that does not fit the table. The settings must be pinned. */
extern Layout *layout_create(Relation table, const Changelog *stored);

/* The column of this name, which an option gives. Refuses one that is not sent. */
extern LayoutColumn *layout_column_named(const Layout *layout, const char *name);

extern Syntax syntax_of_format(RecordFormat format);

/* The struct of these columns, named "topic.suffix". */
extern ConnectSchema *columns_schema(const List *columns, const char *topic, const char *suffix);

#endif
