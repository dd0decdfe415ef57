/*
 * The schema of one table, as in a `schema` line. pgcdc-events(5) describes the members.
 *
 * A schema is immutable and reference-counted. To create or modify one, fill a draft, which is a
 * plain struct whose pointers are all borrowed, and pass it to table_schema_new():
 *
 *     struct table_schema draft = *schema;
 *     draft.catalog = NULL;
 *     modified = table_schema_new(&draft, err);
 *
 * Equal column arrays and equal catalogs exist once in the process, whichever schemas have them,
 * and a part that the draft has not replaced is not copied.
 *
 * A member `wire_layout` is private to lib/format. It records the member order and the unknown
 * members of the parsed JSON object. Leave it NULL in a new struct; comparisons ignore it. All
 * other strings are NULL, and all numbers 0, if the line does not have them.
 */
#ifndef PGCDC_MODEL_TABLE_SCHEMA_H
#define PGCDC_MODEL_TABLE_SCHEMA_H

#include "base/cli.h"
#include "types/codec.h"

enum { TABLE_MAX_COLUMNS = 1664 };

enum replica_identity {
    REPLICA_IDENTITY_UNKNOWN,
    REPLICA_IDENTITY_DEFAULT,
    REPLICA_IDENTITY_FULL,
    REPLICA_IDENTITY_INDEX,
    REPLICA_IDENTITY_NOTHING,
};

struct enum_type {
    const char *nspname;
    const char *name;
    struct text_list labels; /* in sort order */
    const char *wire_layout;
};

enum constraint_kind {
    CONSTRAINT_UNKNOWN,
    CONSTRAINT_CHECK,
    CONSTRAINT_FOREIGN_KEY,
    CONSTRAINT_EXCLUSION,
};

/* A constraint of a table or of a domain. Its expression is not described. */
struct constraint {
    const char *name;
    enum constraint_kind kind;
    int64_t stamp;      /* changes with its definition, but not with its name */
    const int *numbers; /* the attnums of the table's columns that it uses */
    size_t number_count;
    bool is_not_valid;
    const char *wire_layout;
};

enum user_type_kind {
    USER_TYPE_UNKNOWN,
    USER_TYPE_ENUM,
    USER_TYPE_COMPOSITE,
    USER_TYPE_RANGE,
    USER_TYPE_DOMAIN,
    USER_TYPE_EXTENSION,
};

/* An attribute of a composite type. */
struct type_attribute {
    const char *name;
    int number;
    const char *type; /* as format_type() prints it */
    int32_t typmod;
    const char *collation; /* qualified; NULL for that of its type */
    const char *wire_layout;
};

/* A type that is not built in. Its kind says which members are set. */
struct user_type {
    enum user_type_kind kind;
    const char *nspname;
    const char *name;
    const char *extension;
    const char *extension_nspname;
    struct text_list labels;
    const struct type_attribute *attributes;
    size_t attribute_count;
    const char *base; /* a domain's underlying type, or a range's subtype */
    int32_t typmod;   /* of `base` */
    const char *collation;
    const char *opclass;      /* of a range: qualified; NULL for the default */
    const char *subtype_diff; /* of a range: the name of a function in pg_catalog */
    const char *multirange_nspname;
    const char *multirange_name;
    bool not_null; /* of a domain, like `constraints` */
    const struct constraint *constraints;
    size_t constraint_count;
    const char *wire_layout;
};

/* A column of the rows that the schema describes. */
struct column {
    const char *name;
    const char *type; /* as format_type() prints it */
    const char *base; /* the same with domains resolved; in a draft, NULL means `type` */
    const struct enum_type *enum_type; /* if the base type is an enum or an array of one */
    /* The types that `type` is made of, each after those it uses. Empty if `enum_type` suffices. */
    const struct user_type *user_types;
    size_t user_type_count;
    uint32_t base_oid;
    int32_t typmod; /* of the base type; -1 for none */
    int number;     /* attnum; 0 until a sink has resolved it */
    bool embedded;  /* its JSON values are nested in the line */

    bool is_unproven; /* the last rows of an unpublished table lacked it, so it may be dropped */
    bool is_metadata; /* a _cdc_ column that the sink adds */
    const char *fill; /* of a metadata column: its value in older rows */

    /* These describe columns of topics that Debezium wrote. */
    bool is_guessed;        /* the type was guessed from one value */
    bool has_inferred_type; /* the type is that of the target's column */
    bool in_nanoseconds;

    /* table_schema_new() computes these. */
    bool is_array;
    bool in_key;
    struct span name_span;
    const struct codec *codec;

    const char *wire_layout;
};

/* The xmin of an enum label's catalog row, which changes when the label is renamed. */
struct label_stamp {
    uint32_t oid;
    int64_t stamp;
};

