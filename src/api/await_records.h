/*
 * await_records.h
 *		Waiting, within a statement, for a topic to get records.
 */
#ifndef CDC_API_AWAIT_RECORDS_H
#define CDC_API_AWAIT_RECORDS_H

#include "fmgr.h"

#include "api/scan.h"

/* Call it before looking for records, so that none can come unnoticed in between. */
extern void await_records_prepare(void);

/*
 * Returns when these partitions may have records past the ends that the scan has seen, or at
 * the deadline. The statement does without its snapshot meanwhile, if it reads no table.
 */
extern void await_records(FunctionCallInfo fcinfo, const TopicRef *ref, TopicScan *scan,
						  const List *partitions, Instant deadline);

#endif
