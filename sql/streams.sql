-- Gateways, streams and topics. Nothing here needs the library to be preloaded.
\pset null '-'

-- Gateways: secrets are masked, and a masked secret that is given back keeps its value.
BEGIN;
SELECT cdc.gateway_create('kafka', brokers => '127.0.0.1:1', schema_registry => 'http://me:secret@127.0.0.1:1',
    options => '{"security.protocol": "sasl_ssl", "sasl.mechanism": "PLAIN", "sasl.username": "me", "sasl.password": "secret"}');
SELECT cdc.gateway_create('peer', conninfo => 'postgresql://me:secret@127.0.0.1:1/shop', delivery => 'AT_LEAST_ONCE');
SELECT cdc.gateway_create('peer', brokers => '127.0.0.1:1', if_not_exists => true);
\x
SELECT * FROM cdc.gateway_list();
\x
SELECT cdc.gateway_edit(gateway, conninfo => conninfo, schema_registry => schema_registry, options => options)
FROM cdc.gateway_list();
SELECT umoptions FROM pg_user_mappings WHERE srvname LIKE 'cdc_gateway%' ORDER BY srvid;
SELECT cdc.gateway_edit('kafka', schema_registry => '', options => '{}');
SELECT brokers, schema_registry, delivery, options FROM cdc.gateway_list() WHERE gateway = 'kafka';

-- Streams and their defaults.
SELECT cdc.stream_create('shop', default_partitions => 3),
       cdc.stream_create('state', compact => true),
       cdc.stream_create('events', is_changelog => false, ttl => '36 hours'),
       cdc.stream_create('live', gateway => 'kafka', topic_prefix => '', replication_factor => 3,
                         topic_config => '{"segment.ms": 60000}');
SELECT stream, default_partitions, is_changelog, gateway, ttl, compact, topic_prefix, replication_factor, topic_config
FROM cdc.stream_list();
SELECT cdc.stream_edit('live', ttl => '0', replication_factor => 0, topic_config => '{}');
SELECT gateway, ttl, replication_factor, topic_config FROM cdc.stream_list() WHERE stream = 'live';

-- Topics.
SELECT cdc.topic_create('shop:a'), cdc.topic_create(' shop : b ', 5), cdc.topic_create('events:c'),
       cdc.topic_create('live:d');
SELECT cdc.topic_create('shop:a', 9, if_not_exists => true);
SELECT cdc.topic_edit('events:c', 4), cdc.topic_delete('shop:b');
SELECT topic, partitions, external_name FROM cdc.topic_list();
SELECT * FROM cdc.topic_info('shop:a');
SELECT * FROM cdc.topic_read('shop:a');

-- What errors say.
\set ON_ERROR_ROLLBACK on
SELECT cdc.stream_create('my shop');
SELECT cdc.stream_create('shop');
SELECT cdc.stream_create(NULL);
SELECT cdc.stream_create('big', default_partitions => 1001);
SELECT cdc.stream_edit('Shop', ttl => '1 day');
SELECT cdc.topic_create('shop');
SELECT cdc.topic_edit('shop:a', 4);
SELECT cdc.topic_create('live:_cdc_progress');
SELECT cdc.topic_create('live:x.y'), cdc.topic_create('live:x_y');
SELECT cdc.gateway_delete('kafka');
SELECT cdc.stream_purge('live');

SELECT cdc.stream_delete(stream) FROM cdc.stream_list();
SELECT cdc.gateway_delete(gateway) FROM cdc.gateway_list();
SELECT count(*) FROM cdc.topic_list();
ROLLBACK;
