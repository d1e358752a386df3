/*
 * from_debezium.c
 *		cdc.from_debezium(): the statements that do what a Debezium connector does.
 *
 * Whatever comes from the configuration stands in them as a literal.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "api/args.h"
#include "api/connector.h"
#include "api/result.h"
#include "base/pattern.h"
#include "catalog/names.h"

PG_FUNCTION_INFO_V1(cdc_from_debezium);

/* The tables that message.key.columns gives one key, or with no pattern all the others. */
typedef struct KeyedTables
{
	const char *pattern;
	List *columns;
} KeyedTables;

/* The arguments that the connector's rules share. A pattern is NULL if there is none. */
typedef struct Selection
{
	const char *schemas; /* which a table must match besides "include" */
	const char *include;
	const char *exclude;
	List *columns;
	List *exclude_columns;
	List *keyed_tables;
	bool copies;
} Selection;

static void
append_named(StringInfo call, const char *name, const char *value)
{
	if (value)
		appendStringInfo(call, ",\n    %s => %s", name, quote_literal_cstr(value));
}

static const char *
array_text(const List *items)
{
	return items ? OidOutputFunctionCall(F_ARRAY_OUT, arg_text_list(items).value) : NULL;
}

/* From names and values in turn. */
static Jsonb *
object_of(const List *members)
{
	return members ?
			   DatumGetJsonbP(DirectFunctionCall1(jsonb_object, arg_text_list(members).value)) :
			   NULL;
}

static const char *
object_text(const List *members)
{
	return members ? JsonbToCString(NULL, &object_of(members)->root, 0) : NULL;
}

/* Debezium's patterns ignore case. */
static List *
take_patterns(Connector *connector, const char *key)
{
	List *patterns = pattern_split(connector_take(connector, key, NULL));
	ListCell *cell;

	foreach (cell, patterns)
	{
		pattern_check(lfirst(cell), psprintf("\"%s\"", key));
		if (strncmp(lfirst(cell), IGNORE_CASE, strlen(IGNORE_CASE)) != 0)
			lfirst(cell) = psprintf(IGNORE_CASE "%s", (char *) lfirst(cell));
	}
	return patterns;
}

/* One pattern for the tables of these schemas. A "$" that ends a schema's name has to go. */
static char *
take_schemas(Connector *connector, const char *key)
{
	List *patterns = take_patterns(connector, key);

	if (patterns == NIL)
		return NULL;
	return TextDatumGetCString(
		DirectFunctionCall4Coll(textregexreplace, C_COLLATION_OID,
								CStringGetTextDatum(pattern_embed("", patterns, "\\..*")),
								CStringGetTextDatum("(?<!\\\\)\\$(?=[|)])"),
								CStringGetTextDatum(""), CStringGetTextDatum("g")));
}

/* A list as rules take one. */
static const char *
joined(const char *list, const List *patterns)
{
	const ListCell *cell;

	foreach (cell, patterns)
		list = list ? psprintf("%s, %s", list, (char *) lfirst(cell)) : lfirst(cell);
	return list;
}

/* What matches both lists. */
static const char *
both(const char *a, const char *b)
{
	if (a == NULL || b == NULL)
		return a ? a : b;
	return psprintf(IGNORE_CASE "(?=%s$)%s",
					pattern_embed("", pattern_split(a), "") + strlen(IGNORE_CASE),
					pattern_embed("", pattern_split(b), "") + strlen(IGNORE_CASE));
}

static List *
take_keyed_tables(Connector *connector)
{
	const char *key = "message.key.columns";
	const char *entry = "(.+):([\\w$ ,]+)";
	List *found = NIL;
	ListCell *cell;

	foreach (cell, split_trimmed(connector_take(connector, key, ""), ';'))
	{
		KeyedTables *tables = palloc(sizeof(KeyedTables));

		if (!pattern_matches(entry, lfirst(cell)))
		{
			connector_refuse(connector, key,
							 "must give the names of columns, as table:column,column");
			break;
		}
		tables->pattern = psprintf(IGNORE_CASE "%s", pattern_replace(entry, "$1", lfirst(cell)));
		tables->columns = split_trimmed(pattern_replace(entry, "$2", lfirst(cell)), ',');
		pattern_check(tables->pattern, psprintf("\"%s\"", key));
		found = lappend(found, tables);
	}
	return found;
}

