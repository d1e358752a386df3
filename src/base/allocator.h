/*
 * allocator.h
 *		When the C library gives a worker's freed memory back to the kernel.
 */
#ifndef CDC_ALLOCATOR_H
#define CDC_ALLOCATOR_H

/* For a process that works only for us: keeps large blocks for reuse when they are freed. */
extern void malloc_keep_freed_blocks(void);

/* Gives back what is free. */
extern void malloc_give_back(void);

#endif
