/*
 * options.h
 *		A changelog's format and options, parsed.
 */
#ifndef CDC_OPTIONS_H
#define CDC_OPTIONS_H

#include "catalog/changelog.h"

typedef struct ChangelogOptions
{
	bool provide_transaction_metadata;
	bool include_schema_changes;
	bool copy_on_rewrite;
	int64 copy_max_rows_per_second; /* 0 for no limit */
} ChangelogOptions;

/* Fills in the format's defaults. Refuses an unknown format, option or value by name. */
extern ChangelogOptions *changelog_options(const Changelog *changelog);

#endif
