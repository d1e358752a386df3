/*
 * cursor.c
 *		How far a copy has read, and where that is kept.
 */
#include "postgres.h"

#include "base/compat.h"
#include "catalog/sql.h"
#include "copy/cursor.h"

#define MARKS_SIZE offsetof(CopyCursor, last_key)

void
cursor_rewind(CopyCursor *cursor)
{
	*cursor = (CopyCursor){.start_lsn = cursor->start_lsn, .oldest_xid = cursor->oldest_xid};
}

static bytea *
copy_key(const bytea *key, MemoryContext context)
{
	return key ? memcpy(MemoryContextAlloc(context, VARSIZE(key)), key, VARSIZE(key)) : NULL;
}

void
cursor_assign(CopyCursor *to, const CopyCursor *from, MemoryContext context)
{
	CopyCursor former = *to;

	*to = *from;
	to->last_key = copy_key(from->last_key, context);
	to->end_key = copy_key(from->end_key, context);
	if (former.last_key)
		pfree(former.last_key);
	if (former.end_key)
		pfree(former.end_key);
}

void
cursor_store(int32 topic_id, int64 chunk, const CopyCursor *cursor)
{
	bytea *marks = palloc(VARHDRSZ + MARKS_SIZE);

	SET_VARSIZE(marks, VARHDRSZ + MARKS_SIZE);
	memcpy(VARDATA(marks), cursor, MARKS_SIZE);
	sql_execute("INSERT INTO cdc.copy_cursor VALUES ($1, $2, $3, $4, $5)", arg_int32(topic_id),
				arg_int64(chunk), arg_pointer(BYTEAOID, marks),
				arg_pointer(BYTEAOID, cursor->last_key), arg_pointer(BYTEAOID, cursor->end_key));
}

CopyCursor
cursor_load(int32 topic_id, int64 chunk)
{
	Row *row = sql_row("SELECT * FROM cdc.copy_cursor WHERE topic_id = $1 AND chunk = $2",
					   arg_int32(topic_id), arg_int64(chunk));
	bytea *marks = row ? row_bytea(row, "marks") : NULL;
	CopyCursor cursor = {0};

	if (marks && VARSIZE(marks) == VARHDRSZ + MARKS_SIZE)
	{
		memcpy(&cursor, VARDATA(marks), MARKS_SIZE);
		cursor.last_key = row_bytea(row, "last_key");
		cursor.end_key = row_bytea(row, "end_key");
	}
	return cursor;
}

void
cursors_sweep(void)
{
	sql_execute("DELETE FROM cdc.copy_cursor k WHERE NOT EXISTS ("
				"SELECT FROM cdc.changelog c LEFT JOIN cdc.topic_state s USING (topic_id) "
				"WHERE c.topic_id = k.topic_id AND NOT c.removed AND c.source IS NOT NULL "
				"AND c.copy_id > coalesce(s.copied_id, 0)) "
				"AND topic_id NOT IN (SELECT topic_id FROM cdc.changelog_draft)");
}
