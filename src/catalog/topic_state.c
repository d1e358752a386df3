/*
 * topic_state.c
 *		What the publisher has found out about a topic and its changelog.
 */
#include "postgres.h"

#include "catalog/rows.h"
#include "catalog/topic_state.h"

TopicState *
topic_state_get(int32 topic_id)
{
	Row *row = row_find("topic_state", "topic_state_pkey", arg_int32(topic_id));
	TopicState *state = palloc0(sizeof(TopicState));
	bool isnull;

	state->topic_id = topic_id;
	state->error_state = ERROR_STATE_NONE;
	if (row == NULL)
		return state;

	state->epoch = row_int64(row, "epoch");
	state->attempt = row_int32(row, "attempt");
	state->opened = row_bool(row, "opened");
	state->error_state = (ErrorState) DatumGetChar(row_datum(row, "trouble", &isnull));
	state->last_error = row_text(row, "last_error");
	state->failed_at = position_from_text(row_text(row, "failed_at"));
	state->partitions = row_int32(row, "partitions");
	state->key_schema_id = row_int32(row, "key_schema_id");
	state->delivered_epoch = row_int64(row, "delivered_epoch");
	state->copied_id = row_int64(row, "copied_id");
	state->records_sent = row_int64(row, "records_sent");
	state->keyless_begun_id = row_int64(row, "keyless_begun_id");
	if (row_has(row, "unused_partitions"))
	{
		state->unused_partitions = row_int32(row, "unused_partitions");
		state->schemas_published = row_int32(row, "schemas_published");
	}
	return state;
}

void
topic_state_store(const TopicState *state)
{
	SqlArg error_state = {CHAROID, CharGetDatum((char) state->error_state), false};

	sql_execute("INSERT INTO cdc.topic_state "
				"VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) "
				"ON CONFLICT (topic_id) DO UPDATE SET epoch = $2, attempt = $3, opened = $4, "
				"trouble = $5, last_error = $6, failed_at = $7, partitions = $8, "
				"key_schema_id = $9, delivered_epoch = $10, copied_id = $11, records_sent = $12, "
				"keyless_begun_id = $13, unused_partitions = $14, schemas_published = $15",
				arg_int32(state->topic_id), arg_int64(state->epoch), arg_int32(state->attempt),
				arg_bool(state->opened), error_state, arg_text(state->last_error),
				arg_text(position_to_text(state->failed_at)), arg_int32(state->partitions),
				arg_int32(state->key_schema_id), arg_int64(state->delivered_epoch),
				arg_int64(state->copied_id), arg_int64(state->records_sent),
				arg_int64(state->keyless_begun_id), arg_int32(state->unused_partitions),
				arg_int32(state->schemas_published));
}

void
topic_states_sweep(void)
{
	sql_execute("DELETE FROM cdc.topic_state s "
				"WHERE NOT EXISTS (SELECT FROM cdc.topic t WHERE t.id = s.topic_id)");
	sql_execute("DELETE FROM cdc.topic_schema s "
				"WHERE NOT EXISTS (SELECT FROM cdc.topic t WHERE t.id = s.topic_id)");
}

List *
lost_topic_states(void)
{
	List *states = NIL;
	ListCell *cell;

	foreach (cell, sql_query("SELECT topic_id FROM cdc.topic_state WHERE trouble = 'l'"))
		states = lappend(states, topic_state_get(row_int32(lfirst(cell), "topic_id")));
	return states;
}

ErrorState
error_state_of(const Changelog *changelog, const TopicState *state, const Instance *instance,
			   const char **reason)
{
	*reason = NULL;
	if (changelog && (instance->status == INSTANCE_LOST || changelog->epoch < instance->valid_from))
	{
		*reason = instance->lost_reason;
		return ERROR_STATE_LOST;
	}
	if (changelog && changelog->lost_reason)
	{
		*reason = changelog->lost_reason;
		return ERROR_STATE_LOST;
	}
	if (state->epoch != (changelog ? changelog->epoch : 0) ||
		(changelog && state->error_state == ERROR_STATE_FAILED &&
		 state->attempt != changelog->attempt))
		return ERROR_STATE_NONE;
	*reason = state->last_error;
	return state->error_state;
}

void
request_copy(Changelog *changelog, CopyRequest request)
{
	if (changelog->copy_id > topic_state_get(changelog->topic_id)->copied_id)
	{
		/* A reset that the user asks for takes expiry as it is. */
		request.strict |= changelog->copy_strict && !request.reset;
		request.reset |= changelog->copy_reset;
		request.differences &= changelog->copy_differences;
		request.condition =
			request.condition && changelog->copy_condition ?
				psprintf("(%s\n) OR (%s\n)", changelog->copy_condition, request.condition) :
				NULL;
	}
	changelog->copy_reset = request.reset;
	changelog->copy_strict = request.strict;
	changelog->copy_differences = request.differences;
	changelog->copy_condition = unconstify(char *, request.condition);
	changelog->copy_id = epoch_after(changelog->copy_id);
}
