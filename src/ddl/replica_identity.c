/*
 * replica_identity.c
 *		Giving a table the replica identity that a changelog needs.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "ddl/replica_identity.h"
#include "definition/partition_tree.h"
#include "encode/identity.h"

List *
leaves_needing_identity(const Changelog *changelog, const List *members)
{
	Relation table = table_open(changelog->source, AccessShareLock);
	List *leaves = leaves_lacking_identity(table, changelog, members);

	table_close(table, AccessShareLock);
	return leaves;
}

/* Raises the error that the application's next update or delete would get from a publication. */
static void
check_publications(void *leaf)
{
	Relation table = table_open(*(Oid *) leaf, NoLock);

	CheckCmdReplicaIdentity(table, CMD_UPDATE);
	CheckCmdReplicaIdentity(table, CMD_DELETE);
	table_close(table, NoLock);
}

static void
alter_identity(Oid leaf, Oid index)
{
	ReplicaIdentityStmt *identity = makeNode(ReplicaIdentityStmt);
	AlterTableCmd *command = makeNode(AlterTableCmd);
	AlterTableStmt *statement = makeNode(AlterTableStmt);

	identity->identity_type = OidIsValid(index) ? REPLICA_IDENTITY_INDEX : REPLICA_IDENTITY_FULL;
	identity->name = get_rel_name(index);
	command->subtype = AT_ReplicaIdentity;
	command->def = (Node *) identity;
	statement->objtype = OBJECT_TABLE;
	statement->cmds = list_make1(command);

	EventTriggerAlterTableStart((Node *) statement);
	AlterTableInternal(leaf, statement->cmds, false);
	EventTriggerAlterTableEnd();
	CommandCounterIncrement();
}

static void
set_identity(const Changelog *changelog, Oid leaf)
{
	Relation table = table_open(changelog->source, AccessShareLock);
	const ErrorData *error;
	const char *identity;
	bool was_writable;
	Oid index;

	LockRelationOid(leaf, AccessExclusiveLock);
	index = identity_index_for(table, changelog, leaf);
	table_close(table, NoLock);
	identity = OidIsValid(index) ?
				   psprintf("USING INDEX %s", quote_identifier(get_rel_name(index))) :
				   "FULL";

	was_writable = transaction_try(check_publications, &leaf) == NULL;
	alter_identity(leaf, index);
	if (was_writable && (error = transaction_try(check_publications, &leaf)) != NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table %s needs REPLICA IDENTITY %s, which would break a publication",
				   qualified_relation_name(leaf), identity),
			errdetail_internal("%s", error->detail ? error->detail : error->message),
			errhint(
				"Change the publication, or choose a key and a filter that the present identity logs."));
	ereport(NOTICE,
			errmsg("table %s now has REPLICA IDENTITY %s", qualified_relation_name(leaf), identity),
			errdetail("Its changelog must know which row each update and delete was for."));
}

void
set_replica_identities(const Changelog *changelog, const List *members)
{
	List *leaves = leaves_needing_identity(changelog, members);
	ListCell *cell;

	foreach (cell, leaves)
	{
		CHECK_FOR_INTERRUPTS();
		set_identity(changelog, lfirst_oid(cell));
	}
}
