/*
 * settings.h
 *		The cdc.* server settings.
 */
#ifndef CDC_SETTINGS_H
#define CDC_SETTINGS_H

extern bool cdc_enabled;
extern int cdc_max_bucket_size;	 /* kB, or -1 */
extern int cdc_publisher_memory; /* kB */
extern char *cdc_tablespace;
extern char *cdc_synchronized_standby_slots;
extern int cdc_outage_timeout;	/* ms */
extern int cdc_max_batch_delay; /* ms */
extern int cdc_crash_window;	/* ms */
extern int cdc_copy_chunk_rows;
extern int cdc_max_partition_deletes;
extern int cdc_max_topics;
extern int cdc_max_rule_tables;
extern int cdc_compaction_lag;		/* ms */
extern int cdc_tombstone_retention; /* s */

extern void settings_init(void);

/* Gives any setting a value until the caller's NewGUCNestLevel() ends. Checks no privilege. */
extern void setting_override(const char *name, const char *value);

/* As C strings, in the current memory context. */
extern struct List *synchronized_standby_slot_names(void);

#endif
