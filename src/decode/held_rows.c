/*
 * held_rows.c
 *		Changes that wait for the version that describes them.
 *
 * A transaction that has altered a table names its own version. If another's
 * ALTER TYPE commits while it is writing rows, no version has both changes until
 * its statement has ended (ddl/transaction.c). The rest of the rows wait in a file
 * until then, and are encoded with that version.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "decode/held_rows.h"
#include "definition/type_shapes.h"

#define NULL_VALUE (-1)

struct HeldRows
{
	TupleDesc desc;
	BufFile *file;
	int64 count;
};

bool
version_is_behind(const Changelog *changelog)
{
	return changelog->stamp != table_stamp(changelog->source, table_shapes(changelog->source));
}

static TupleDesc
columns_of(Oid table)
{
	Relation relation = RelationIdGetRelation(table);
	TupleDesc desc;

	if (!RelationIsValid(relation))
		elog(ERROR, "could not open relation with OID %u", table);
	desc = CreateTupleDescCopy(RelationGetDescr(relation));
	RelationClose(relation);
	return desc;
}

HeldRows *
held_rows_begin(Oid table)
{
	HeldRows *held = palloc(sizeof(HeldRows));

	*held = (HeldRows){.desc = columns_of(table), .file = BufFileCreateTemp(false)};
	return held;
}

bool
held_rows_fit(const HeldRows *held, Oid table)
{
	TupleDesc desc = columns_of(table);

	if (desc->natts != held->desc->natts)
		return false;
	for (int i = 0; i < desc->natts; i++)
		if (TupleDescAttr(desc, i)->atttypid != TupleDescAttr(held->desc, i)->atttypid)
			return false;
	return true;
}

static void
write_piece(HeldRows *held, void *data, int32 size)
{
	BufFileWrite(held->file, &size, sizeof(size));
	if (size > 0)
		BufFileWrite(held->file, data, size);
}

static void
read_exactly(HeldRows *held, void *data, size_t size)
{
	if (BufFileRead(held->file, data, size) != size)
		ereport(ERROR, errcode(ERRCODE_IO_ERROR),
				errmsg("could not read held changes from a temporary file"));
}

/* NULL for NULL_VALUE. */
static void *
read_piece(HeldRows *held)
{
	int32 size;
	void *data;

	read_exactly(held, &size, sizeof(size));
	if (size == NULL_VALUE)
		return NULL;
	data = palloc(size);
	read_exactly(held, data, size);
	return data;
}

/* A value that decoding has put together is in memory. A pointer to an unchanged one stays. */
static void
write_value(HeldRows *held, Form_pg_attribute column, Datum value)
{
	if (column->attbyval)
	{
		write_piece(held, &value, sizeof(value));
		return;
	}
	if (column->attlen == -1 && VARATT_IS_EXTERNAL_INDIRECT(DatumGetPointer(value)))
		value = PointerGetDatum(detoast_external_attr((struct varlena *) DatumGetPointer(value)));
	write_piece(held, DatumGetPointer(value), (int32) datumGetSize(value, false, column->attlen));
}

static void
write_row(HeldRows *held, const RowImage *row)
{
	for (int i = 0; row && i < held->desc->natts; i++)
	{
		if (row->nulls[i])
			write_piece(held, NULL, NULL_VALUE);
		else
			write_value(held, TupleDescAttr(held->desc, i), row->values[i]);
	}
}

static const RowImage *
read_row(HeldRows *held)
{
	int columns = held->desc->natts;
	RowImage *row = palloc(sizeof(RowImage));

	*row = (RowImage){palloc0(columns * sizeof(Datum)), palloc(columns * sizeof(bool))};
	for (int i = 0; i < columns; i++)
	{
		Datum *piece = read_piece(held);

		row->nulls[i] = piece == NULL;
		if (piece)
			row->values[i] =
				TupleDescAttr(held->desc, i)->attbyval ? *piece : PointerGetDatum(piece);
	}
	return row;
}

/* Of the change's pointers, "source" stays good, and the others say what follows it. */
void
held_rows_add(HeldRows *held, const Change *change)
{
	Change copy = *change;

	write_piece(held, &copy, sizeof(copy));
	if (change->identity)
		write_piece(
			held, unconstify(Bitmapset *, change->identity),
			(int32) (offsetof(Bitmapset, words) + change->identity->nwords * sizeof(bitmapword)));
	write_row(held, change->before);
	write_row(held, change->after);
	held->count++;
}

static Change *
read_change(HeldRows *held)
{
	Change *change = read_piece(held);

	if (change->identity)
		change->identity = read_piece(held);
	if (change->before)
		change->before = read_row(held);
	if (change->after)
		change->after = read_row(held);
	return change;
}

void
held_rows_release(HeldRows *held, ChangelogEncoder *target,
				  void (*take)(ChangelogEncoder *, Change *))
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext per_change = AllocSetContextCreate(caller, "cdc held", ALLOCSET_DEFAULT_SIZES);

	if (BufFileSeek(held->file, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode(ERRCODE_IO_ERROR),
				errmsg("could not rewind a temporary file of held changes"));
	MemoryContextSwitchTo(per_change);
	for (int64 i = 0; target && i < held->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		take(target, read_change(held));
		MemoryContextReset(per_change);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(per_change);
	BufFileClose(held->file);
}
