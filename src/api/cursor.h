/*
 * cursor.h
 *		The argument that names a consumer group.
 */
#ifndef CDC_API_CURSOR_H
#define CDC_API_CURSOR_H

#include "fmgr.h"

#include "catalog/cursor.h"
#include "catalog/topic_ref.h"

/* The cursors of that group on the topic. Refuses a call that cannot move them. */
extern CursorName group_arg(FunctionCallInfo fcinfo, int n, const TopicRef *ref);

#endif
