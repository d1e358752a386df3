/*
 * gateway.c
 *		The table of gateways.
 */
#include "postgres.h"

#include "catalog/gateway.h"
#include "catalog/rights.h"
#include "catalog/sql.h"

GatewayKind
gateway_kind_of_address(const char *brokers, const char *conninfo)
{
	if ((brokers == NULL) == (conninfo == NULL))
		return GATEWAY_NONE;
	return brokers ? GATEWAY_KAFKA : GATEWAY_POSTGRESQL;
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
						 .revision = row_int32(row, "revision")};
	gateway->kind = gateway_kind_of_address(gateway->brokers, gateway->conninfo);
	return gateway;
}

Gateway *
gateway_by_id(int32 id)
{
	return gateway_from_row(sql_row("SELECT * FROM cdc.gateway WHERE id = $1", arg_int32(id)));
}

Gateway *
gateway_by_name(const char *name)
{
	return gateway_from_row(sql_row("SELECT * FROM cdc.gateway WHERE name = $1", arg_text(name)));
}

List *
gateways_all(void)
{
	List *gateways = sql_query("SELECT * FROM cdc.gateway ORDER BY name");
	ListCell *cell;

	foreach (cell, gateways)
		lfirst(cell) = gateway_from_row(lfirst(cell));
	return gateways;
}

Gateway *
gateway_lock(int32 id)
{
	return gateway_from_row(
		sql_row("SELECT * FROM cdc.gateway WHERE id = $1 FOR UPDATE", arg_int32(id)));
}

bool
gateway_insert(Gateway *gateway)
{
	Row *row = sql_row(
		"INSERT INTO cdc.gateway (name, brokers, conninfo, schema_registry, exactly_once, options) "
		"VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (name) DO NOTHING RETURNING id, revision",
		arg_text(gateway->name), arg_text(gateway->brokers), arg_text(gateway->conninfo),
		arg_text(gateway->schema_registry), arg_bool(gateway->exactly_once),
		arg_pointer(JSONBOID, gateway->options));

	if (row == NULL)
		return false;
	gateway->id = row_int32(row, "id");
	gateway->revision = row_int32(row, "revision");
	return true;
}

void
gateway_update(const Gateway *gateway)
{
	sql_execute("UPDATE cdc.gateway SET brokers = $2, conninfo = $3, schema_registry = $4, "
				"exactly_once = $5, options = $6, revision = revision + 1 WHERE id = $1",
				arg_int32(gateway->id), arg_text(gateway->brokers), arg_text(gateway->conninfo),
				arg_text(gateway->schema_registry), arg_bool(gateway->exactly_once),
				arg_pointer(JSONBOID, gateway->options));
}

void
gateway_delete(int32 id)
{
	rights_forget(id);
	sql_execute("DELETE FROM cdc.gateway WHERE id = $1", arg_int32(id));
}
