/*
 * option_reader.c
 *		Reading a changelog's options one by one.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "format/option_reader.h"

char *
scalar_text(const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvString:
			return pnstrdup(value->val.string.val, value->val.string.len);
		case jbvBool:
			return pstrdup(value->val.boolean ? "true" : "false");
		case jbvNumeric:
			return numeric_normalize(value->val.numeric);
		default:
			return NULL;
	}
}

List *
settings_of_object(Jsonb *object, const char *argument)
{
	List *settings = NIL;
	JsonbIterator *iterator;
	JsonbValue item;

	if (object == NULL)
		return NIL;
	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a JSON object", argument),
				errhint("Write it as {\"name\": \"value\"}."));

	iterator = JsonbIteratorInit(&object->root);
	JsonbIteratorNext(&iterator, &item, true);
	while (JsonbIteratorNext(&iterator, &item, true) == WJB_KEY)
	{
		Setting *setting = palloc(sizeof(Setting));

		setting->name = scalar_text(&item);
		JsonbIteratorNext(&iterator, &item, true);
		setting->value = scalar_text(&item);
		setting->is_null = item.type == jbvNull;
		settings = lappend(settings, setting);
	}
	return settings;
}

void
refuse_option(const Setting *setting, const char *wanted)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value \"%s\" for \"%s\"", setting->value, setting->name),
			errhint("Use %s.", wanted));
}

int
choose_word(const Setting *setting, const char *const *words)
{
	StringInfoData wanted;

	initStringInfo(&wanted);
	for (int i = 0; words[i]; i++)
	{
		if (pg_strcasecmp(setting->value, words[i]) == 0)
			return i;
		appendStringInfo(&wanted, "%s%s", i == 0 ? "one of " : ", ", words[i]);
	}
	refuse_option(setting, wanted.data);
	return 0;
}

/* The option if it is given, else NULL. */
const Setting *
take_option(OptionReader *reader, const char *name, int formats)
{
	bool applies = (formats & (1 << reader->format)) != 0;
	ListCell *cell;

	if (applies)
		appendStringInfo(&reader->known, "%s%s", reader->known.len > 0 ? ", " : "", name);
	foreach (cell, reader->unread)
	{
		const Setting *setting = lfirst(cell);

		if (strcmp(setting->name, name) != 0)
			continue;
		reader->unread = foreach_delete_current(reader->unread, cell);
		if (setting->is_null)
			return NULL;
		if (!applies)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("option \"%s\" does not apply to format \"%s\"", name, reader->format_name),
				errhint("Leave it out, or choose another format."));
		if (setting->value == NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("option \"%s\" takes a string, a number or a boolean", name));
		return setting;
	}
	return NULL;
}

bool
take_bool_option(OptionReader *reader, const char *name, int formats, bool fallback)
{
	const Setting *setting = take_option(reader, name, formats);
	bool value = fallback;

	if (setting && !parse_bool(setting->value, &value))
		refuse_option(setting, "true or false");
	return value;
}

int64
parse_count(const Setting *setting, int64 max, const char *wanted)
{
	char *end;
	int64 count;

	errno = 0;
	count = strtoi64(setting->value, &end, 10);
	if (errno != 0 || end == setting->value || *end != '\0' || count < 0 || count > max)
		refuse_option(setting, wanted);
	return count;
}
