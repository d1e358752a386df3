/*
 * lines.h
 *		The lines of a delimited topic as rows.
 */
#ifndef CDC_LINES_H
#define CDC_LINES_H

#include "apply/intake.h"

/*
 * The line as an object, whose names come from the header or else the table.
 * Null for a line that holds no row. A header becomes the consumer's.
 */
extern Document line_as_row(Intake *intake, const Event *event, const Value *line,
							bool *header_changed);

#endif