/* A published column as the source's catalog has it, which may be newer than the rows. */
struct catalog_column {
    const char *name;
    const char *type;
    const char *base;
    uint32_t base_oid;
    int number;
    int64_t stamp; /* changes when the type is altered */
    bool not_null;
    bool is_generated;
    const char *fill;   /* the value in rows that are older than the column */
    const char *fields; /* of a composite type: a text that changes with its attributes */
    const char *filter; /* from pgcdc-filter: a text that changes with the column's rule */
    const struct label_stamp *label_stamps;
    size_t label_stamp_count;
    const char *wire_layout;
};

struct dropped_column {
    int number;
    uint32_t xid; /* of the transaction that dropped it */
    const char *wire_layout;
};

/* A unique index that is neither partial nor on an expression. */
struct unique_index {
    const int *numbers; /* the attnums of its key columns */
    size_t count;
};

/* A view, trigger, rule or policy that depends on a table, or a foreign key that references it. */
struct dependent_object {
    int64_t digest; /* of its name, which a filter therefore need not remove */
    int64_t stamp;  /* of a foreign key: changes with its definition, but not with its name */
    const char *wire_layout;
};

/* A relation that stores rows: the table itself, or one of its leaf partitions. */
struct table_storage {
    const char *nspname;
    const char *relname;
    uint32_t oid;
    uint32_t file;            /* relfilenode */
    uint32_t toast;           /* the oid of its TOAST table */
    uint32_t sequence_file;   /* the relfilenode of a sequence that it owns */
    uint32_t xid;             /* of a transaction that may have truncated it */
    bool is_truncated;        /* a TRUNCATE created `file` */
    bool is_attached;         /* it was not created as a partition of a published root */
    bool is_implicit;         /* the publication includes it without naming it */
    bool is_via_root;         /* its changes are sent as those of an ancestor */
    bool is_fresh;            /* a leaf that was created as a partition, or is empty */
    const char *scope;        /* changes with its schema and its row filter */
    const char *link;         /* of a leaf: changes when it is attached */
    const char *bound;        /* of a leaf: describes its partition bounds */
    struct text_list parents; /* of a leaf: the names of the tables between the root and it */
    const char *wire_layout;
};

/* The version of the publication's row in pg_publication. */
struct publication_version {
    uint32_t oid;
    uint32_t owner;
    int64_t stamp; /* xmin */
    const char *options;
    int64_t item;       /* the row's item number in the first page; 0 if it is in another page */
    int64_t dead_items; /* the dead row versions before `item` */
    const char *wire_layout;
};

/* One old row of a table. It shows the value that an added column has in all older rows. */
struct row_sample {
    uint32_t xid;            /* of the transaction that wrote it */
    const int *null_numbers; /* the attnums of its columns that are null */
    size_t null_count;
    const char *wire_layout;
};

/* What the source's catalog said about a table at one position. */
struct table_catalog {
    lsn_t seen_at;
    uint32_t xmin; /* every transaction with an older xid had ended when it was read */
    const struct row_sample *sample; /* NULL unless the table was rewritten recently */
    int width;                       /* the highest attnum ever used */
    bool inherits;
    /* The partition keys have default operator classes and deterministic collations, in UTF-8. */
    bool has_standard_bounds;
    bool has_bytewise_bounds; /* and their collations order text by its bytes */
    bool has_unique;          /* false if the producer does not report unique indexes */
    const struct catalog_column *columns;
    size_t column_count;
    const struct dropped_column *dropped;
    size_t dropped_count;
    const struct table_storage *storage;
    size_t storage_count;
    const struct unique_index *unique;
    size_t unique_count;
    const struct dependent_object *dependents;
    size_t dependent_count;
    bool has_constraints; /* false if the producer does not report `constraints` */
    const struct constraint *constraints;
    size_t constraint_count;
    const struct publication_version *publication; /* NULL without a publication */
    const char *row_filter; /* from pgcdc-filter: a text that changes with the table's --where */
    const char *wire_layout;
};

/* The Kafka record from which the schema of a Debezium topic was derived. */
struct first_record {
    const char *topic;
    int32_t partition;
    int64_t offset;
    int64_t ts_ms;
    const char *wire_layout;
};

/* The transaction in which a schema was seen in the WAL. Zeroed if it is from the catalog alone. */
struct schema_transaction {
    uint32_t xid;
    lsn_t commit_lsn;
    bool has_truncate;      /* it truncated the table or a leaf */
    bool has_renamed_label; /* it used an enum label whose name another label has now */
};

struct table_schema {
    const char *nspname;
    const char *relname;
    uint32_t oid;
    uint32_t membership; /* 0 outside a publication */
    enum replica_identity replica_identity;
    struct text_list key_names; /* in key order; empty without a key */
    const struct column *columns;
    size_t column_count;
    const struct table_catalog *catalog; /* NULL if the table is no longer published */
    struct schema_transaction transaction;
    lsn_t lsn;          /* set if the line counts as a change at this commit_lsn */
    int64_t generation; /* set by pgcdc-kafka: orders the schemas of one table */
    int width;          /* set by a sink: the highest attnum that the table is known to have had */
    bool is_inferred;   /* derived from rows, not from a catalog */
    const struct first_record *first_record;

