/*
 * statement.c
 *		Taking notes while a statement runs, and tracing them to followed tables.
 *
 * All DDL passes through here, outside any subtransaction. So this only reads
 * catalogs, locks no table, and bears with objects that vanish meanwhile.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_attrdef.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/class_row.h"
#include "catalog/names.h"
#include "catalog/rule.h"
#include "ddl/ancestors.h"
#include "ddl/dependents.h"
#include "ddl/statement.h"
#include "definition/history.h"
#include "definition/partition_tree.h"
#include "definition/type_use.h"

typedef enum NoteKind
{
	NOTE_OBJECT,   /* changed in some way */
	NOTE_RELATION, /* made or altered; perhaps an index */
	NOTE_ADDED_COLUMN,
	NOTE_ALTERED_COLUMN,
	NOTE_DROPPED_COLUMN,
	NOTE_DROPPED_INDEX, /* the object is its table */
	NOTE_INHERITANCE	/* the object became a child, or ceased to be one */
} NoteKind;

typedef struct Note
{
	NoteKind kind;
	ObjectAddress object;
	Oid parent;

	/* Of a column and its table, as they were before. */
	char *column;
	Oid type;
	Oid filenode;
} Note;

MemoryContext
statement_context(Statement *statement)
{
	if (statement->context == NULL)
		statement->context =
			AllocSetContextCreate(TopMemoryContext, "cdc DDL", ALLOCSET_DEFAULT_SIZES);
	return statement->context;
}

Affected *
statement_affected(Statement *statement, Oid table)
{
	Affected *affected;
	ListCell *cell;

	foreach (cell, statement->affected)
		if (((Affected *) lfirst(cell))->table == table)
			return lfirst(cell);

	affected = palloc0(sizeof(Affected));
	affected->table = table;
	statement->affected = lappend(statement->affected, affected);
	return affected;
}

/* The entries of the followed tables that a table is, or is a partition of. */
static List *
affected_by(Statement *statement, Oid table)
{
	List *followed = followed_among_ancestors(table);
	List *entries = NIL;
	ListCell *cell;

	foreach (cell, followed)
		entries = lappend(entries, statement_affected(statement, lfirst_oid(cell)));
	return entries;
}

static Note *
add_note(Statement *statement, NoteKind kind, Oid class_id, Oid object_id)
{
	Note *note = palloc0(sizeof(Note));

	note->kind = kind;
	ObjectAddressSet(note->object, class_id, object_id);
	statement->notes = lappend(statement->notes, note);
	return note;
}

/* The hook runs before the command counter moves, so the caches still show the old column. */
static void
note_column(Statement *statement, ObjectAccessType access, Oid table, AttrNumber number)
{
	Note *note = add_note(statement, NOTE_ADDED_COLUMN, RelationRelationId, table);

	note->object.objectSubId = number;
	note->filenode = class_of(table).relfilenode;
	if (access == OAT_POST_CREATE)
		return;
	note->kind = access == OAT_DROP ? NOTE_DROPPED_COLUMN : NOTE_ALTERED_COLUMN;
	note->column = get_attname(table, number, true);
	note->type = get_atttype(table, number);
}

/* Traced at once, since a dropped table has no ancestors. */
static void
note_end_of_rows(Statement *statement, Oid table, bool dropped)
{
	FormData_pg_class form = class_of(table);
	List *entries = affected_by(statement, table);
	ListCell *cell;

	foreach (cell, entries)
	{
		Affected *affected = lfirst(cell);

		if (form.relkind == RELKIND_RELATION)
			affected->emptied = list_append_unique_oid(affected->emptied, table);
		if (affected->table != table)
		{
			if (dropped)
				affected->removed_names =
					lappend(affected->removed_names, qualified_relation_name(table));
		}
		else if (dropped)
		{
			affected->dropped = true;
			affected->owner = form.relowner;
		}
		else
			affected->truncated = true;
	}
}

