/*
 * gateway.c
 *		The table of gateways.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "catalog/gateway.h"
#include "catalog/instance.h"
#include "catalog/rights.h"
#include "catalog/secret.h"
#include "catalog/sql.h"

/* One statement, since the caches can show a mapping of another moment than the row. */
#define SELECT_GATEWAYS \
	"SELECT *, " SECRET_VALUE_SQL("'cdc_gateway_' || id") " AS secret FROM cdc.gateway "

GatewayKind
gateway_kind_of_address(const char *brokers, const char *conninfo)
{
	if ((brokers == NULL) == (conninfo == NULL))
		return GATEWAY_NONE;
	return brokers ? GATEWAY_KAFKA : GATEWAY_POSTGRESQL;
}

static char *
secret_name(int32 id)
{
	return psprintf("cdc_gateway_%d", id);
}

/* Replaces the masked forms that the row has. */
static void
load_secrets(Gateway *gateway, const char *secret)
{
	const Row *row = sql_row("SELECT * FROM jsonb_to_record($1::jsonb) "
							 "AS (conninfo text, schema_registry text, options jsonb)",
							 arg_text(secret));

	gateway->conninfo = row_text(row, "conninfo");
	gateway->schema_registry = row_text(row, "schema_registry");
	gateway->options = row_jsonb(row, "options");
}

static void
store_secrets(const Gateway *gateway)
{
	const Row *row = sql_row(
		"SELECT jsonb_build_object('conninfo', $2, 'schema_registry', $3, 'options', $4)::text "
		"AS secret FROM cdc.gateway WHERE id = $1 "
		"AND (conninfo, schema_registry, options) IS DISTINCT FROM ($2, $3, $4)",
		arg_int32(gateway->id), arg_text(gateway->conninfo), arg_text(gateway->schema_registry),
		arg_pointer(JSONBOID, gateway->options));

	secret_store(secret_name(gateway->id), row ? row_text(row, "secret") : NULL);
}

static Gateway *
gateway_from_row(const Row *row)
{
	Gateway *gateway;

	if (row == NULL)
		return NULL;
	gateway = palloc(sizeof(Gateway));
	*gateway = (Gateway){.id = row_int32(row, "id"),
						 .name = row_text(row, "name"),
						 .brokers = row_text(row, "brokers"),
						 .conninfo = row_text(row, "conninfo"),
						 .schema_registry = row_text(row, "schema_registry"),
						 .exactly_once = row_bool(row, "exactly_once"),
						 .options = row_jsonb(row, "options"),
						 .revision = row_int32(row, "revision"),
						 .home = row_has(row, "home") ? row_text(row, "home") : NULL};
	if (!row_is_null(row, "secret"))
		load_secrets(gateway, row_text(row, "secret"));
	gateway->kind = gateway_kind_of_address(gateway->brokers, gateway->conninfo);
	return gateway;
}

Gateway *
gateway_by_id(int32 id)
{
	return gateway_from_row(sql_row(SELECT_GATEWAYS "WHERE id = $1", arg_int32(id)));
}

Gateway *
gateway_by_name(const char *name)
{
	return gateway_from_row(sql_row(SELECT_GATEWAYS "WHERE name = $1", arg_text(name)));
}

List *
gateways_all(void)
{
	List *gateways = sql_query(SELECT_GATEWAYS "ORDER BY name");
	ListCell *cell;

	foreach (cell, gateways)
		lfirst(cell) = gateway_from_row(lfirst(cell));
	return gateways;
}

static char *
copy_text(const char *text)
{
	return text ? pstrdup(text) : NULL;
}

Gateway *
gateway_copy(const Gateway *gateway)
{
	Gateway *copy = palloc(sizeof(Gateway));

	*copy = *gateway;
	copy->name = copy_text(gateway->name);
	copy->brokers = copy_text(gateway->brokers);
	copy->conninfo = copy_text(gateway->conninfo);
	copy->schema_registry = copy_text(gateway->schema_registry);
	copy->home = copy_text(gateway->home);
	copy->options = DatumGetJsonbPCopy(PointerGetDatum(gateway->options));
	return copy;
}

Gateway *
gateway_lock(int32 id)
{
	sql_execute("SELECT FROM cdc.gateway WHERE id = $1 FOR UPDATE", arg_int32(id));
	return gateway_by_id(id);
}

bool
gateway_insert(Gateway *gateway, const Gateway *shown)
{
	Row *row = sql_row("INSERT INTO cdc.gateway (name, brokers, conninfo, schema_registry, "
					   "exactly_once, options, home) VALUES ($1, $2, $3, $4, $5, $6, $7) "
					   "ON CONFLICT (name) DO NOTHING RETURNING id",
					   arg_text(shown->name), arg_text(shown->brokers), arg_text(shown->conninfo),
					   arg_text(shown->schema_registry), arg_bool(shown->exactly_once),
					   arg_pointer(JSONBOID, shown->options), arg_text(shown->home));

	if (row == NULL)
		return false;
	gateway->id = row_int32(row, "id");
	store_secrets(gateway);
	return true;
}

void
gateway_update(const Gateway *gateway, const Gateway *shown)
{
	sql_execute("UPDATE cdc.gateway SET brokers = $2, conninfo = $3, schema_registry = $4, "
				"exactly_once = $5, options = $6, home = $7, revision = revision + 1 WHERE id = $1",
				arg_int32(shown->id), arg_text(shown->brokers), arg_text(shown->conninfo),
				arg_text(shown->schema_registry), arg_bool(shown->exactly_once),
				arg_pointer(JSONBOID, shown->options), arg_text(shown->home));
	store_secrets(gateway);
}

void
gateway_delete(int32 id)
{
	rights_forget(id);
	secret_store(secret_name(id), NULL);
	sql_execute("DELETE FROM cdc.gateway WHERE id = $1", arg_int32(id));
}

const char *
gateway_obstacle(const Gateway *gateway)
{
	if (gateway == NULL || RecoveryInProgress() || strcmp(gateway->home, database_identity()) == 0)
		return NULL;
	return psprintf("gateway \"%s\" was inherited from the database that this one is a copy of; if "
					"this is now the original, call cdc.gateway_claim('%s'), and if not, give it "
					"another address with cdc.gateway_edit()",
					gateway->name, gateway->name);
}

void
gateways_move_home(const char *from, const char *to)
{
	sql_execute("UPDATE cdc.gateway SET home = $2, revision = revision + 1 WHERE home = $1",
				arg_text(from), arg_text(to));
}
