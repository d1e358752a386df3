/*
 * compat.h
 *		Every difference between the supported server versions.
 */
#ifndef CDC_COMPAT_H
#define CDC_COMPAT_H

/* Earlier releases of 15 cannot tell a half-dropped database from a sound one. */
#if PG_VERSION_NUM < 150004
#error "cdc needs PostgreSQL 15.4 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "utils/builtins.h"
#include "varatt.h"
#endif

#if PG_VERSION_NUM >= 170000
#define cdc_change_tuple(logged) (logged)
#define cdc_json_lexer(text, len, encoding, unescape) \
	makeJsonLexContextCstringLen(NULL, text, len, encoding, unescape)
#define cdc_create_wait_event_set(n) CreateWaitEventSet(CurrentResourceOwner, n)
#define cdc_wait_event_new(name) WaitEventExtensionNew(name)
#define cdc_slot_create(name) \
	ReplicationSlotCreate(name, true, RS_EPHEMERAL, false, !RecoveryInProgress(), false)
#define cdc_server_syncs_slots \
	(strcmp(GetConfigOption("sync_replication_slots", false, false), "on") == 0)
#define cdc_temporary_slot_create(name) \
	ReplicationSlotCreate(name, false, RS_TEMPORARY, false, false, false)
#define cdc_slot_was_synced(slot) ((slot)->data.synced != 0)
#define cdc_standby_slots_caught_up(lsn) StandbySlotsHaveCaughtup(lsn, DEBUG1)
#else
#define cdc_change_tuple(logged) ((logged) ? &(logged)->tuple : NULL)
#define cdc_json_lexer(text, len, encoding, unescape) \
	makeJsonLexContextCstringLen(text, len, encoding, unescape)
#define cdc_create_wait_event_set(n) CreateWaitEventSet(CurrentMemoryContext, n)
#define cdc_wait_event_new(name) PG_WAIT_EXTENSION
#define cdc_slot_create(name) ReplicationSlotCreate(name, true, RS_EPHEMERAL, false)
#define cdc_temporary_slot_create(name) ReplicationSlotCreate(name, false, RS_TEMPORARY, false)
#define cdc_server_syncs_slots false
#define cdc_slot_was_synced(slot) false
#define cdc_standby_slots_caught_up(lsn) true
#endif

#if PG_VERSION_NUM >= 160000
#define cdc_slot_is_invalidated(slot) ((slot)->data.invalidated != RS_INVAL_NONE)
#define cdc_insert_index_tuples(result, slot, estate) \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL, false)
#define cdc_is_owner_of_database(oid, role) object_ownercheck(DatabaseRelationId, oid, role)
#define cdc_is_owner_of_relation(oid, role) object_ownercheck(RelationRelationId, oid, role)
#define cdc_sender_is_physical(sender) ((sender)->kind == REPLICATION_KIND_PHYSICAL)
#define cdc_origin_setup(origin) replorigin_session_setup(origin, 0)
#define cdc_build_attrmap(in, out) build_attrmap_by_name_if_req(in, out, false)
#define cdc_block_file(block) \
	((RelationFile){(block)->rlocator.spcOid, (block)->rlocator.dbOid, (block)->rlocator.relNumber})
#define cdc_relation_of_file(file) RelidByRelfilenumber((file).tablespace, (file).number)
#define cdc_builder_snapshot(builder, xid) SnapBuildGetOrBuildSnapshot(builder)
#define cdc_tuplecid_is_in_file_of(change, block) \
	RelFileLocatorEquals((change)->data.tuplecid.locator, (block)->rlocator)
#define CDC_CHECK_PERMS_PARAMETERS List *range_table, List *permissions, bool report
#define CDC_CHECK_PERMS_ARGUMENTS range_table, permissions, report
#else
#define cdc_slot_is_invalidated(slot) XLogRecPtrIsInvalid((slot)->data.restart_lsn)
#define cdc_insert_index_tuples(result, slot, estate) \
	ExecInsertIndexTuples(result, slot, estate, false, false, NULL, NIL)
#define cdc_is_owner_of_database(oid, role) pg_database_ownercheck(oid, role)
#define cdc_is_owner_of_relation(oid, role) pg_class_ownercheck(oid, role)
#define cdc_sender_is_physical(sender) true
#define cdc_origin_setup(origin) replorigin_session_setup(origin)
#define cdc_build_attrmap(in, out) build_attrmap_by_name_if_req(in, out)
#define cdc_block_file(block) \
	((RelationFile){(block)->rnode.spcNode, (block)->rnode.dbNode, (block)->rnode.relNode})
#define cdc_relation_of_file(file) RelidByRelfilenode((file).tablespace, (file).number)
#define cdc_builder_snapshot(builder, xid) SnapBuildGetOrBuildSnapshot(builder, xid)
#define cdc_tuplecid_is_in_file_of(change, block) \
	RelFileNodeEquals((change)->data.tuplecid.node, (block)->rnode)
#define CDC_CHECK_PERMS_PARAMETERS List *range_table, bool report
#define CDC_CHECK_PERMS_ARGUMENTS range_table, report
#endif

#if PG_VERSION_NUM >= 160000
#include "utils/relfilenumbermap.h"
#else
#include "utils/relfilenodemap.h"
#endif

/* The server's RelFileLocator, which 15 calls RelFileNode. */
typedef struct RelationFile
{
	Oid tablespace;
	Oid database;
	Oid number;
} RelationFile;

#define CDC_DECODES_ON_STANDBY (PG_VERSION_NUM >= 160000)

#if PG_VERSION_NUM >= 180000
#define cdc_slot_enable_failover(name) ReplicationSlotAlter(name, &(bool){true}, NULL)
#elif PG_VERSION_NUM >= 170000
#define cdc_slot_enable_failover(name) ReplicationSlotAlter(name, true)
#else
#define cdc_slot_enable_failover(name) ((void) 0)
#endif

#if PG_VERSION_NUM >= 180000
#define cdc_jsonb_strip_nulls(jsonb) \
	DirectFunctionCall2(jsonb_strip_nulls, jsonb, BoolGetDatum(false))
#define cdc_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0)
#define cdc_max_origins max_active_replication_origins
#define cdc_slot_acquire(name) ReplicationSlotAcquire(name, true, true)
#define cdc_free_change(buffer, change) ReorderBufferFreeChange(buffer, change, false)
#define cdc_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, NULL, nkeys, 0)
#define cdc_primary_key_index(rel) RelationGetPrimaryKeyIndex(rel, false)
#else
#define cdc_jsonb_strip_nulls(jsonb) DirectFunctionCall1(jsonb_strip_nulls, jsonb)
#define cdc_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#define cdc_max_origins max_replication_slots
#define cdc_slot_acquire(name) ReplicationSlotAcquire(name, true)
#define cdc_free_change(buffer, change) ReorderBufferReturnChange(buffer, change, false)
#define cdc_index_beginscan(table, index, snapshot, nkeys) \
	index_beginscan(table, index, snapshot, nkeys, 0)
#define cdc_primary_key_index(rel) RelationGetPrimaryKeyIndex(rel)
#endif

#endif
