/*
 * sql.c
 *		Reading and writing the extension's own tables.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/settings.h"
#include "catalog/sql.h"

#define MAX_ARGS 40

typedef struct KeptPlan
{
	const char *query;
	SPIPlanPtr plan;
} KeptPlan;

static HTAB *kept_plans;

SqlArg
arg_oid(Oid value)
{
	return (SqlArg){OIDOID, ObjectIdGetDatum(value), !OidIsValid(value)};
}

SqlArg
arg_pointer(Oid type, const void *value)
{
	return (SqlArg){type, PointerGetDatum(value), value == NULL};
}

SqlArg
arg_text(const char *value)
{
	return arg_pointer(TEXTOID, value ? cstring_to_text(value) : NULL);
}

SqlArg
arg_text_list(const List *values)
{
	return arg_pointer(TEXTARRAYOID, values ? strlist_to_textarray((List *) values) : NULL);
}

bool
extension_is_installed(void)
{
	Oid extension = get_extension_oid("cdc", true);

	return OidIsValid(extension) && !(creating_extension && CurrentExtensionObject == extension);
}

bool
extension_is_outdated(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	bool outdated = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("cdc"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple))
	{
		Row row = {tuple, RelationGetDescr(catalog)};

		outdated = strcmp(row_text(&row, "extversion"), CDC_VERSION) != 0;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return outdated;
}

void
require_extension_updated(void)
{
	if (extension_is_outdated())
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"cdc\" is not yet updated to version %s in this database",
					   CDC_VERSION),
				errhint("Run %s.", UPDATE_STATEMENT));
}

Oid
own_relation(const char *name)
{
	Oid schema = get_namespace_oid("cdc", true);

	return OidIsValid(schema) ? get_relname_relid(name, schema) : InvalidOid;
}

static void
report_not_installed(void)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("extension \"cdc\" is not installed in this database"),
			errhint("Run CREATE EXTENSION cdc."));
}

Relation
own_table_open(const char *name, LOCKMODE mode, bool missing_ok)
{
	Oid oid = own_relation(name);
	Relation table = OidIsValid(oid) ? try_table_open(oid, mode) : NULL;

	if (table == NULL && !missing_ok)
		report_not_installed();
	return table;
}

/* The owner of a table, since someone else may have made the schema. */
static Oid
extension_owner(void)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(own_relation("instance")));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		report_not_installed();
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

SavedUser
become_extension_owner(void)
{
	SavedUser saved;

	GetUserIdAndSecContext(&saved.user, &saved.security_context);
	SetUserIdAndSecContext(extension_owner(),
						   saved.security_context | SECURITY_LOCAL_USERID_CHANGE);
	saved.guc_level = NewGUCNestLevel();
	setting_override("search_path", "pg_catalog, pg_temp");

	/* Any session may ask for its plans, and ours hold the arguments, which may be secrets. */
	if (Debug_print_plan)
		setting_override("debug_print_plan", "off");
	return saved;
}

void
restore_user(SavedUser saved)
{
	AtEOXact_GUC(false, saved.guc_level);
	SetUserIdAndSecContext(saved.user, saved.security_context);
}

static uint32
hash_query(const void *key, Size keysize)
{
	const char *query = *(const char *const *) key;

	return hash_bytes((const unsigned char *) query, (int) strlen(query));
}

static int
compare_queries(const void *a, const void *b, Size keysize)
{
	return strcmp(*(const char *const *) a, *(const char *const *) b);
}

static SPIPlanPtr
plan_for(const char *query, Oid *types, int nargs)
{
	KeptPlan *kept;
	SPIPlanPtr plan;

	if (kept_plans == NULL)
	{
		HASHCTL control = {.keysize = sizeof(char *),
						   .entrysize = sizeof(KeptPlan),
						   .hash = hash_query,
						   .match = compare_queries};

		kept_plans =
			hash_create("cdc plans", 64, &control, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE);
	}
	kept = hash_search(kept_plans, &query, HASH_FIND, NULL);
	if (kept)
		return kept->plan;

	plan = SPI_prepare(query, nargs, types);
	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\": %s", query, SPI_result_code_string(SPI_result));
	query = MemoryContextStrdup(TopMemoryContext, query);
	kept = hash_search(kept_plans, &query, HASH_ENTER, NULL);
	kept->plan = plan;
	return plan;
}

