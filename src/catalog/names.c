/*
 * names.c
 *		What gateways, streams and topics may be called.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "catalog/names.h"

#define MAX_QUOTED_LEN 300

bool
is_name_character(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
		   c == '_' || c == '-';
}

bool
is_valid_name(const char *name, int max_len)
{
	int len = 0;

	while (is_name_character(name[len]))
		len++;
	return name[len] == '\0' && len > 0 && len <= max_len && strcmp(name, ".") != 0 &&
		   strcmp(name, "..") != 0;
}

void
check_name(const char *what, const char *name, int max_len)
{
	const char *end = name;

	while (is_name_character(*end))
		end++;
	if (*end != '\0' || strspn(name, ".") == (size_t) (end - name))
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid %s name \"%s\"", what, abbreviated(name)),
				errhint("Use ASCII letters, digits, \".\", \"_\" and \"-\", and not only dots."));
	if (end - name > max_len)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("%s name \"%s\" is too long", what, abbreviated(name)),
				errhint("Use at most %d characters.", max_len));
}

const char *
abbreviated(const char *text)
{
	int len = (int) strnlen(text, MAX_QUOTED_LEN + 1);

	if (len <= MAX_QUOTED_LEN)
		return text;
	return psprintf("%.*s...", pg_mbcliplen(text, len, MAX_QUOTED_LEN), text);
}

bool
has_name(const List *names, const char *name)
{
	const ListCell *cell;

	foreach (cell, names)
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	return false;
}
