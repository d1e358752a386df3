/*
 * layout.c
 *		Choosing a changelog's columns and preparing each.
 *
 * A name that the table lacks is always an error. The column may have been
 * renamed unseen, and going on would send what was meant to be hidden.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/syscache.h"

#include "catalog/names.h"
#include "encode/debezium_defaults.h"
#include "encode/hidden.h"
#include "encode/layout.h"
#include "encode/mask.h"
#include "encode/placeholder.h"

typedef struct LayoutBuilder
{
	Layout *layout;
	Relation table;
	const Changelog *changelog;
	const char **mask_rules; /* by column number */
	StringInfo scratch;
} LayoutBuilder;

Syntax
syntax_of_format(RecordFormat format)
{
	static const Syntax syntaxes[] = {
		[RECORD_FORMAT_JSON] = SYNTAX_JSON,
		[RECORD_FORMAT_DEBEZIUM] = SYNTAX_CONNECT_JSON,
		[RECORD_FORMAT_AVRO] = SYNTAX_AVRO,
		[RECORD_FORMAT_DELIMITED] = SYNTAX_CSV,
	};

	return syntaxes[format];
}

static Bitmapset *
column_numbers(Relation table, const List *names, const char *argument)
{
	Bitmapset *numbers = NULL;
	const ListCell *cell;

	foreach (cell, names)
		numbers = bms_add_member(numbers, column_number(table, lfirst(cell), argument));
	return numbers;
}

static const char **
read_mask_rules(Relation table, Jsonb *mask)
{
	const char **rules = palloc0(sizeof(char *) * (RelationGetNumberOfAttributes(table) + 1));
	List *settings = settings_of_object(mask, "mask");
	ListCell *cell;

	foreach (cell, settings)
	{
		const Setting *setting = lfirst(cell);

		rules[column_number(table, setting->name, "mask")] = setting->value ? setting->value : "";
	}
	return rules;
}

/* The value as JSON inside a schema, or NULL if it cannot stand there. */
static const char *
default_json(Syntax syntax, Codec *codec, Datum value)
{
	Output output = output_create(syntax == SYNTAX_AVRO ? SYNTAX_AVRO_DEFAULT : syntax);
	ConnectType type = codec->schema->type;
	const char *json;

	codec->write(codec, value, output);
	json = output_finish(output).data;

	/* Avro has no way to write a default of NaN or an infinity. */
	if (syntax == SYNTAX_AVRO && (type == CONNECT_FLOAT || type == CONNECT_DOUBLE) && *json == '"')
		return NULL;

	/* Apicurio's registry strips the quotes from this string, and then finds it invalid. */
	if (syntax == SYNTAX_AVRO && strcmp(json, "\"{}\"") == 0)
		return "\"\\u007B}\"";
	return json;
}

/* Gives the schema its default if it has one, and the column its filler. */
static void
prepare_substitutes(const LayoutBuilder *builder, LayoutColumn *column, bool is_masked)
{
	const Layout *layout = builder->layout;
	Codec *codec = column->codec;
	Output filler = output_create(layout->syntax);
	Form_pg_attribute attribute =
		TupleDescAttr(RelationGetDescr(builder->table), column->number - 1);
	Datum value = 0;

	if (!is_masked && find_schema_default(builder->table, attribute, codec, &value))
		codec->schema->default_json = default_json(layout->syntax, codec, value);
	column->has_default = codec->schema->default_json != NULL;

	/* Connect cannot read the default of a record. */
	if (layout->syntax == SYNTAX_AVRO && !bms_is_member(column->number, layout->key.set) &&
		codec->schema->type != CONNECT_STRUCT)
	{
		Output zero = output_create(SYNTAX_AVRO_DEFAULT);

		put_zero(zero, codec->schema);
		codec->schema->fallback_json = output_finish(zero).data;
	}

	if (column->has_default)
	{
		if (column->is_union)
			put_present(filler, true);
		codec->write(codec, value, filler);
	}
	else if (!column->required)
		put_null(filler, false);
	else if (is_masked)
		put_zero(filler, codec->schema);
	else
		put_filler(filler, codec);
	column->filler = output_finish(filler);
}

static void
prepare_label(const Layout *layout, LayoutColumn *column, const char *name)
{
	Output label = output_create(layout->options->has_schemas ? SYNTAX_CONNECT_JSON : SYNTAX_JSON);

	column->field = utf8_copy(name);
	if (layout->syntax == SYNTAX_AVRO)
		column->field = avro_field_name(column->field);
	put_char(label, ',');
	put_cstring(label, column->field);
	put_char(label, ':');
	column->label = output_finish(label);
}

static bool
is_not_null(Form_pg_attribute attribute)
{
	HeapTuple type = SearchSysCache1(TYPEOID, ObjectIdGetDatum(attribute->atttypid));
	bool by_domain;

	if (!HeapTupleIsValid(type))
		elog(ERROR, "cache lookup failed for type %u", attribute->atttypid);
	by_domain = ((Form_pg_type) GETSTRUCT(type))->typnotnull;
	ReleaseSysCache(type);
	return attribute->attnotnull || by_domain;
}

