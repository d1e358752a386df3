/*
 * gateway_check.c
 *		cdc.gateway_check()
 */
#include "postgres.h"

#include "api/args.h"
#include "api/result.h"
#include "log/kind.h"

PG_FUNCTION_INFO_V1(cdc_gateway_check);

static List *
visible_streams(const Gateway *gateway)
{
	List *streams = NIL;
	ListCell *cell;

	foreach (cell, streams_all())
	{
		Stream *stream = lfirst(cell);

		if (stream->gateway_id == gateway->id && stream_is_visible(stream))
			streams = lappend(streams, stream);
	}
	return streams;
}

Datum
cdc_gateway_check(PG_FUNCTION_ARGS)
{
	const Gateway *gateway = gateway_arg(fcinfo, 0);
	const char *obstacle = gateway_obstacle(gateway);
	ListCell *cell;

	result_begin(fcinfo);
	if (obstacle)
	{
		result_add(fcinfo, arg_text("claim"), arg_bool(false), arg_text(obstacle));
		return (Datum) 0;
	}
	foreach (cell, log_kind(gateway)->check(gateway, visible_streams(gateway)))
	{
		const GatewayFinding *finding = lfirst(cell);

		result_add(fcinfo, arg_text(finding->item), arg_bool(finding->ok),
				   arg_text(finding->detail));
	}
	return (Datum) 0;
}