    /* table_schema_new() computes these. */
    const char *label; /* schema.table, quoted where SQL requires it, for messages and -t */
    const size_t *key; /* indexes into `columns`, in key order */
    size_t key_count;
    bool identity_full;
    bool key_is_unverified; /* only the catalog has it, so it may be newer than the rows */

    const char *wire_layout;
};

/*
 * Returns a new schema with one reference and the contents of `draft`. Returns NULL, with
 * STATUS_PERMANENT, if a name, a column or the key is invalid.
 */
struct table_schema *table_schema_new(const struct table_schema *draft, struct error *err);
/* Does the same for a draft that is made of validated parts, and asserts that it is valid. */
struct table_schema *table_schema_derive(const struct table_schema *draft);
/* Adds a reference to `schema`, which must not be a draft, and returns it. Accepts NULL. */
struct table_schema *table_schema_ref(const struct table_schema *schema);
/* Drops a reference, and frees the schema with the last one. Accepts NULL. */
void table_schema_unref(const struct table_schema *schema);
/* Returns a shallow copy of the columns for a draft, followed by `extra_count` zeroed ones. The
 * caller frees it. */
struct column *table_schema_copy_columns(const struct table_schema *schema, size_t extra_count);

/* Returns the index of the column `name`, or -1. */
int table_schema_find_column(const struct table_schema *schema, struct span name);
/* Returns true if the table is nspname.relname. */
bool table_schema_has_name(const struct table_schema *schema, const char *nspname,
                           const char *relname);
/* Returns true if a sink has resolved the column numbers, as in the lines of pgcdc-kafka. */
bool table_schema_is_resolved(const struct table_schema *schema);
/* Returns true if the table has a catalog and does not store its rows itself. */
bool table_schema_is_partitioned(const struct table_schema *schema);
/* Returns the position at which the catalog was read, or LSN_NONE without a catalog. */
lsn_t table_schema_get_seen_at(const struct table_schema *schema);
/* Returns the catalog's entry with the number of `column`, or NULL. */
const struct catalog_column *table_schema_get_catalog_column(const struct table_schema *schema,
                                                             const struct column *column);

/* These return the matching entry of `catalog`, or NULL. `catalog` may be NULL. */
const struct catalog_column *table_catalog_find_column(const struct table_catalog *catalog,
                                                       int number);
const struct catalog_column *table_catalog_find_column_by_name(const struct table_catalog *catalog,
                                                               const char *name);
const struct dropped_column *table_catalog_find_dropped(const struct table_catalog *catalog,
                                                        int number);
const struct table_storage *table_catalog_find_storage(const struct table_catalog *catalog,
                                                       uint32_t oid);
/* Returns `catalog`, or an empty catalog if it is NULL. */
const struct table_catalog *table_catalog_get_or_empty(const struct table_catalog *catalog);

/* Returns a deep copy of `storage`, which the caller passes to free(). */
struct table_storage *table_storage_copy(const struct table_storage *storage);

/* Returns true if all members are equal. */
bool table_schema_equals(const struct table_schema *a, const struct table_schema *b);
/* Returns true if the names, replica identities, keys and columns are equal, and
 * table_catalog_has_same_facts() holds. */
bool table_schema_has_same_definition(const struct table_schema *a, const struct table_schema *b);
/* Returns true if both have equal columns in the same order. */
bool table_schema_has_same_columns(const struct table_schema *a, const struct table_schema *b);
/* Returns true if both have columns of the same names, in any order. */
bool table_schema_has_same_column_names(const struct table_schema *a, const struct table_schema *b);
/* Returns true if the catalogs are equal except for `seen_at`, `xmin`, `sample` and `inherits`.
 * Accepts NULL. */
bool table_catalog_has_same_facts(const struct table_catalog *a, const struct table_catalog *b);
/* Returns true if the catalogs have equal `storage` arrays. Accepts NULL. */
bool table_catalog_has_same_storage(const struct table_catalog *a, const struct table_catalog *b);
/* Returns true if all members that table_schema_new() does not compute are equal. */
bool column_equals(const struct column *a, const struct column *b);
/* Returns true if the type of `column` is a composite type, or is made of one. */
bool column_has_composite(const struct column *column);
/* Returns true if both are NULL or have equal members. */
bool enum_type_equals(const struct enum_type *a, const struct enum_type *b);
/* Returns true if both are NULL, or the same text. */
bool nullable_text_equals(const char *a, const char *b);
/* Returns true if both lists have the same texts in the same order. */
bool text_list_equals(struct text_list a, struct text_list b);
/* Returns true if `list` has an item that equals `text`. */
bool text_list_contains(struct text_list list, const char *text);

/* Returns "default", "full", "index" or "nothing"; NULL for REPLICA_IDENTITY_UNKNOWN. */
const char *replica_identity_get_name(enum replica_identity identity);
/* Converts a value of pg_class.relreplident. */
enum replica_identity replica_identity_from_char(char relreplident);

#endif
