#include "base/mem.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/failure_mark.h"
#include "base/log.h"

void mem_exit_out_of_memory(void)
{
    log_out_of_memory();
    failure_mark_pipes();
    _exit(1);
}

static void *check_allocation(void *block)
{
    if (!block)
        mem_exit_out_of_memory();
    return block;
}

void *mem_alloc_zeroed(size_t count, size_t size)
{
    return check_allocation(calloc(count ? count : 1, size));
}

void *mem_resize(void *block, size_t count, size_t size)
{
    return check_allocation(reallocarray(block, count ? count : 1, size));
}

char *mem_copy_span(const char *text, size_t len)
{
    return check_allocation(strndup(text, len));
}

char *mem_copy_text(const char *text)
{
    return text ? check_allocation(strdup(text)) : NULL;
}

char *mem_format(const char *format, ...)
{
    char *text;
    va_list args;

    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    return check_allocation(len < 0 ? NULL : text);
}

void *mem_grow(void *array, size_t *capacity, size_t need, size_t size)
{
    if (array && need <= *capacity)
        return array;
    *capacity = need > 2 * *capacity ? need : 2 * *capacity;
    return mem_resize(array, *capacity, size);
}
