/*
 * sanitize.h
 *		Included first in every file of a sanitized build.
 *
 * The server keeps a deleted context of the usual sizes for reuse, with its first
 * block, so AddressSanitizer would miss most uses of what was in it. A context
 * that has a minimum size is really freed, and keeps only that much when reset.
 */
#include "postgres.h"

#include "utils/memutils.h"

#undef ALLOCSET_DEFAULT_MINSIZE
#define ALLOCSET_DEFAULT_MINSIZE 1024

#undef ALLOCSET_SMALL_MINSIZE
#define ALLOCSET_SMALL_MINSIZE 1024