static LayoutColumn *
prepare_column(const LayoutBuilder *builder, Form_pg_attribute attribute)
{
	const Layout *layout = builder->layout;
	const ChangelogOptions *options = layout->options;
	const char *name = pstrdup(NameStr(attribute->attname));
	const char *rule = builder->mask_rules[attribute->attnum];
	bool is_key = bms_is_member(attribute->attnum, layout->key.set);
	LayoutColumn *column = palloc0(sizeof(LayoutColumn));
	Codec *codec;

	if (rule)
	{
		codec = codec_begin(name, attribute->atttypid, attribute->atttypmod, builder->scratch);
		codec_use_mask(codec, rule, builder->changelog->mask_salt, is_key);
	}
	else
		codec = codec_create(name, attribute->atttypid, attribute->atttypmod, options,
							 builder->scratch);

	column->codec = codec;
	column->is_masked = rule != NULL;
	column->number = attribute->attnum;
	column->length = attribute->attlen;
	column->by_value = attribute->attbyval;
	column->required = options->has_schemas && is_not_null(attribute) &&
					   (is_key || !options->optional_columns) &&
					   !has_name(builder->changelog->once_nullable, name);
	column->is_union = layout->syntax == SYNTAX_AVRO && !column->required;
	column->may_be_json_null = codec->type == JSONOID || codec->type == JSONBOID;
	codec->schema->optional = !column->required;

	prepare_label(layout, column, name);
	if (options->has_schemas)
		prepare_substitutes(builder, column, rule != NULL);
	if (column->length == -1)
		column->placeholder = column_placeholder(codec, rule != NULL, options, layout->syntax);
	return column;
}

static void
check_avro_name(const Layout *layout, const LayoutColumn *column)
{
	const ListCell *cell;

	foreach (cell, layout->columns)
	{
		const LayoutColumn *other = lfirst(cell);

		if (strcmp(other->field, column->field) == 0)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("columns \"%s\" and \"%s\" would both be named \"%s\" in Avro",
						   other->codec->column, column->codec->column, column->field),
					errhint("Rename one of them, or leave it out with exclude_columns."));
	}
}

static LayoutColumn *
find_key_column(const Layout *layout, Relation table, AttrNumber number)
{
	const ListCell *cell;

	foreach (cell, layout->columns)
		if (((LayoutColumn *) lfirst(cell))->number == number)
			return lfirst(cell);

	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("key column \"%s\" of table \"%s\" cannot be left out",
				   NameStr(TupleDescAttr(RelationGetDescr(table), number - 1)->attname),
				   RelationGetRelationName(table)),
			errhint("Send it, if need be with the mask \"sha256\", or choose other key_columns."));
	return NULL;
}

LayoutColumn *
layout_column_named(const Layout *layout, const char *name)
{
	const ListCell *cell;

	foreach (cell, layout->columns)
		if (strcmp(((LayoutColumn *) lfirst(cell))->codec->column, name) == 0)
			return lfirst(cell);
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("the changelog's options need a column \"%s\", which it does not send", name),
			errhint("Name another in the options. Names are matched exactly, with their case."));
}

Layout *
layout_create(Relation table, const Changelog *stored)
{
	TupleDesc desc = RelationGetDescr(table);
	Layout *layout = palloc0(sizeof(Layout));
	Changelog *changelog = memcpy(palloc(sizeof(Changelog)), stored, sizeof(Changelog));
	Bitmapset *included;
	Bitmapset *excluded;
	LayoutBuilder builder;

	hide_unnamed_columns(changelog, table);
	included = column_numbers(table, changelog->columns, "columns");
	excluded = column_numbers(table, changelog->exclude_columns, "exclude_columns");
	builder = (LayoutBuilder){layout, table, changelog, read_mask_rules(table, changelog->mask),
							  makeStringInfo()};
	layout->options = changelog_options(changelog);
	layout->syntax = syntax_of_format(layout->options->format);
	layout->key = choose_key(table, changelog->key_columns);
	layout->route = route_of(layout->options, changelog->external_name);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		LayoutColumn *column;

		if (!column_is_stored(attribute) || bms_is_member(attribute->attnum, excluded) ||
			(included && !bms_is_member(attribute->attnum, included)))
			continue;
		column = prepare_column(&builder, attribute);
		if (layout->syntax == SYNTAX_AVRO)
			check_avro_name(layout, column);
		layout->columns = lappend(layout->columns, column);
	}

	for (int i = 0; i < layout->key.count; i++)
		layout->key_columns =
			lappend(layout->key_columns, find_key_column(layout, table, layout->key.numbers[i]));
	if (layout->options->key_field &&
		(layout->key.count != 1 ||
		 linitial(layout->key_columns) != layout_column_named(layout, layout->options->key_field)))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("option \"key.field\" names \"%s\", which is not the whole key of table \"%s\"",
				   layout->options->key_field, RelationGetRelationName(table)),
			errhint(
				"Different rows would get the same key. If that is wanted, pass key_columns too."));
	return layout;
}

ConnectSchema *
columns_schema(const List *columns, const char *topic, const char *suffix)
{
	ConnectSchema *schema = schema_named(CONNECT_STRUCT, psprintf("%s.%s", topic, suffix), 0);
	const ListCell *cell;

	foreach (cell, columns)
	{
		const LayoutColumn *column = lfirst(cell);

		schema_add_field(schema, column->field, column->codec->schema);
	}
	return schema;
}