static bool
is_index(Oid relation)
{
	char kind = get_rel_relkind(relation);

	return kind == RELKIND_INDEX || kind == RELKIND_PARTITIONED_INDEX;
}

static void
note_relation(Statement *statement, ObjectAccessType access, Oid relation)
{
	if (access == OAT_POST_CREATE || access == OAT_POST_ALTER)
		add_note(statement, NOTE_RELATION, RelationRelationId, relation);
	else if (is_index(relation))
		add_note(statement, NOTE_DROPPED_INDEX, RelationRelationId,
				 IndexGetRelation(relation, true));
	else
		note_end_of_rows(statement, relation, access == OAT_DROP);
}

void
statement_note(Statement *statement, ObjectAccessType access, Oid class_id, Oid object_id,
			   int sub_id, const void *argument)
{
	MemoryContext caller = MemoryContextSwitchTo(statement_context(statement));
	ObjectAddress object = {class_id, object_id, 0};

	switch (class_id)
	{
		case RelationRelationId:
			if (sub_id > 0)
				note_column(statement, access, object_id, (AttrNumber) sub_id);
			else
				note_relation(statement, access, object_id);
			break;
		case InheritsRelationId:
			if (access == OAT_POST_ALTER)
				add_note(statement, NOTE_INHERITANCE, RelationRelationId, object_id)->parent =
					((const ObjectAccessPostAlter *) argument)->auxiliary_id;
			break;
		case AttrDefaultRelationId:
		case ConstraintRelationId:
			/* A new default comes with its table's OID. A new constraint is looked up later. */
			if (access == OAT_DROP)
				object = holder_of(class_id, object_id);
			else if (class_id == AttrDefaultRelationId)
				object.classId = RelationRelationId;
			add_note(statement, NOTE_OBJECT, object.classId, object.objectId);
			break;
		case CollationRelationId:
		case NamespaceRelationId:
		case OperatorRelationId:
		case ProcedureRelationId:
		case TypeRelationId:
			if (access == OAT_POST_ALTER)
				add_note(statement, NOTE_OBJECT, class_id, object_id);
			break;
		default:
			break;
	}
	MemoryContextSwitchTo(caller);
}

/* The statement's command of this kind, for this column unless that is NULL. */
static const AlterTableCmd *
find_command(const Statement *statement, AlterTableType type, const char *column)
{
	ListCell *cell;

	if (!IsA(statement->tree, AlterTableStmt))
		return NULL;
	foreach (cell, ((const AlterTableStmt *) statement->tree)->cmds)
	{
		const AlterTableCmd *command = lfirst(cell);

		if (command->subtype == type && (column == NULL || strcmp(command->name, column) == 0))
			return command;
	}
	return NULL;
}

bool
statement_has_command(const Statement *statement, AlterTableType type)
{
	return find_command(statement, type, NULL) != NULL;
}

/* Without a rewrite the bytes stay, but another type may read them otherwise. */
static bool
types_read_alike(Oid old, Oid new)
{
	if (!SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(old)))
		return false;
	old = getBaseType(old);
	new = getBaseType(new);
	return old == new ||
		   (TypeCategory(old) == TYPCATEGORY_STRING && TypeCategory(new) == TYPCATEGORY_STRING);
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* Adds a column that still exists to the lists of those whose values changed, if they did. */
static void
trace_values(const Statement *statement, const Note *note, Form_pg_attribute column,
			 Affected *affected)
{
	char *name = pstrdup(NameStr(column->attname));
	bool rewritten = class_of(column->attrelid).relfilenode != note->filenode;
	const AlterTableCmd *retype = find_command(statement, AT_AlterColumnType, name);
	bool changed;

	if (note->kind == NOTE_ADDED_COLUMN)
		changed = rewritten || column->atthasmissing || has_name(affected->dropped_columns, name);
	else if (retype && castNode(ColumnDef, retype->def)->raw_default == NULL &&
			 is_integer(note->type) && is_integer(column->atttypid))
		changed = false;
	else if (retype)
		changed = rewritten || !types_read_alike(note->type, column->atttypid);
	else
		changed = rewritten && column->attgenerated;

	if (changed && !has_name(affected->rewritten_columns, name))
		affected->rewritten_columns = lappend(affected->rewritten_columns, name);
}

