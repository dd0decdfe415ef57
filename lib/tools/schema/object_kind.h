/* The kinds of schema objects: how to read each from the catalog, and the DDL that changes it. */
#ifndef PGCDC_TOOLS_SCHEMA_OBJECT_KIND_H
#define PGCDC_TOOLS_SCHEMA_OBJECT_KIND_H

#include <stdbool.h>

/* Objects are created in this order, unless a dependency requires another. */
enum object_kind_id {
    KIND_SCHEMA,
    KIND_EXTENSION,
    KIND_ENUM,
    KIND_ENUM_LABEL,
    KIND_DOMAIN,
    KIND_COMPOSITE,
    KIND_DUMPED,
    KIND_SEQUENCE,
    KIND_FUNCTION,
    KIND_PROCEDURE,
    KIND_DOMAIN_DEFAULT,
    KIND_DOMAIN_NOT_NULL,
    KIND_TABLE,
    KIND_COLUMN,
    KIND_GENERATED_COLUMN,
    KIND_COLLATION,
    KIND_DEFAULT,
    KIND_NOT_NULL,
    KIND_IDENTITY,
    KIND_SEQUENCE_OWNER,
    KIND_VIEW,
    KIND_MATERIALIZED_VIEW,
    KIND_VIEW_DEFAULT,
    KIND_DOMAIN_CHECK,
    KIND_KEY,
    KIND_UNIQUE_INDEX,
    KIND_INDEX,
    KIND_EXCLUSION,
    KIND_CHECK,
    KIND_FOREIGN_KEY,
    KIND_REPLICA_IDENTITY,
    KIND_STATISTICS,
    KIND_TRIGGER,
    KIND_TRIGGER_STATE,
    KIND_RULE,
    KIND_POLICY,
    KIND_ROW_SECURITY,
    KIND_FORCED_ROW_SECURITY,
    KIND_REFRESH,
    KIND_EVENT_TRIGGER,
    KIND_COMMENT,
    KIND_DEFINER_REVOKE,
    KIND_REVOKE,
    KIND_GRANT,
    KIND_DEFAULT_GRANT,
    KIND_OWNER,
    KIND_COUNT,
};

enum { MAX_STAGE_COUNT = 4 };

/* The temporary object of a probe. */
#define PROBE_NAME "pg_temp.pgcdc_probe"
/* The CHECK constraint that lets SET NOT NULL skip its scan under an exclusive lock. */
#define NOT_NULL_CHECK_NAME "pgcdc_not_null"

/* The members that end in _sql are templates for schema_object_render(), or NULL. */
struct object_kind {
    const char *name; /* for --exclude and messages; several kinds may share it */
    /*
     * Returns class_oid, oid, parent's class_oid, parent's oid, parent_name, name, definition,
     * detail and flags. It follows OBJECT_QUERY_PREFIX.
     */
    const char *query;
    const char *create_sql;                  /* NULL if pg_dump supplies the statement */
    const char *staged_sql[MAX_STAGE_COUNT]; /* create_sql as transactions that lock briefly */
    const char *cleanup_sql;                 /* undoes staged_sql after a failure */
    const char *replace_sql;                 /* changes the definition in place */
    const char *drop_sql;                    /* NULL if the object is never dropped */
    const char *rename_sql;                  /* precedes the new name */
    const char *validate_sql;
    const char *probe_sql; /* returns the definition as this server prints it */
    bool is_post_data;
    bool needs_current_rows; /* rows that are older than the object may violate it */
    bool builds_index;
    bool is_column_property; /* `name` is that of a column */
    bool is_annotation;      /* a comment, privilege or owner, which never prevents a DROP */
    bool has_signature;      /* replace_sql works only if the old `detail` starts the new one */
};

/* Common table expressions for object_kind.query. */
extern const char OBJECT_QUERY_PREFIX[];
extern const struct object_kind OBJECT_KINDS[KIND_COUNT];

#endif
