-- What cdc 1.1 stores. Do not edit.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA cdc;
ALTER SCHEMA cdc OWNER TO postgres;
CREATE SCHEMA east;
ALTER SCHEMA east OWNER TO postgres;
CREATE SCHEMA mirror;
ALTER SCHEMA mirror OWNER TO postgres;
CREATE SCHEMA west;
ALTER SCHEMA west OWNER TO postgres;
CREATE EXTENSION IF NOT EXISTS cdc WITH SCHEMA cdc VERSION '1.1';
CREATE SERVER cdc_salt_199e5c36fd349ad8408eddddb95ca41f FOREIGN DATA WRAPPER cdc;
ALTER SERVER cdc_salt_199e5c36fd349ad8408eddddb95ca41f OWNER TO postgres;
CREATE USER MAPPING FOR public SERVER cdc_salt_199e5c36fd349ad8408eddddb95ca41f OPTIONS (
    secret 'a067cd5fc06d97db1027b2462be89d09'
);
CREATE SERVER cdc_salt_418f21838cf9628d159dd4866851cbc6 FOREIGN DATA WRAPPER cdc;
ALTER SERVER cdc_salt_418f21838cf9628d159dd4866851cbc6 OWNER TO postgres;
CREATE USER MAPPING FOR public SERVER cdc_salt_418f21838cf9628d159dd4866851cbc6 OPTIONS (
    secret 'pepper'
);
CREATE SERVER cdc_salt_90609bb1989ce966cf4ee18935852afd FOREIGN DATA WRAPPER cdc;
ALTER SERVER cdc_salt_90609bb1989ce966cf4ee18935852afd OWNER TO postgres;
CREATE USER MAPPING FOR public SERVER cdc_salt_90609bb1989ce966cf4ee18935852afd OPTIONS (
    secret '9b244a0e56d7c61423359db477b6ebca'
);
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE east.items (
    id integer NOT NULL,
    email text,
    password text
);
ALTER TABLE east.items OWNER TO postgres;
CREATE TABLE mirror.log (
    id integer NOT NULL
);
ALTER TABLE mirror.log OWNER TO postgres;
CREATE TABLE public.log (
    id integer NOT NULL
)
PARTITION BY RANGE (id);
ALTER TABLE public.log OWNER TO postgres;
CREATE TABLE public.log_1 (
    id integer NOT NULL
);
ALTER TABLE public.log_1 OWNER TO postgres;
ALTER TABLE ONLY public.log ATTACH PARTITION public.log_1 FOR VALUES FROM (0) TO (10);
COPY cdc.bucket_segment_0 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.bucket_segment_1 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.bucket_segment_2 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.bucket_segment_3 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.gateway (id, name, brokers, conninfo, schema_registry, exactly_once, options, revision, home) FROM stdin;
\.
COPY cdc.stream (id, name, owner, gateway_id, is_changelog, default_partitions, ttl_ms, compact, topic_prefix, replication_factor, topic_config, create_topics, mask_salt, uid) FROM stdin;
1	tenants	postgres	\N	t	1	0	f	tenants.	\N	{}	t	cdc_salt_199e5c36fd349ad8408eddddb95ca41f	8a973219-e063-482d-a005-75c8af9ac854
2	logs	postgres	\N	t	1	0	f	logs.	\N	{}	t	cdc_salt_90609bb1989ce966cf4ee18935852afd	dc8b2c51-0155-49d3-9dd5-10410b649e14
\.
COPY cdc.catalog_share (stream_id, has_ended) FROM stdin;
\.
COPY cdc.topic (id, stream_id, name, external_name, partitions, kafka_claim) FROM stdin;
4	1	east.items	tenants.east.items	1	\N
6	1	all	tenants.all	1	\N
7	2	public.log	logs.public.log	1	\N
\.
COPY cdc.changelog (topic_id, kind, source, source_name, epoch, removed, format, server_name, external_name, compact, columns, exclude_columns, key_columns, once_nullable, filter, mask, options, mask_salt, key_signature, table_version, transaction_topic_id, revision, copy_id, copy_reset, copy_awaits_writers, paused, attempt, use_existing_topic, take_over, stale_rows, skip_through, lost_reason, misfit, divergence, release, hidden_patterns, key_schemas, copy_differences, copy_strict, copy_condition, rule_id, route_topic_id, routed_from) FROM stdin;
6	r	\N	\N	1798703968986	f	json	\N	tenants.all	f	\N	\N	\N	\N	\N	\N	\N	\N	0	0	0	0	0	f	f	f	0	t	f	f	\N	\N	\N	\N	1.1	\N	\N	f	f	\N	0	0	0
4	t	east.items	east.items	1798703968988	f	json	tenants	tenants.east.items	f	\N	{password}	\N	\N	\N	{"email": "sha256"}	{"topic.regex": ".*", "topic.replacement": "tenants.all"}	cdc_salt_418f21838cf9628d159dd4866851cbc6	-4303523546120787944	1	0	0	0	f	f	f	0	f	f	f	\N	\N	\N	\N	1.1	{"(?:.*\\\\.)?(?:pass.*)",exclude,"(?:.*\\\\.)?(?:email)",sha256}	\N	f	f	\N	3	6	0
7	t	public.log	public.log	1798703968995	f	json	logs	logs.public.log	f	\N	\N	\N	\N	\N	\N	{}	cdc_salt_90609bb1989ce966cf4ee18935852afd	7304566038732020042	2	0	0	0	f	f	f	0	f	f	f	\N	\N	\N	\N	1.1	\N	\N	f	f	\N	0	0	0
\.
COPY cdc.changelog_draft (topic_id, kind, source, source_name, epoch, removed, format, server_name, external_name, compact, columns, exclude_columns, key_columns, once_nullable, filter, mask, options, mask_salt, key_signature, table_version, transaction_topic_id, revision, copy_id, copy_reset, copy_awaits_writers, paused, attempt, use_existing_topic, take_over, stale_rows, skip_through, lost_reason, misfit, divergence, xid, place, parts, stamp, is_stamping) FROM stdin;
\.
COPY cdc.consumer (id, revision, target, made_target, began_empty, creator, search_path, topic_id, gateway_id, external_name, partitions, from_earliest, format, stream_table, only_columns, cols_to_drop, key_columns, compare, options, paused, failed, last_error, failed_partition, failed_offset, header, truncated_epoch, truncated_lsn, truncated_ordinal, truncated_time, source_version, patient_since, stream_consumer_id, skipped) FROM stdin;
10	2	mirror.log	t	t	postgres	"$user", public	7	\N	\N	\N	f	\N	f	\N	\N	\N	\N	{}	f	f	\N	-1	0	\N	0	0	0	0	2	1798703069027	9	\N
\.
COPY cdc.cursor (owner_id, topic, consumer_group, partition, moved_at, next_offset, "position", source_time, source_hash, unbroken_from, repeating) FROM stdin;
10			0	2026-12-31 07:59:29.048884+00	1	01A2CB1C72E3-0000000001975850-0000000001	0	0	01A2CB1C72E3-0000000001975850-0000000001	f
\.
COPY cdc.deleted_topic (topic_id) FROM stdin;
\.
COPY cdc.followed_table (id, source, owner) FROM stdin;
5	east.items	\N
8	public.log	\N
\.
COPY cdc.instance (singleton, slot_name, system_id, database_oid, table_oid, valid_from, lost_reason, detached, attached) FROM stdin;
t	cdc_17038_a4bff7fc70ff	7725374680696617486	17038	17042	0	\N	t	f
\.
COPY cdc.log_segment_0 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
4	0	p	0	0	1	2026-12-31 07:59:29.021112+00	\\x01000001a2cb1c72dc000000000197585000000000000000010000000000000001a22ed686f5fd9ba400000001006364635f31373033385f61346266663766633730666600	\N
7	0	b	1	0	1	2026-12-31 07:59:29.022062+00	\N	\\x0100000020020000622002000007000100a20200000008000000ce01100008020093fd721ccba2010000e30800315058972600010500f4130000007b226964223a317d7b226265666f7265223a6e756c6c2c226166746572223a1f00802c22736f757263651200f06576657273696f6e223a226364632d312e302d6a736f6e222c22636f6e6e6563746f72223a22706f737467726573716c222c226e616d65223a226c6f6773222c2274735f6d73223a313739383730333936393031382c22736e617073686f74223a2266616c7365222c226462223a2274656e616e7438006073657175656e8400f300225b5c2232363639353736305c222c0d00623533365c225d61001c756100313834347a001f6e190000b03030302c22736368656d61ba005075626c696347003361626cb700000e00f100784964223a3739342c226c736e223a8000943533362c22786d696e37014c6f7269670e00115f3000005701b17d2c227472616e736163744101001400402c226f704b010063000f1901020fce00012f3932ce0004903932343030307d0000
7	0	p	0	0	1	2026-12-31 07:59:29.022161+00	\\x01000001a2cb1c72e3000000000197585000000000000000010000000000000001a22ed686f5fd9ba400000001006364635f31373033385f61346266663766633730666600	\N
6	0	b	1	0	1	2026-12-31 07:59:29.022202+00	\N	\\x01000000a802000062a802000006000100a2010000003e0000001c02100008020093fd721ccba2010000da0800305058972f0011000500f0450000007b226964223a312c225f5f64627a5f5f706879736963616c5461626c654964656e746966696572223a2274656e616e74732e656173742e6974656d73227d7b226265666f7265223a6e756c6c2c226166742c00055500f043656d61696c223a2266336465323530316663393163346139616534643465643530626566393331633939303161616265356561333639373938393061363932303465376562326231227d2c22736f757263655d00f01276657273696f6e223a226364632d312e302d6a736f6e222c22636f6e6e6563746faf00f602706f737467726573716c222c226e616d65c300f012222c2274735f6d73223a313739383730333936393031382c22736e617073686f74b20099616c7365222c22646238006073657175656e8700f300225b5c2232363639353736305c222c0d00623239365c225d61001c756100313834347a001f6e190000e03030302c22736368656d61223a22640100450000850132223a226e01f1032c2274784964223a3739342c226c736e223a8000943239362c22786d696e85014c6f7269670e00115f3000f1006e756c6c7d2c227472616e736163744401001400402c226f704e010073000f1901020fce00012f3932ce0004d03932343030307d000000000000
6	0	p	0	0	1	2026-12-31 07:59:29.022279+00	\\x01000001a2cb1c72da000000000197585000000000000000010000000000000001a22ed686f5fd9ba400000001006364635f31373033385f61346266663766633730666600	\N
\.
COPY cdc.log_segment_1 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.log_segment_2 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.log_segment_3 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.log_segment_4 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.log_segment_5 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.log_segment_6 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.log_segment_7 (topic_id, partition, kind, records, first_offset, next_offset, written_at, note, batch) FROM stdin;
\.
COPY cdc.outbox (id, topic_id, kept, records) FROM stdin;
\.
COPY cdc.replica (id, stream_id, stream_uid, name, gateway_id, owner, multimaster, paused, removed, epoch, attempt) FROM stdin;
\.
COPY cdc.replica_state (replica_id, inbound, state, lag, last_error, attempt, synced_at, source_uid) FROM stdin;
\.
COPY cdc.role_grant (object_id, grantee, rights) FROM stdin;
1	postgres	15
2	postgres	15
\.
COPY cdc.rule (id, name, stream_id, owner, include, exclude, use_existing_topic, format, columns, exclude_columns, key_columns, filter, mask, options, mask_salt) FROM stdin;
3	tenants	1	postgres	.*[.]items	\N	f	json	\N	{pass.*}	\N	\N	{"email": "sha256"}	{"topic.regex": ".*", "topic.replacement": "tenants.all"}	cdc_salt_418f21838cf9628d159dd4866851cbc6
\.
COPY cdc.skipped_record (topic_id, "position", skipped_at, skipped_by, reason, record) FROM stdin;
\.
COPY cdc.stream_consumer (id, stream_id, target_schema, creator, search_path, options, topics, last_error) FROM stdin;
9	2	mirror	postgres	"$user", public	{}	{public.log}	\N
\.
COPY cdc.table_version (table_id, version, schema_name, relation_name, changed_at, changed_by, change, definition, previous, columns_from) FROM stdin;
5	1	east	items	2026-12-31 07:59:28.985841+00	postgres	baseline	{"name": "items", "schema": "east", "columns": [{"name": "id", "type": "integer", "not_null": true}, {"name": "email", "type": "text", "not_null": false}, {"name": "password", "type": "text", "not_null": false}], "primary_key": ["id"], "replica_identity": "default"}	0	1
8	1	public	log	2026-12-31 07:59:28.995568+00	postgres	baseline	{"name": "log", "schema": "public", "columns": [{"name": "id", "type": "integer", "not_null": true}], "primary_key": ["id"], "partition_key": "RANGE (id)", "replica_identity": "default"}	0	1
8	2	public	log	2026-12-31 07:59:29.01344+00	postgres	attach partition public.log_1	{"partition_changes": [{"name": "log_1", "bound": "FOR VALUES FROM (0) TO (10)", "parent": "public.log", "schema": "public", "replica_identity": "default"}]}	1	1
\.
COPY cdc.topic_copy (topic_id, lineage, generation, origin_uid, origin_label, promoted) FROM stdin;
\.
COPY cdc.topic_schema (topic_id, schema_id, seq, is_key, schema) FROM stdin;
\.
COPY cdc.topic_state (topic_id, epoch, attempt, opened, trouble, last_error, failed_at, partitions, key_schema_id, delivered_epoch, copied_id, records_sent, keyless_begun_id, unused_partitions, schemas_published) FROM stdin;
4	1798703968988	0	t	n	\N	000000000000-0000000000000000-0000000000	1	0	1798703968988	0	1	0	0	0
6	1798703968986	0	t	n	\N	000000000000-0000000000000000-0000000000	1	0	1798703968986	0	1	0	0	0
7	1798703968995	0	t	n	\N	000000000000-0000000000000000-0000000000	1	0	1798703968995	0	1	0	0	0
\.
COPY cdc.topic_writer (topic_id, writer, label, token) FROM stdin;
\.
COPY cdc.unregistered_table (topic_id, table_id, last_offset) FROM stdin;
\.
COPY cdc.upstream (stream_id, uid, label, state, joined_as, joined_at) FROM stdin;
\.
COPY east.items (id, email, password) FROM stdin;
1	ada@example.com	x
\.
COPY mirror.log (id) FROM stdin;
1
\.
COPY public.log_1 (id) FROM stdin;
1
\.
SELECT pg_catalog.setval('cdc.object_id', 11, true);
SELECT pg_catalog.setval('cdc.outbox_id_seq', 1, false);
ALTER TABLE ONLY east.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY mirror.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.log
    ADD CONSTRAINT log_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.log_1
    ADD CONSTRAINT log_1_pkey PRIMARY KEY (id);
ALTER INDEX public.log_pkey ATTACH PARTITION public.log_1_pkey;