static void
trace_column(const Statement *statement, const Note *note, Affected *affected)
{
	HeapTuple tuple;

	if (IsA(statement->tree, RenameStmt))
	{
		affected->renamed_from = ((const RenameStmt *) statement->tree)->subname;
		affected->renamed_to = ((const RenameStmt *) statement->tree)->newname;
		return;
	}
	tuple = SearchSysCacheAttNum(note->object.objectId, (AttrNumber) note->object.objectSubId);
	if (HeapTupleIsValid(tuple))
	{
		trace_values(statement, note, (Form_pg_attribute) GETSTRUCT(tuple), affected);
		ReleaseSysCache(tuple);
	}
}

static void
trace_detach(Affected *affected, Oid partition)
{
	ListCell *cell;

	if (list_member_oid(affected->detached, partition))
		return;
	affected->detached = lappend_oid(affected->detached, partition);
	foreach (cell, partition_tree(partition))
		affected->removed_names =
			lappend(affected->removed_names, qualified_relation_name(lfirst_oid(cell)));
}

static void
trace_note(Statement *statement, const Note *note)
{
	Oid table = note->object.objectId;
	List *entries;
	ListCell *cell;

	if (note->kind == NOTE_INHERITANCE &&
		get_rel_relkind(note->parent) != RELKIND_PARTITIONED_TABLE)
		return;

	if (note->kind == NOTE_RELATION && !is_index(table))
		return;
	if (note->kind == NOTE_RELATION)
		table = IndexGetRelation(table, true);

	entries = affected_by(statement, note->kind == NOTE_INHERITANCE ? note->parent : table);
	foreach (cell, entries)
	{
		Affected *affected = lfirst(cell);

		if (note->kind == NOTE_RELATION)
			affected->indexes_changed = true;
		else if (note->kind == NOTE_DROPPED_INDEX)
			affected->indexes_changed = affected->lost_index = affected->may_lose_key = true;
		else if (note->kind == NOTE_INHERITANCE && get_rel_relispartition(table))
			affected->attached = list_append_unique_oid(affected->attached, table);
		else if (note->kind == NOTE_INHERITANCE)
			trace_detach(affected, table);
		else if (note->kind != NOTE_DROPPED_COLUMN)
			trace_column(statement, note, affected);
		else if (affected->table == table && note->column)
			affected->dropped_columns = lappend(affected->dropped_columns, note->column);
	}
}

/* The type whose stored values read otherwise since the noted change, or InvalidOid. */
static Oid
reshaped_type(const Statement *statement, const Note *note)
{
	if (note->kind == NOTE_ADDED_COLUMN || note->kind == NOTE_DROPPED_COLUMN)
		return get_rel_type_id(note->object.objectId);
	if (note->object.classId == TypeRelationId && IsA(statement->tree, AlterEnumStmt) &&
		((const AlterEnumStmt *) statement->tree)->oldVal)
		return note->object.objectId;
	return InvalidOid;
}

static bool
gives_up_identity_index(const Statement *statement)
{
	const AlterTableCmd *command = find_command(statement, AT_ReplicaIdentity, NULL);

	return command &&
		   castNode(ReplicaIdentityStmt, command->def)->identity_type != REPLICA_IDENTITY_INDEX;
}

static int
compare_tables(const ListCell *a, const ListCell *b)
{
	Oid left = ((Affected *) lfirst(a))->table;
	Oid right = ((Affected *) lfirst(b))->table;

	return (left > right) - (left < right);
}

