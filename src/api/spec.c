/*
 * spec.c
 *		cdc.short_spec() and cdc.long_spec(), and the argument that takes them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/args.h"
#include "api/spec.h"
#include "catalog/names.h"
#include "log/kind.h"

/* The attributes of cdc.spec, which are also the arguments of long_spec(). */
enum
{
	SPEC_TOPIC,
	SPEC_KEY_NAME,
	SPEC_KEY_VERSION,
	SPEC_VALUE_NAME,
	SPEC_VALUE_VERSION,
	SPEC_PARTS
};

PG_FUNCTION_INFO_V1(cdc_short_spec);
PG_FUNCTION_INFO_V1(cdc_long_spec);

static Subject
parse_subject(char *name, const char *version)
{
	Subject subject = {name && name[0] ? name : NULL, 0};

	if (version == NULL || version[0] == '\0' || pg_strcasecmp(version, "latest") == 0)
		return subject;
	if (strlen(version) < 10 && strspn(version, "0123456789") == strlen(version))
		subject.version = pg_strtoint32(version);
	if (subject.version == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid schema version \"%s\"", abbreviated(version)),
				errhint("Give a number from 1, or 'latest'."));
	return subject;
}

static Spec
parse_spec(char **parts)
{
	check_name("topic", parts[SPEC_TOPIC] ? parts[SPEC_TOPIC] : "", MAX_TOPIC_NAME_LEN);
	return (Spec){.key = parse_subject(parts[SPEC_KEY_NAME], parts[SPEC_KEY_VERSION]),
				  .value = parse_subject(parts[SPEC_VALUE_NAME], parts[SPEC_VALUE_VERSION])};
}

static Datum
make_spec(FunctionCallInfo fcinfo, char **parts)
{
	TupleDesc desc;

	(void) parse_spec(parts);
	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE ||
		desc->natts != SPEC_PARTS)
		elog(ERROR, "return type must be cdc.spec");
	return HeapTupleGetDatum(BuildTupleFromCStrings(TupleDescGetAttInMetadata(desc), parts));
}

Datum
cdc_short_spec(PG_FUNCTION_ARGS)
{
	char *topic =
		psprintf("%s.%s.%s", text_arg(fcinfo, 0), text_arg(fcinfo, 1), text_arg(fcinfo, 2));
	char *parts[SPEC_PARTS] = {[SPEC_TOPIC] = topic,
							   [SPEC_KEY_NAME] = psprintf("%s-key", topic),
							   [SPEC_VALUE_NAME] = psprintf("%s-value", topic)};

	return make_spec(fcinfo, parts);
}

Datum
cdc_long_spec(PG_FUNCTION_ARGS)
{
	char *parts[SPEC_PARTS] = {[SPEC_TOPIC] = text_arg(fcinfo, SPEC_TOPIC)};

	for (int i = SPEC_TOPIC + 1; i < SPEC_PARTS; i++)
		parts[i] = optional_text_arg(fcinfo, i);
	return make_spec(fcinfo, parts);
}

static Spec
foreign_spec(FunctionCallInfo fcinfo, int gateway_n)
{
	HeapTupleHeader tuple = DatumGetHeapTupleHeader(required_arg(fcinfo, 0));
	char *parts[SPEC_PARTS];
	Gateway *gateway;
	Spec spec;

	for (int i = 0; i < SPEC_PARTS; i++)
	{
		bool isnull;
		Datum part = GetAttributeByNum(tuple, (AttrNumber) (i + 1), &isnull);

		parts[i] = isnull ? NULL : TextDatumGetCString(part);
	}
	spec = parse_spec(parts);

	gateway = PG_ARGISNULL(gateway_n) ? NULL : gateway_arg(fcinfo, gateway_n);
	if (!log_kind(gateway)->has_foreign_topics)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("topic \"%s\" is given as a spec, which needs a Kafka gateway",
					   parts[SPEC_TOPIC]),
				errhint("Pass \"gateway\". See cdc.gateway_list()."));
	spec.ref = topic_ref_on_gateway(gateway, parts[SPEC_TOPIC]);
	topic_ref_check_right(&spec.ref, GetUserId());
	return spec;
}

Spec
spec_arg(FunctionCallInfo fcinfo, int gateway)
{
	Stream *stream;
	Topic *topic;

	if (get_fn_expr_argtype(fcinfo->flinfo, 0) != TEXTOID)
		return foreign_spec(fcinfo, gateway);
	if (!PG_ARGISNULL(gateway))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"gateway\" goes only with a spec, not with topic \"%s\"",
					   abbreviated(text_arg(fcinfo, 0))),
				errhint("A stream knows its gateway. Name a topic that someone else writes with "
						"cdc.short_spec() or cdc.long_spec()."));
	topic = topic_arg(fcinfo, 0, RIGHT_CONSUME, &stream);
	return (Spec){.ref = topic_ref_of_topic(stream, topic)};
}
