/*
 * money.c
 *		What lc_monetary says of the values of type money.
 */
#include "postgres.h"

#include <locale.h>

#include "utils/memutils.h"
#include "utils/pg_locale.h"

#include "format/money.h"

/* The server takes more digits, and a point of several bytes, for "not specified". */
#define MAX_MONEY_DIGITS 10

/*
 * PGLC_localeconv() raises an error if the currency's symbol is not in the
 * database's encoding. That would stop the changelogs that have no money too.
 */
static MoneyLocale
read_money_locale(const char *name)
{
	locale_t locale = newlocale(LC_MONETARY_MASK, name, (locale_t) 0);
	MoneyLocale result = {USUAL_MONEY_DIGITS, '.'};
	const struct lconv *conventions;
	locale_t previous;

	if (locale == (locale_t) 0)
		elog(ERROR, "could not load locale \"%s\": %m", name);
	previous = uselocale(locale);
	conventions = localeconv();
	if ((unsigned char) conventions->frac_digits <= MAX_MONEY_DIGITS)
		result.digits = (unsigned char) conventions->frac_digits;
	if (strlen(conventions->mon_decimal_point) == 1)
		result.point = conventions->mon_decimal_point[0];
	uselocale(previous);
	freelocale(locale);
	return result;
}

MoneyLocale
money_locale(void)
{
	static char *cached_name;
	static MoneyLocale cached;

	if (strcmp(locale_monetary, "C") == 0)
		return (MoneyLocale){USUAL_MONEY_DIGITS, '.'};
	if (cached_name == NULL || strcmp(cached_name, locale_monetary) != 0)
	{
		MoneyLocale fresh = read_money_locale(locale_monetary);
		char *name = MemoryContextStrdup(TopMemoryContext, locale_monetary);

		if (cached_name)
			pfree(cached_name);
		cached_name = name;
		cached = fresh;
	}
	return cached;
}

/* Debezium's default is 2 in every locale, which only a currency with more digits cannot keep. */
int
money_scale(int option)
{
	return option >= 0 ? option : Max(money_locale().digits, USUAL_MONEY_DIGITS);
}

const char *
money_locale_to_pin(void)
{
	return money_locale().digits == USUAL_MONEY_DIGITS ? "C" : pstrdup(locale_monetary);
}