static Selection
read_selection(Connector *connector)
{
	const char *mode = connector_take(connector, "snapshot.mode", "initial");
	Selection selection = {.copies = !pattern_matches("(?i)never|no_data", mode)};

	if (selection.copies && !pattern_matches("(?i)initial|when_needed|always", mode))
		connector_refuse(connector, "snapshot.mode",
						 psprintf("has no equivalent for \"%s\"", abbreviated(mode)));
	selection.schemas = take_schemas(connector, "schema.include.list");
	selection.include = joined(NULL, take_patterns(connector, "table.include.list"));
	selection.exclude = joined(take_schemas(connector, "schema.exclude.list"),
							   take_patterns(connector, "table.exclude.list"));
	selection.columns = take_patterns(connector, "column.include.list");
	selection.exclude_columns = take_patterns(connector, "column.exclude.list");
	selection.keyed_tables = take_keyed_tables(connector);
	return selection;
}

/* A publication can hide what the connector's own keys do not. */
static void
check_publication(Connector *connector, const char *publication)
{
	if (sql_row("SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid"
				" WHERE pubname = $1::name AND (prqual IS NOT NULL OR prattrs IS NOT NULL) LIMIT 1",
				arg_text(publication)))
		connector_refuse(
			connector, "publication.name",
			"names a publication with a row filter or a column list, which a rule has as filter and columns");
}

/* -1 asks for the broker's default, as no argument does. */
static void
append_count(StringInfo call, const char *name, Connector *connector, const char *key)
{
	const char *value = connector_take(connector, key, "-1");

	if (pattern_matches("\\d{1,9}", value))
		appendStringInfo(call, ",\n    %s => %s", name, value);
	else if (strcmp(value, "-1") != 0)
		connector_refuse(connector, key, "must be a number");
}

static char *
stream_statement(Connector *connector, const char *stream, const char *gateway)
{
	const char *prefix = "topic.creation.default.";
	List *config = NIL;
	StringInfoData call;
	ListCell *cell;

	initStringInfo(&call);
	appendStringInfo(&call, "SELECT cdc.stream_create(%s", quote_literal_cstr(stream));
	append_named(&call, "gateway", gateway);
	append_count(&call, "default_partitions", connector, "topic.creation.default.partitions");
	if (gateway)
		append_count(&call, "replication_factor", connector,
					 "topic.creation.default.replication.factor");
	foreach (cell, connector_take_matching(connector, "topic\\.creation\\.default\\..*"))
		config = lappend(lappend(config, ((Setting *) lfirst(cell))->name + strlen(prefix)),
						 unconstify(char *, connector_value(connector, lfirst(cell), "")));
	append_named(&call, "topic_config", gateway ? object_text(config) : NULL);
	appendStringInfoString(&call, ",\n    or_replace => true)");

	connector_expect(connector, "topic.delimiter", "\\.");
	connector_expect(connector, "topic.transaction", "transaction");
	connector_expect(connector, "topic.naming.strategy",
					 "io\\.debezium\\.schema\\.SchemaTopicNamingStrategy");
	return call.data;
}

static char *
rule_statement(const Connector *connector, const Selection *selection, const char *rule,
			   const char *stream, const KeyedTables *tables, bool takes_over)
{
	const char *include = both(tables->pattern, both(selection->schemas, selection->include));
	StringInfoData call;

	initStringInfo(&call);
	appendStringInfo(&call, "SELECT cdc.rule_add(%s, %s", quote_literal_cstr(rule),
					 quote_literal_cstr(stream));
	append_named(&call, "include", include ? include : ".*");
	append_named(&call, "exclude", selection->exclude);
	append_named(&call, "format", connector->format);
	append_named(&call, "columns", array_text(selection->columns));
	append_named(&call, "exclude_columns", array_text(selection->exclude_columns));
	append_named(&call, "key_columns",
				 array_text(connector->key_column ? list_make1(pstrdup(connector->key_column)) :
													tables->columns));
	append_named(&call, "mask", object_text(connector->masks));
	append_named(&call, "options", object_text(connector->options));
	if (takes_over)
		appendStringInfoString(&call, ",\n    take_over => true, pause => true");
	if (takes_over || !selection->copies)
		appendStringInfoString(&call, ",\n    propagate_existing_data => false");
	appendStringInfoString(&call, ",\n    or_replace => true)");
	return call.data;
}

