/*
 * hooks.h
 *		Noticing DDL.
 */
#ifndef CDC_HOOKS_H
#define CDC_HOOKS_H

extern void ddl_init(void);

#endif
