/* Allocation that exits when memory runs out, so that callers need no failure path for it. */
#ifndef PGCDC_BASE_MEM_H
#define PGCDC_BASE_MEM_H

#include <stddef.h>
#include <stdio.h>
#include <string.h>

/* These functions are banned, because they truncate or overflow silently. */
#undef strcpy
#undef strncpy
#undef strcat
#undef sprintf
#pragma GCC poison strcpy strncpy strcat sprintf

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))
#define NEVER_NULL __attribute__((returns_nonnull))

_Noreturn void mem_exit_out_of_memory(void);

/* The caller frees the result of each of these functions. */
NEVER_NULL void *mem_alloc_zeroed(size_t count, size_t size);
NEVER_NULL void *mem_resize(void *block, size_t count, size_t size);
NEVER_NULL char *mem_copy_span(const char *text, size_t len);
NEVER_NULL PRINTF_LIKE(1, 2) char *mem_format(const char *format, ...);
/* Returns a copy of `text`, or NULL if it is NULL. */
char *mem_copy_text(const char *text);

/* Grows `array` so that it holds `need` elements, and updates `*capacity`. */
NEVER_NULL void *mem_grow(void *array, size_t *capacity, size_t need, size_t size);

#endif
