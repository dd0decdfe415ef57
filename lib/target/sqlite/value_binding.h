/* Converts column values between their JSON encoding and SQLite's storage classes. */
#ifndef PGCDC_TARGET_SQLITE_VALUE_BINDING_H
#define PGCDC_TARGET_SQLITE_VALUE_BINDING_H

#include "target/sqlite/affinity.h"
#include "target/sqlite/sqlite_target.h"

enum storage_class { AS_TEXT, AS_INTEGER, AS_REAL, AS_BLOB, AS_JSON };

/* How the values of one column are bound to statements. */
struct value_binding {
    enum storage_class storage;
    enum affinity affinity;
    bool is_number;      /* only the numeric value must be kept, not its text */
    char *type_mismatch; /* names the column and both types if the affinity can alter values; or
                            NULL */
};

/* Returns the storage class for the values of `column`. */
enum storage_class storage_class_from_column(const struct column *column);
/* Returns the SQL type with which pgcdc declares a column of this storage class. */
const char *storage_class_get_type(enum storage_class storage);
/* Returns the binding for a column of `declared_type`. The caller frees its `type_mismatch`. */
struct value_binding value_binding_new(const struct target_table *table,
                                       const struct column *column, const char *declared_type);

/* Binds `value`, or NULL if it is absent. The bound copy lasts until sqlite->arena is reset. */
bool sqlite_bind_value(struct sqlite_target *sqlite, sqlite3_stmt *statement, int index,
                       struct value_binding binding, struct value value, struct error *err);
/* Appends a result column as JSON that sqlite_bind_value() would store in the same way. */
void sqlite_read_value(sqlite3_stmt *statement, int column, struct value_binding binding,
                       struct buf *out);

#endif
