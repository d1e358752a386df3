/*
 * decimal.h
 *		The stored form of numeric as text, and that text as an unscaled integer.
 */
#ifndef CDC_DECIMAL_H
#define CDC_DECIMAL_H

#include "encode/output.h"

/*
 * Appends what numeric_out() gives. "stored" is what follows the varlena header,
 * and need not be aligned. Returns false for NaN and the infinities.
 */
extern bool append_numeric_text(StringInfo out, const char *stored, int len);

/*
 * Puts the digits of a decimal text, without its point, as the bytes of a Java
 * BigInteger: the shortest big-endian two's complement.
 */
extern void put_unscaled(Output output, const char *text, int len);

#endif
