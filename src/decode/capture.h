/*
 * capture.h
 *		The output plugin as the capture worker runs it.
 */
#ifndef CDC_CAPTURE_H
#define CDC_CAPTURE_H

#include "replication/output_plugin.h"

/* Makes this process's decoding feed the publisher. Call it in a transaction, before decoding. */
extern void capture_prepare(void);

/* The extension's schema, as capture_prepare() found it. */
extern Oid capture_own_schema(void);

/* Sets the callbacks and returns true if capture_prepare() was called. */
extern bool capture_takes_callbacks(OutputPluginCallbacks *callbacks);

#endif
