/*
 * secret.c
 *		Secrets as user mappings.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_foreign_server.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodes.h"
#include "nodes/parsenodes.h"
#include "nodes/pg_list.h"
#include "utils/builtins.h"

#include "catalog/secret.h"
#include "catalog/sql.h"

#define WRAPPER "cdc"
#define SALT_PREFIX "cdc_salt_"
#define SALT_BYTES 16

/* InvalidOid also for a server that only has the name: its owner could read what we store. */
static Oid
find_server(const char *name)
{
	const ForeignServer *server = GetForeignServerByName(name, true);

	return server && server->fdwid == get_foreign_data_wrapper_oid(WRAPPER, true) ?
			   server->serverid :
			   InvalidOid;
}

/* The commands are called directly, so no statement that holds the secret is logged or counted. */
static void
create_secret(const char *name, const char *value)
{
	CreateForeignServerStmt *server = makeNode(CreateForeignServerStmt);
	CreateUserMappingStmt *mapping = makeNode(CreateUserMappingStmt);
	SavedUser saved = become_extension_owner();

	server->servername = mapping->servername = pstrdup(name);
	server->fdwname = WRAPPER;
	(void) CreateForeignServer(server);
	CommandCounterIncrement();

	/* Only the server's owner sees the options of a mapping for PUBLIC. */
	mapping->user = makeNode(RoleSpec);
	mapping->user->roletype = ROLESPEC_PUBLIC;
	mapping->options = list_make1(makeDefElem("secret", (Node *) makeString(pstrdup(value)), -1));
	(void) CreateUserMapping(mapping);
	CommandCounterIncrement();
	restore_user(saved);
}

void
secret_store(const char *name, const char *value)
{
	ObjectAddress server = {ForeignServerRelationId, find_server(name), 0};

	if (OidIsValid(server.objectId))
	{
		performDeletion(&server, DROP_CASCADE,
						PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
		CommandCounterIncrement();
	}
	if (value)
		create_secret(name, value);
}

char *
secret_value(const char *name)
{
	Oid server = find_server(name);
	const List *options = OidIsValid(server) ? GetUserMapping(InvalidOid, server)->options : NIL;

	return options ? defGetString(linitial(options)) : NULL;
}

static void
delete_secrets(const List *rows)
{
	const ListCell *cell;

	foreach (cell, rows)
	{
		CHECK_FOR_INTERRUPTS();
		secret_store(row_text(lfirst(cell), "name"), NULL);
	}
}

void
secrets_delete_all(void)
{
	delete_secrets(sql_query("SELECT srvname::text AS name FROM pg_foreign_server"));
}

static char *
random_hex(void)
{
	char bytes[SALT_BYTES];
	char *hex = palloc0(2 * SALT_BYTES + 1);

	if (!pg_strong_random(bytes, sizeof(bytes)))
		elog(ERROR, "could not generate a random salt");
	hex_encode(bytes, sizeof(bytes), hex);
	return hex;
}

char *
salt_store(const char *salt)
{
	char *name = psprintf(SALT_PREFIX "%s", random_hex());

	create_secret(name, salt ? salt : random_hex());
	return name;
}

/* 1.0 stored the salt itself, and capture reads such rows until it has passed the update. */
const char *
salt_value(const char *name)
{
	const char *salt = strncmp(name, SALT_PREFIX, strlen(SALT_PREFIX)) ? name : secret_value(name);

	if (salt == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the salt of the mask is missing: foreign server \"%s\" held it", name),
				errhint("Restore that server and its user mapping from a superuser's dump, or give "
						"the option \"mask.salt\"."));
	return salt;
}

void
salts_sweep(void)
{
	delete_secrets(sql_query("SELECT srvname::text AS name FROM pg_foreign_server "
							 "WHERE starts_with(srvname, '" SALT_PREFIX "') "
							 "EXCEPT SELECT mask_salt FROM cdc.stream "
							 "EXCEPT SELECT mask_salt FROM cdc.rule "
							 "EXCEPT SELECT mask_salt FROM cdc.changelog"));
}
