/*
 * Stores equal arrays of structs once, with a reference count. A run describes each table twice,
 * and tables resemble each other, which matters with thousands of them. Thread-safe; private to
 * lib/model.
 */
#ifndef PGCDC_MODEL_INTERN_TABLE_H
#define PGCDC_MODEL_INTERN_TABLE_H

#include "model/struct_type.h"

/* Completes a new copy of `count` structs before it is shared. */
typedef void intern_finish_fn(void *items, size_t count);

/* Returns a reference to the shared copy of the `count` structs at `items`. `finish` may be NULL.
 */
const void *intern_table_acquire(const struct struct_type *type, const void *items, size_t count,
                                 intern_finish_fn *finish);
/* Drops a reference that intern_table_acquire() returned. Accepts NULL. */
void intern_table_release(const void *items);

#endif
