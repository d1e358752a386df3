/*
 * lines.h
 *		The lines of a delimited topic as rows.
 */
#ifndef CDC_LINES_H
#define CDC_LINES_H

#include "consume/event_row.h"

typedef void (*RowCallback)(void *arg, const Event *event, Document row);

/*
 * Hands over each line that holds a row as an object, whose names come from the
 * source, the header or else the table. A header becomes the consumer's, and the
 * result says whether there was one.
 */
extern bool lines_read(RowBuilder *builder, const Event *event, RowCallback take_row, void *arg);

#endif
