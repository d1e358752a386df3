/*
 * circle.h
 *		Tables that would consume their own changes, by way of others.
 */
#ifndef CDC_API_CIRCLE_H
#define CDC_API_CIRCLE_H

#include "catalog/consumer.h"

/* After a consumer or a changelog of the table was stored: raises an error if it closes a circle.
 */
extern void check_no_circle(Oid table);

#endif
