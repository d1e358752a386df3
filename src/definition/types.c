/*
 * types.c
 *		What has become of a composite type between two definitions.
 *
 * Definitions hold names and no OIDs or numbers, which a restore would change. So
 * this goes by what one ALTER TYPE can do.
 */
#include "postgres.h"

#include "definition/definition.h"

/* No attribute can change its type, but users' types, which are qualified, can be renamed. */
static bool
may_be_same_type(const TypeDefinition *old, int from, const TypeDefinition *new, int to)
{
	const char *before = list_nth(old->attribute_types, from);
	const char *after = list_nth(new->attribute_types, to);

	return strcmp(before, after) == 0 || (strchr(before, '.') && strchr(after, '.'));
}

static bool
has_same_name(const TypeDefinition *old, int from, const TypeDefinition *new, int to)
{
	return strcmp(list_nth(old->attributes, from), list_nth(new->attributes, to)) == 0;
}

/* A rename is a statement of its own. Replacing the last attribute by its like looks the same. */
bool
attributes_stay(const TypeDefinition *old, const TypeDefinition *new)
{
	int renamed = 0;

	if (list_length(old->attributes) != list_length(new->attributes))
		return false;
	for (int i = 0; i < list_length(new->attributes); i++)
	{
		if (!may_be_same_type(old, i, new, i))
			return false;
		renamed += !has_same_name(old, i, new, i);
	}
	return renamed <= 1;
}

/* Those that are kept stay in order, and added ones come after them. */
List *
attribute_sources(const TypeDefinition *old, const TypeDefinition *new)
{
	bool stay = attributes_stay(old, new);
	int count = list_length(old->attributes);
	List *places = NIL;

	for (int to = 0, from = 0; to < list_length(new->attributes); to++, from++)
	{
		while (!stay && from < count &&
			   !(has_same_name(old, from, new, to) && may_be_same_type(old, from, new, to)))
			from++;
		places = lappend_int(places, from < count ? from : NEW_ATTRIBUTE);
	}
	return places;
}