/* A table belongs to the first entry that it matches, so each rule leaves out those before it. */
static void
add_rule_statements(FunctionCallInfo fcinfo, const Connector *connector, Selection *selection,
					const char *stream, bool takes_over)
{
	ListCell *cell;

	foreach (cell, selection->keyed_tables)
	{
		const KeyedTables *tables = lfirst(cell);
		const char *rule = psprintf("%s.key%d", stream, foreach_current_index(cell) + 1);

		result_add(fcinfo, arg_text(rule_statement(connector, selection, rule, stream, tables,
												   takes_over)));
		selection->exclude = joined(selection->exclude, list_make1(pstrdup(tables->pattern)));
	}
	result_add(fcinfo, arg_text(rule_statement(connector, selection, stream, stream,
											   &(KeyedTables){0}, takes_over)));
}

static void
check_database(Connector *connector)
{
	List *named = connector_take_matching(connector, "database\\.dbname");
	const char *name = named ? ((Setting *) linitial(named))->value : NULL;
	const char *here = get_database_name(MyDatabaseId);

	if (name && strcmp(name, here) != 0)
		ereport(WARNING,
				errmsg("the connector reads database \"%s\", and this is \"%s\"", abbreviated(name),
					   here),
				errhint("Run the statements in the database whose tables are to be captured."));
}

static Datum
translate_connector(PG_FUNCTION_ARGS)
{
	Connector *connector = connector_open(object_arg(fcinfo, 0));
	const char *gateway = PG_ARGISNULL(1) ? NULL : gateway_arg(fcinfo, 1)->name;
	bool takes_over = bool_arg(fcinfo, 2);
	const char *stream = connector_take(connector, "topic.prefix", NULL);
	const char *publication = connector_take(connector, "publication.name", "dbz_publication");
	const char *slot = takes_over ? connector_take(connector, "slot.name", "debezium") : NULL;
	Selection selection = read_selection(connector);
	const char *first;

	connector_expect(connector, "connector.class",
					 "(io\\.debezium\\.connector\\.postgresql\\.)?Postgres(Connector)?");
	if (stream == NULL)
		connector_refuse(connector, "topic.prefix", "is missing");
	if (takes_over)
		connector_expect(connector, "plugin.name", "pgoutput");
	check_publication(connector, publication);
	connector_read_records(connector);
	first = stream_statement(connector, stream ? stream : "", gateway);
	check_database(connector);
	connector_finish(connector);

	/* What a statement would refuse is better refused before any has run. */
	check_name("stream", stream, MAX_NAME_LEN);
	(void) changelog_options(&(Changelog){.format = pstrdup(connector->format),
										  .options = object_of(connector->options)});

	if (takes_over &&
		(has_name(connector->options, "key.field") || has_name(connector->options, "bytes")))
		ereport(
			WARNING, errmsg("the connector will fail on the logical message that ends its stream"),
			errhint(
				"Once it has, cancel the last statement, and resume the changelogs with the "
				"confirmed_flush_lsn of its slot as after_lsn. Its last transactions may be sent again."));
	result_begin(fcinfo);
	result_add(fcinfo, arg_text(first));
	add_rule_statements(fcinfo, connector, &selection, stream, takes_over);
	if (takes_over)
		result_add(fcinfo,
				   arg_text(psprintf("CALL cdc.take_over(%s, slot => %s, publication => %s)",
									 quote_literal_cstr(stream), quote_literal_cstr(slot),
									 quote_literal_cstr(publication))));
	return (Datum) 0;
}

Datum
cdc_from_debezium(PG_FUNCTION_ARGS)
{
	(void) required_arg(fcinfo, 0);
	return call_with_secrets(translate_connector, fcinfo);
}
