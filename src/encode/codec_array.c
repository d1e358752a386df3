/*
 * codec_array.c
 *		Arrays.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "encode/codec.h"

/* Puts as many of the next elements as the dimensions hold. */
static void
put_elements(Codec *element, ArrayIterator iterator, const int *sizes, int dimensions,
			 Output output)
{
	int count = dimensions > 0 ? sizes[0] : 0;

	put_array_begin(output, count);
	for (int i = 0; i < count; i++)
	{
		Datum value;
		bool isnull;

		CHECK_FOR_INTERRUPTS();
		if (i > 0)
			put_punctuation(output, ",");
		if (dimensions > 1)
		{
			put_elements(element, iterator, sizes + 1, dimensions - 1, output);
			continue;
		}

		array_iterate(iterator, &value, &isnull);
		if (isnull)
			put_null(output, false);
		else
		{
			put_present(output, false);
			element->write(element, value, output);
		}
	}
	put_array_end(output);
}

static void
put_array(Codec *codec, ArrayType *array, Output output)
{
	put_elements(codec->inner, array_create_iterator(array, 0, codec->state), ARR_DIMS(array),
				 ARR_NDIM(array), output);
}

static void
write_flat_array(Codec *codec, Datum value, Output output)
{
	ArrayType *array = DatumGetArrayTypeP(value);

	if (ARR_NDIM(array) > 1)
		codec_refuse(codec, "an array of several dimensions", "array.handling.mode", "string");
	put_array(codec, array, output);
}

/* Only the text form can say that an array does not start at 1. */
static void
write_nested_array(Codec *codec, Datum value, Output output)
{
	ArrayType *array = DatumGetArrayTypeP(value);

	for (int i = 0; i < ARR_NDIM(array); i++)
	{
		if (ARR_LBOUND(array)[i] != 1)
		{
			int len;
			const char *text = codec_text(codec, PointerGetDatum(array), &len);

			put_string(output, text, len);
			return;
		}
	}
	put_array(codec, array, output);
}

bool
codec_for_array(Codec *codec, const ChangelogOptions *options)
{
	ArrayMetaState *layout;
	Codec *element;

	if (codec->output.fn_oid != F_ARRAY_OUT || options->arrays_as_text)
		return false;

	layout = palloc0(sizeof(ArrayMetaState));
	layout->element_type = get_element_type(codec->type);
	get_typlenbyvalalign(layout->element_type, &layout->typlen, &layout->typbyval,
						 &layout->typalign);
	element =
		codec_create(codec->column, layout->element_type, codec->typmod, options, codec->scratch);

	/* Nested JSON, or a domain over an array, would look like one more dimension. */
	if (!options->has_schemas &&
		(element->type == JSONOID || element->type == JSONBOID || element->inner != NULL))
		codec_use_text(element, NULL);

	codec->state = layout;
	codec->inner = element;
	codec_set(codec, options->has_schemas ? write_flat_array : write_nested_array, "array",
			  schema_array(schema_optional(element->schema)));
	return true;
}
