/*
 * money.h
 *		What lc_monetary says of the values of type money.
 *
 * A value is stored as a count of the currency's smallest unit, so only the
 * locale tells its amount: 1500 is 15 dollars, or 1500 yen.
 */
#ifndef CDC_FORMAT_MONEY_H
#define CDC_FORMAT_MONEY_H

/* Those of the C locale, and of most currencies. */
#define USUAL_MONEY_DIGITS 2

typedef struct MoneyLocale
{
	int digits; /* after the point */
	char point;
} MoneyLocale;

/* Of the present lc_monetary. */
extern MoneyLocale money_locale(void);

/* The scale of money in records, given option money.fraction.digits or -1. */
extern int money_scale(int option);

/* The value of lc_monetary under which to read and write money: "C" if the amounts are the same. */
extern const char *money_locale_to_pin(void);

#endif
