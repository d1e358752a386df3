/*
 * old_value.c
 *		Values that were written before a type in them was altered.
 *
 * Arrays and rows are taken apart and put together by the server's own functions,
 * as arrays and rows of text.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type_d.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "consume/old_value.h"
#include "definition/definition.h"

/* What one version changes in the values of one type. NULL stands for nothing. */
typedef struct ConversionStep
{
	/* An enum: the labels that were renamed, in step. */
	List *old_labels;
	List *new_labels;

	/* An array. */
	struct ConversionStep *element;

	/* A composite type: for each new attribute, its old place and its own step. */
	TupleDesc old_row;
	TupleDesc new_row;
	List *sources;
	List *attributes;
} ConversionStep;

typedef struct Alteration
{
	const ColumnDefinition *old;
	const ColumnDefinition *new;
} Alteration;

static ConversionStep *plan_type(Alteration alteration, const char *name);
static char *take_step(const ConversionStep *step, char *text);

/* Labels are never dropped or moved, so as many as before are the same ones. */
static ConversionStep *
plan_enum(const TypeDefinition *old, const TypeDefinition *new)
{
	ConversionStep *step = palloc0(sizeof(ConversionStep));
	ListCell *before;
	ListCell *after;

	if (list_length(old->labels) != list_length(new->labels))
		return NULL;
	forboth (before, old->labels, after, new->labels)
	{
		if (strcmp(lfirst(before), lfirst(after)) == 0)
			continue;
		step->old_labels = lappend(step->old_labels, pstrdup(lfirst(before)));
		step->new_labels = lappend(step->new_labels, pstrdup(lfirst(after)));
	}
	return step->old_labels ? step : NULL;
}

static TupleDesc
row_of_texts(int count)
{
	TupleDesc desc = CreateTemplateTupleDesc(count);

	for (int i = 0; i < count; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL, TEXTOID, -1, 0);
	return BlessTupleDesc(desc);
}

static ConversionStep *
plan_composite(Alteration alteration, const TypeDefinition *old, const TypeDefinition *new)
{
	ConversionStep *step = palloc0(sizeof(ConversionStep));
	bool differs = !attributes_stay(old, new);
	ListCell *cell;

	step->sources = attribute_sources(old, new);
	foreach (cell, new->attribute_types)
	{
		ConversionStep *attribute = plan_type(alteration, lfirst(cell));

		step->attributes = lappend(step->attributes, attribute);
		differs |= attribute != NULL;
	}
	if (!differs)
		return NULL;
	step->old_row = row_of_texts(list_length(old->attributes));
	step->new_row = row_of_texts(list_length(new->attributes));
	return step;
}

static ConversionStep *
plan_array(Alteration alteration, const char *element)
{
	ConversionStep *step = palloc0(sizeof(ConversionStep));

	step->element = plan_type(alteration, element);
	return step->element ? step : NULL;
}

static ConversionStep *
plan_type(Alteration alteration, const char *name)
{
	const TypeDefinition *old = column_type_named(alteration.old, name);
	const TypeDefinition *new = column_type_named(alteration.new, name);
	size_t length = strlen(name);

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (length > 2 && strcmp(name + length - 2, "[]") == 0)
		return plan_array(alteration, pnstrdup(name, length - 2));
	if (old == NULL || new == NULL)
		return NULL;
	if (new->base)
		return plan_type(alteration, new->base);
	return new->labels ? plan_enum(old, new) : plan_composite(alteration, old, new);
}

List *
conversion_plan(const List *definitions)
{
	List *plan = NIL;

	for (int i = 1; i < list_length(definitions); i++)
	{
		Alteration alteration = {list_nth(definitions, i - 1), list_nth(definitions, i)};
		ConversionStep *step =
			alteration.new->types ? plan_type(alteration, alteration.new->type) : NULL;

		if (step)
			plan = lappend(plan, step);
	}
	return plan;
}

static Datum
convert_part(const ConversionStep *step, Datum part)
{
	return step ? CStringGetTextDatum(take_step(step, TextDatumGetCString(part))) : part;
}

static char *
convert_array(const ConversionStep *step, char *text)
{
	ArrayType *array = DatumGetArrayTypeP(OidInputFunctionCall(F_ARRAY_IN, text, TEXTOID, -1));
	Datum *values;
	bool *nulls;
	int count;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		if (!nulls[i])
			values[i] = convert_part(step->element, values[i]);
	}
	array = construct_md_array(values, nulls, ARR_NDIM(array), ARR_DIMS(array), ARR_LBOUND(array),
							   TEXTOID, -1, false, TYPALIGN_INT);
	return OidOutputFunctionCall(F_ARRAY_OUT, PointerGetDatum(array));
}

static char *
convert_row(const ConversionStep *step, char *text)
{
	HeapTupleHeader row = DatumGetHeapTupleHeader(
		OidInputFunctionCall(F_RECORD_IN, text, RECORDOID, step->old_row->tdtypmod));
	int count = step->new_row->natts;
	Datum *values = palloc0(count * sizeof(Datum));
	bool *nulls = palloc(count * sizeof(bool));

	for (int i = 0; i < count; i++)
	{
		int from = list_nth_int(step->sources, i);

		nulls[i] = true;
		if (from != NEW_ATTRIBUTE)
			values[i] = GetAttributeByNum(row, (AttrNumber) (from + 1), &nulls[i]);
		if (!nulls[i])
			values[i] = convert_part(list_nth(step->attributes, i), values[i]);
	}
	return OidOutputFunctionCall(F_RECORD_OUT,
								 HeapTupleGetDatum(heap_form_tuple(step->new_row, values, nulls)));
}

static char *
take_step(const ConversionStep *step, char *text)
{
	ListCell *before;
	ListCell *after;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (step->element)
		return convert_array(step, text);
	if (step->new_row)
		return convert_row(step, text);
	forboth (before, step->old_labels, after, step->new_labels)
	{
		if (strcmp(lfirst(before), text) == 0)
			return lfirst(after);
	}
	return text;
}

char *
convert_old_value(const List *plan, char *text)
{
	ListCell *cell;

	foreach (cell, plan)
		text = take_step(lfirst(cell), text);
	return text;
}