static List *
copy_rows(const SPITupleTable *table, MemoryContext context)
{
	MemoryContext spi_context = MemoryContextSwitchTo(context);
	TupleDesc desc = CreateTupleDescCopy(table->tupdesc);
	List *rows = NIL;

	for (uint64 i = 0; i < table->numvals; i++)
	{
		Row *row = palloc(sizeof(Row));

		*row = (Row){heap_copytuple(table->vals[i]), desc};
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(spi_context);
	return rows;
}

List *
sql_run(const char *query, const SqlArg *args, int nargs, uint64 *processed)
{
	MemoryContext caller = CurrentMemoryContext;
	SavedUser saved = become_extension_owner();
	Oid types[MAX_ARGS] = {0};
	Datum values[MAX_ARGS] = {0};
	char nulls[MAX_ARGS] = {0};
	List *rows = NIL;
	SPIPlanPtr plan;
	int result;

	if (nargs > MAX_ARGS)
		elog(ERROR, "too many arguments for \"%s\"", query);
	for (int i = 0; i < nargs; i++)
	{
		types[i] = args[i].type;
		values[i] = args[i].value;
		nulls[i] = args[i].isnull ? 'n' : ' ';
	}

	SPI_connect();
	plan = plan_for(query, types, nargs);
	result = SPI_execute_snapshot(plan, values, nulls, GetLatestSnapshot(), InvalidSnapshot, false,
								  true, 0);
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", query, SPI_result_code_string(result));
	if (processed)
		*processed = SPI_processed;
	else if (SPI_tuptable)
		rows = copy_rows(SPI_tuptable, caller);
	SPI_finish();
	restore_user(saved);
	return rows;
}

uint64
sql_count(const char *query, const SqlArg *args, int nargs)
{
	uint64 processed;

	(void) sql_run(query, args, nargs, &processed);
	return processed;
}

Row *
sql_first(const List *rows)
{
	return rows ? linitial(rows) : NULL;
}

bool
row_has(const Row *row, const char *column)
{
	return SPI_fnumber(row->desc, column) > 0;
}

Datum
row_datum(const Row *row, const char *column, bool *isnull)
{
	int attnum = SPI_fnumber(row->desc, column);

	if (attnum <= 0)
		elog(ERROR, "no column \"%s\" in a row of the cdc catalog", column);
	return heap_getattr(row->tuple, attnum, row->desc, isnull);
}

static Datum
datum_or_zero(const Row *row, const char *column)
{
	bool isnull;
	Datum value = row_datum(row, column, &isnull);

	return isnull ? (Datum) 0 : value;
}

bool
row_is_null(const Row *row, const char *column)
{
	bool isnull;

	(void) row_datum(row, column, &isnull);
	return isnull;
}

bool
row_bool(const Row *row, const char *column)
{
	return DatumGetBool(datum_or_zero(row, column));
}

int32
row_int32(const Row *row, const char *column)
{
	return DatumGetInt32(datum_or_zero(row, column));
}

int64
row_int64(const Row *row, const char *column)
{
	Datum value = datum_or_zero(row, column);

	return value ? DatumGetInt64(value) : 0;
}

Oid
row_oid(const Row *row, const char *column)
{
	return DatumGetObjectId(datum_or_zero(row, column));
}

char *
row_text(const Row *row, const char *column)
{
	Datum value = datum_or_zero(row, column);

	return value ? TextDatumGetCString(value) : NULL;
}

List *
row_text_list(const Row *row, const char *column)
{
	Datum value = datum_or_zero(row, column);

	return value ? text_array_to_list(value) : NIL;
}

Jsonb *
row_jsonb(const Row *row, const char *column)
{
	return (Jsonb *) row_bytea(row, column);
}

bytea *
row_bytea(const Row *row, const char *column)
{
	Datum value = datum_or_zero(row, column);

	return value ? DatumGetByteaPCopy(value) : NULL;
}

List *
text_array_to_list(Datum array)
{
	List *strings = NIL;
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &elements,
					  &nulls, &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, nulls[i] ? NULL : TextDatumGetCString(elements[i]));
	return strings;
}

void
transaction_begin(void)
{
	MemoryContext caller = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);
}

void
transaction_commit(void)
{
	MemoryContext caller = CurrentMemoryContext;

	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

ErrorData *
transaction_try(void (*body)(void *), void *arg)
{
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	bool nested = IsTransactionState();
	ErrorData *volatile error = NULL;

	if (nested)
		BeginInternalSubTransaction(NULL);
	else
		transaction_begin();
	MemoryContextSwitchTo(caller);

	PG_TRY();
	{
		body(arg);
		if (nested)
			ReleaseCurrentSubTransaction();
		else
			transaction_commit();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		if (nested)
			RollbackAndReleaseCurrentSubTransaction();
		else
			AbortCurrentTransaction();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;

	/* A cancel is for the whole statement, not for the part that was tried. */
	if (nested && error && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}