bool
statement_has_news(const Statement *statement)
{
	return statement->notes != NIL || statement->affected != NIL ||
		   (IsA(statement->tree, AlterTableStmt) && !statement->was_traced);
}

/* Whether all that it can do to a followed table is to attach and remove partitions. */
static bool
only_changes_partitions(const Statement *statement)
{
	const DropStmt *drop = (const DropStmt *) statement->tree;

	if (IsA(statement->tree, DropStmt))
		return drop->removeType == OBJECT_TABLE && drop->behavior == DROP_RESTRICT;
	return IsA(statement->tree, CreateStmt) || IsA(statement->tree, TruncateStmt) ||
		   find_command(statement, AT_AttachPartition, NULL) ||
		   find_command(statement, AT_DetachPartition, NULL) ||
		   find_command(statement, AT_DetachPartitionFinalize, NULL);
}

/* The type, a table's row type included, that the noted change has altered. Else InvalidOid. */
static Oid
altered_type(const Note *note)
{
	ObjectAddress holder = holder_of(note->object.classId, note->object.objectId);

	if (holder.classId == TypeRelationId)
		return holder.objectId;
	return note->object.objectSubId > 0 ? get_rel_type_id(holder.objectId) : InvalidOid;
}

bool
statement_may_rewrite(const Statement *statement)
{
	const ListCell *cell;

	foreach (cell, statement->notes)
		if (((const Note *) lfirst(cell))->object.objectSubId > 0)
			return IsA(statement->tree, AlterTableStmt);
	return false;
}

List *
statement_trace(Statement *statement)
{
	List *objects = NIL;
	List *types = NIL;
	List *relations;
	List *entries;
	ListCell *cell;

	/* Some commands of ALTER TABLE call no hook. */
	if (IsA(statement->tree, AlterTableStmt) && !statement->was_traced)
		add_note(
			statement, NOTE_OBJECT, RelationRelationId,
			RangeVarGetRelid(((const AlterTableStmt *) statement->tree)->relation, NoLock, true));

	foreach (cell, statement->notes)
	{
		Note *note = lfirst(cell);
		Oid type = reshaped_type(statement, note);

		CHECK_FOR_INTERRUPTS();
		if (OidIsValid(altered_type(note)))
			lock_altered_type(altered_type(note));
		objects = lappend(objects, &note->object);
		if (OidIsValid(type))
			types = lappend_oid(types, type);
		if (note->kind != NOTE_OBJECT)
			trace_note(statement, note);
	}

	/* Asked only now: the statement may have waited for the first changelog_add. */
	statement->rules = rules_lock_and_read();
	relations = statement->rules || any_table_is_followed() ? dependent_relations(objects) : NIL;
	if (statement->rules)
		statement->relations = list_concat_unique_oid(statement->relations, relations);
	foreach (cell, relations)
		(void) affected_by(statement, lfirst_oid(cell));

	foreach (cell, statement->affected)
	{
		Affected *affected = lfirst(cell);

		affected->reshaped_types = types;
		affected->only_partitions =
			(affected->attached || affected->removed_names || IsA(statement->tree, TruncateStmt)) &&
			!affected->dropped && only_changes_partitions(statement);
		affected->may_lose_key |= gives_up_identity_index(statement);
	}

	entries = statement->affected;
	statement->notes = statement->affected = NIL;
	statement->was_traced = true;

	/* So that all statements lock the tables in the catalog in one order. */
	list_sort(entries, compare_tables);
	return entries;
}

List *
statement_trace_so_far(const Statement *statement)
{
	Statement copy = {
		.tree = statement->tree, .notes = list_copy(statement->notes), .was_traced = true};
	List *entries = statement_trace(&copy);
	ListCell *cell;

	foreach (cell, entries)
	{
		Affected *affected = lfirst(cell);

		*affected = (Affected){.table = affected->table,
							   .may_lose_key = affected->may_lose_key,
							   .dropped_columns = affected->dropped_columns};
	}
	return entries;
}
