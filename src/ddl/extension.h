/*
 * extension.h
 *		Hooks around the extension's own update.
 */
#ifndef CDC_EXTENSION_H
#define CDC_EXTENSION_H

extern void extension_hooks_init(void);

#endif
