/* SQLite's SQL dialect: reads table definitions and renders DDL. Its context is a struct
 * sqlite_target. */
#ifndef PGCDC_TARGET_SQLITE_DIALECT_H
#define PGCDC_TARGET_SQLITE_DIALECT_H

#include "target/sql/dialect.h"
#include "target/sqlite/sqlite_target.h"

/* What SQLITE_DIALECT.read_definition() returns. */
struct sqlite_definition {
    struct table_definition base;
    bool is_strict;
};

extern const struct sql_dialect SQLITE_DIALECT;

#endif
