/*
 * rights.c
 *		Who may do what with streams and gateways.
 *
 * The server does not know of the roles in our table, so a row could outlive
 * its role and pass to a later one with the same OID. Therefore each grantee is
 * also given a real and otherwise useless privilege, USAGE on the type
 * cdc.rights, and its rows count only while it has that. So DROP ROLE refuses,
 * DROP OWNED revokes and pg_dump --no-acl leaves out, as with any privilege.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "catalog/rights.h"
#include "catalog/sql.h"

#define arg_role(role) ((SqlArg){OIDOID, ObjectIdGetDatum(role), false})

const char *
right_name(Right right)
{
	switch (right)
	{
		case RIGHT_PRODUCE:
			return "produce";
		case RIGHT_CONSUME:
			return "consume";
		case RIGHT_TOPIC:
			return "topic";
		case RIGHT_ADMIN:
			return "admin";
		case RIGHT_USE:
			return "use";
		case RIGHT_NONE:
			break;
	}
	return "none";
}

static bool
has_right(int32 object_id, Oid role, int rights)
{
	ListCell *cell;
	List *rows;

	if (superuser_arg(role))
		return true;
	rows = sql_query("SELECT grantee FROM cdc.valid_grant WHERE object_id = $1 AND rights & $2 > 0",
					 arg_int32(object_id), arg_int32(rights));
	foreach (cell, rows)
	{
		Oid grantee = row_oid(lfirst(cell), "grantee");

		if (!OidIsValid(grantee) || has_privs_of_role(role, grantee))
			return true;
	}
	return false;
}

bool
stream_has_right(const Stream *stream, Oid role, int rights)
{
	return has_right(stream->id, role, rights | RIGHT_ADMIN);
}

bool
gateway_may_use(const Gateway *gateway, Oid role)
{
	return has_right(gateway->id, role, RIGHT_USE);
}

static const char *
role_literal(Oid role)
{
	const char *name = GetUserNameFromId(role, true);

	return name ? quote_literal_cstr(name) : "...";
}

void
stream_check_right(const Stream *stream, Oid role, Right right)
{
	if (right != RIGHT_NONE && !stream_has_right(stream, role, right))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for stream \"%s\"", stream->name),
				errhint("An admin of the stream can run cdc.stream_grant('%s', %s, '{%s}').",
						stream->name, role_literal(role), right_name(right)));
}

void
gateway_check_use(const Gateway *gateway, Oid role)
{
	if (!gateway_may_use(gateway, role))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for gateway \"%s\"", gateway->name),
				errhint("A superuser can run cdc.gateway_grant('%s', %s).", gateway->name,
						role_literal(role)));
}

bool
is_monitor(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

bool
stream_is_visible(const Stream *stream)
{
	return is_monitor() || stream_has_right(stream, GetUserId(), RIGHTS_OF_STREAM);
}

void
stream_check_visible(const Stream *stream)
{
	if (!stream_is_visible(stream))
		stream_check_right(stream, GetUserId(), RIGHT_CONSUME);
}

/* PUBLIC and the extension's owner cannot be dropped, and need no anchor. */
static bool
needs_anchor(Oid role)
{
	return OidIsValid(role) &&
		   !sql_row("SELECT FROM pg_type WHERE oid = 'cdc.rights'::regtype AND typowner = $1",
					arg_role(role));
}

/* Until the transaction ends. Concurrent GRANTs on one object would fail, not wait. */
static void
lock_anchors(void)
{
	LockDatabaseObject(RelationRelationId, own_relation("role_grant"), 0, ExclusiveLock);
}

static void
set_anchor(Oid role, bool present)
{
	const char *name = quote_identifier(GetUserNameFromId(role, false));
	const char *command = present ? psprintf("GRANT USAGE ON TYPE cdc.rights TO %s", name) :
									psprintf("REVOKE USAGE ON TYPE cdc.rights FROM %s", name);
	SavedUser saved = become_extension_owner();

	SPI_connect();
	if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
		elog(ERROR, "could not run \"%s\"", command);
	SPI_finish();
	restore_user(saved);
}

static bool
has_any_grant(Oid role)
{
	return sql_row("SELECT FROM cdc.valid_grant WHERE grantee = $1 LIMIT 1", arg_role(role)) !=
		   NULL;
}

void
rights_grant(int32 object_id, Oid role, int rights)
{
	if (needs_anchor(role))
	{
		lock_anchors();
		if (!has_any_grant(role))
		{
			/* Rows that lost their anchor must not come back with the new one. */
			sql_execute("DELETE FROM cdc.role_grant WHERE grantee = $1", arg_role(role));
			set_anchor(role, true);
		}
	}
	sql_execute("INSERT INTO cdc.role_grant AS g VALUES ($1, $2, $3) "
				"ON CONFLICT (object_id, grantee) DO UPDATE SET rights = g.rights | $3",
				arg_int32(object_id), arg_role(role), arg_int32(rights));
}

void
rights_revoke(int32 object_id, Oid role, int rights)
{
	bool anchored = needs_anchor(role);

	if (anchored)
	{
		lock_anchors();
		anchored = has_any_grant(role);
	}
	sql_execute("UPDATE cdc.role_grant SET rights = rights & ~$3 "
				"WHERE object_id = $1 AND grantee = $2",
				arg_int32(object_id), arg_role(role), arg_int32(rights));
	sql_execute("DELETE FROM cdc.role_grant WHERE object_id = $1 AND rights = 0",
				arg_int32(object_id));
	if (anchored && !has_any_grant(role))
		set_anchor(role, false);
}

void
rights_forget(int32 object_id)
{
	List *rows =
		sql_query("SELECT grantee FROM cdc.role_grant WHERE object_id = $1", arg_int32(object_id));
	ListCell *cell;

	foreach (cell, rows)
		rights_revoke(object_id, row_oid(lfirst(cell), "grantee"), RIGHTS_OF_STREAM | RIGHT_USE);
}

List *
rights_describe(int32 object_id)
{
	List *grants = sql_query("SELECT CASE WHEN grantee = 0 THEN 'public' ELSE grantee::text END "
							 "AS role, rights FROM cdc.valid_grant WHERE object_id = $1 ORDER BY 1",
							 arg_int32(object_id));
	ListCell *cell;

	foreach (cell, grants)
	{
		char *text = row_text(lfirst(cell), "role");
		char separator = '=';

		for (int right = RIGHT_PRODUCE; right <= RIGHT_USE; right <<= 1)
			if (row_int32(lfirst(cell), "rights") & right)
			{
				text = psprintf("%s%c%s", text, separator, right_name(right));
				separator = ',';
			}
		lfirst(cell) = text;
	}
	return grants;
}
