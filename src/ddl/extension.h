/*
 * extension.h
 *		Hooks around the extension's own update, its drop, and DDL on its tables.
 */
#ifndef CDC_EXTENSION_H
#define CDC_EXTENSION_H

#include "nodes/nodes.h"

extern void extension_hooks_init(void);

/* Whether the command is a DROP EXTENSION cdc that the user may run. */
extern bool drops_extension(const Node *command);

#endif
