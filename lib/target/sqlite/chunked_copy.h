/*
 * Implements struct copy_ops. An empty table receives a chunked copy in place, and any other has a
 * staging table. SQLite has one writer, so the difference is written in steps between the stream's
 * transactions. One that fits in a step is atomic.
 */
#ifndef PGCDC_TARGET_SQLITE_CHUNKED_COPY_H
#define PGCDC_TARGET_SQLITE_CHUNKED_COPY_H

#include "apply/target.h"

extern const struct copy_ops SQLITE_COPY_OPS;

#endif
