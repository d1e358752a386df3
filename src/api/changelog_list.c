/*
 * changelog_list.c
 *		SQL functions that show changelogs.
 */
#include "postgres.h"

#include "api/args.h"
#include "api/result.h"
#include "api/selection.h"

PG_FUNCTION_INFO_V1(cdc_changelog_list);
PG_FUNCTION_INFO_V1(cdc_changelog_info);

static SqlArg
time_left(TimestampTz end)
{
	long seconds = (TimestampDifferenceMilliseconds(GetCurrentTimestamp(), end) + 999) / 1000;

	return only_if(end != 0, arg_interval(seconds * 1000));
}

#define STATE_COLUMNS(report) \
	arg_text((report)->changelog->source_name), arg_text((report)->address), \
		arg_text(changelog_state_names[(report)->state]), arg_bool((report)->changelog->paused), \
		arg_text((report)->changelog->format), \
		arg_int32(actual_partitions((report)->stream, (report)->topic, (report)->found)), \
		arg_bool((report)->is_up_to_date), arg_int64((report)->records_sent), \
		arg_int64((report)->bucket.records), arg_int64((report)->bucket.bytes), \
		only_if((report)->bucket.records > 0, arg_timestamptz((report)->bucket.oldest)), \
		only_if((report)->changelog->kind == CHANGELOG_TABLE, arg_float8((report)->copy_percent)), \
		arg_text((report)->last_error), time_left((report)->copy_expected_end)

Datum
cdc_changelog_list(PG_FUNCTION_ARGS)
{
	List *changelogs = PG_ARGISNULL(0) ? changelogs_all() : changelogs_of_table(PG_GETARG_OID(0));
	ListCell *cell;

	result_begin(fcinfo);
	foreach (cell, visible_reports(changelogs))
	{
		const Report *report = lfirst(cell);

		result_add(fcinfo, STATE_COLUMNS(report));
	}
	return (Datum) 0;
}

Datum
cdc_changelog_info(PG_FUNCTION_ARGS)
{
	const Report *report = changelog_arg(fcinfo, 0);
	const Changelog *changelog = report->changelog;
	const Gateway *gateway = gateway_by_id(report->stream->gateway_id);
	Position failed_at = report->found->failed_at;

	if (!changelog_is_visible(changelog, report->stream))
		stream_check_visible(report->stream);
	result_begin(fcinfo);
	result_add(fcinfo, STATE_COLUMNS(report), arg_text(gateway ? gateway->name : NULL),
			   arg_text(report->topic->external_name), arg_text_list(changelog->columns),
			   arg_text_list(changelog->exclude_columns), arg_text_list(changelog->key_columns),
			   arg_text(changelog->filter), arg_pointer(JSONBOID, changelog->mask),
			   arg_pointer(JSONBOID, changelog->options), arg_bool(changelog->use_existing_topic),
			   arg_bool(changelog->take_over), arg_int64(changelog->epoch),
			   only_if(changelog->table_version > 0, arg_int32(changelog->table_version)),
			   only_if(report->state == STATE_FAILED && failed_at.epoch != 0,
					   arg_text(position_to_text(failed_at))));
	return (Datum) 0;
}
