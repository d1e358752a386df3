/*
 * doctor.h
 *		What the checks of cdc.doctor() share.
 */
#ifndef CDC_API_DOCTOR_H
#define CDC_API_DOCTOR_H

#include "fmgr.h"

#include "api/health.h"

typedef struct Doctor
{
	FunctionCallInfo fcinfo;
	const Health *health;
	bool needs_restart;
	bool needs_reload;
} Doctor;

/* "fix" is SQL that is safe to run unread, or NULL. */
extern void add_item(const Doctor *doctor, const char *item, bool ok, const char *detail,
					 const char *fix);

/* doctor_server.c */
extern void check_server(Doctor *doctor);

/* doctor_failover.c */
extern void check_failover(const Doctor *doctor);

#endif
