/*
 * allocator.c
 *		When the C library gives a worker's freed memory back to the kernel.
 *
 * Each write allocates and frees some megabytes. Left to itself, glibc
 * returns those each time, and faulting them in again takes a tenth of the
 * publisher's time.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/allocator.h"

#define LARGEST_KEPT_BLOCK (4 * 1024 * 1024)
#define MOST_KEPT_AT_TOP (16 * 1024 * 1024)

void
malloc_keep_freed_blocks(void)
{
#ifdef __GLIBC__
	(void) mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK);
	(void) mallopt(M_TRIM_THRESHOLD, MOST_KEPT_AT_TOP);
#endif
}

void
malloc_give_back(void)
{
#ifdef __GLIBC__
	(void) malloc_trim(0);
#endif
}
