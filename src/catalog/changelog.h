/*
 * changelog.h
 *		Changelogs: what feeds each topic.
 *
 * A topic has at most one, so a changelog is known by its topic's id. Capture
 * reads the row as of each change, so it holds all that encoding needs. Users'
 * transactions write it, by calls and by DDL, and workers/unseen_truncates.c in the stead
 * of one. What the workers find is in topic_state.h.
 *
 * Removing a changelog only marks the row, so that what was captured before is
 * still delivered. The row goes with its topic, and a later add takes it over.
 */
#ifndef CDC_CHANGELOG_H
#define CDC_CHANGELOG_H

#include "nodes/lockoptions.h"

#include "base/position.h"
#include "catalog/sql.h"

/* The most that the names, lists, filter, mask and options of one may take together. */
#define CHANGELOG_MAX_BYTES 7500

#define ROUTED_BY_ROW (-1)

typedef enum ChangelogKind
{
	CHANGELOG_TABLE = 't',
	CHANGELOG_PRODUCE = 'p',	/* cdc.produce(), and the topic schema-changes */
	CHANGELOG_ROUTE = 'r',		/* the records that other changelogs route to it */
	CHANGELOG_TRANSACTION = 'x' /* BEGIN and END of provide.transaction.metadata */
} ChangelogKind;

typedef struct Changelog
{
	int32 topic_id;
	ChangelogKind kind;
	Oid source;		   /* InvalidOid if it has none, or the table was dropped */
	char *source_name; /* qualified, as last known */
	int64 epoch;
	bool removed;

	/* How rows become records. Columns go by name, kept up on rename. */
	char *format;
	char *server_name;	 /* Debezium's topic.prefix */
	char *external_name; /* of the topic */
	bool compact;		 /* of the stream */
	List *columns;		 /* C strings; NIL if not given */
	List *exclude_columns;
	List *key_columns;
	List *once_nullable; /* set NOT NULL since: Avro keeps them optional, or a registry would refuse
						  */
	char *filter;
	Jsonb *mask;				/* or NULL */
	Jsonb *options;				/* or NULL */
	char *mask_salt;			/* its name: see secret.h */
	int64 key_signature;		/* of the key's bytes, frozen for the epoch */
	int32 table_version;		/* in the catalog of definitions, or 0 */
	int32 transaction_topic_id; /* or 0 */
	List *hidden_patterns;		/* see encode/hidden.h */
	List *key_schemas;			/* see encode/key_frames.h */
	int32 rule_id;				/* that added it, or 0 */
	int32 route_topic_id;		/* where its records go instead, or ROUTED_BY_ROW, or 0 */
	int32 routed_from;			/* of a CHANGELOG_ROUTE: the outbox whose row made it, or 0 */
	bool is_of_1_0;				/* no call of a later release has held it against its table */

	/* What is asked of the workers. */
	int64 copy_id;		   /* a copy is due while this exceeds TopicState.copied_id */
	bool copy_reset;	   /* it removes the rows that the topic has too many */
	bool copy_strict;	   /* it fails if expiry has made those unknown */
	bool copy_differences; /* it sends only the rows that the topic lacks: a repair */
	char *copy_condition;  /* it sends only the rows that meet this, unless NULL */
	bool paused;
	int32 attempt;		   /* raising it leaves the state "failed" */
	Position skip_through; /* records up to here are dropped, not delivered */
	bool use_existing_topic;
	bool take_over;

	char *lost_reason; /* set by DDL that makes a gap; cleared by a resync */

	/* Warnings, shown as last_error while nothing else is wrong. */
	char *schema_mismatch; /* why the table does not fit, until DDL or an edit fixes that */
	char *divergence;	   /* why the topic differs from the table, until a resync */
	bool stale_rows;	   /* and it may hold rows that no copied row would replace */

} Changelog;

/* These two also work under a historic snapshot, and include removed changelogs. */
extern Changelog *changelog_by_topic(int32 topic_id);
extern List *changelogs_of_table(Oid source);

extern List *changelogs_all(void);
extern Changelog *changelog_from_row(const Row *row);

/* Whether "columns" and "exclude_columns" let the column through. */
extern bool changelog_sends_column(const Changelog *changelog, const char *column);

/* The rule of the column's mask, or NULL. */
extern char *changelog_mask_of(const Changelog *changelog, const char *column);

/* These change only the struct. */
extern void changelog_set_mask(Changelog *changelog, const char *column, const char *rule);

/* Sets an option, unless it is given. */
extern void changelog_default_option(Changelog *changelog, const char *name, const char *value);

/* Adds the options that keep downstream what Debezium and release 1.0 keep by default. */
extern void changelog_keep_former_defaults(Changelog *changelog);

extern void changelog_note_divergence(Changelog *changelog, char *warning, bool stale_rows);
extern void changelog_end_with_table(Changelog *changelog);

/*
 * Inserts or replaces the row, and invalidates the relcache entry of its source
 * (the former one too) so that capture notices. Refuses a definition that does
 * not fit in line: TOAST values are not kept for historic snapshots.
 *
 * Read the row with changelog_lock() first. To change what is captured, also
 * hold a lock on the table and its partitions that keeps writers out.
 */
extern void changelog_store(const Changelog *changelog);

/* Locks the row until commit, and reads it again. NULL if there is none. */
extern Changelog *changelog_lock(int32 topic_id);

#endif
