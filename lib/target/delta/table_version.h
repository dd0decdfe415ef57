/* The contents of a Delta table at one moment: its columns and its data files. No I/O. */
#ifndef PGCDC_TARGET_DELTA_TABLE_VERSION_H
#define PGCDC_TARGET_DELTA_TABLE_VERSION_H

#include "parquet/format.h"

enum { KEY_PREFIX_SIZE = 32 };

/* The first bytes of a key, in an encoding under which memcmp() keeps adjacent keys close. */
struct key_prefix {
    char bytes[KEY_PREFIX_SIZE];
};

/* An immutable, reference-counted description of a Parquet file. It owns its strings. */
struct data_file {
    int reference_count;
    char *name; /* within the table's directory; later files sort later */
    uint64_t size;
    int64_t modified_ms;
    bool is_full;     /* it has too many rows to be joined with others */
    char *statistics; /* Delta's `stats` */
    char *key_names;  /* of the key that min_key and max_key bound; NULL if there is none */
    struct key_prefix min_key;
    struct key_prefix max_key;
};

/* Returns a new file with one reference, whose members the caller fills. */
struct data_file *data_file_new(void);
struct data_file *data_file_ref(struct data_file *file);
void data_file_unref(struct data_file *file);

/* Holds a reference to each file. Zeroed is empty. */
struct data_file_list {
    struct data_file **items;
    size_t count;
    size_t capacity;
};

/* Appends `file`, and steals the reference. */
void data_file_list_append(struct data_file_list *list, struct data_file *file);
/* Releases `list` and moves the files of `replacement` into it, sorted. */
void data_file_list_replace(struct data_file_list *list, struct data_file_list *replacement);
/* Sorts the files by name. */
void data_file_list_sort(struct data_file_list *list);
/* Returns the index of the file `name` in a sorted list, or -1. */
ptrdiff_t data_file_list_find(const struct data_file_list *list, const char *name);
void data_file_list_release(struct data_file_list *list);

/* Owns its members. Zeroed is a table that does not exist. */
struct table_version {
    char *owner; /* a feed id; NULL after the table was renamed */
    struct parquet_field *columns;
    size_t column_count;
    size_t *key; /* the indexes of the key's columns; not stored in the log */
    size_t key_count;
    struct data_file_list files; /* sorted */
    bool is_staged;              /* it is an incomplete copy, which readers must not see */
};

/* Appends a column with a copy of `name`. */
void table_version_add_column(struct table_version *version, const char *name,
                              struct datum_type type);
/* Returns the index of the column `name`, or -1. */
int table_version_find_column(const struct table_version *version, const char *name);
/* Returns true if the owners and the names and types of the columns are equal. */
bool table_version_has_same_metadata(const struct table_version *a, const struct table_version *b);
bool table_version_has_same_key(const struct table_version *a, const struct table_version *b);
/* Returns a text that identifies the key's columns, or NULL without a key. The caller frees it. */
char *table_version_format_key_names(const struct table_version *version);
/* Returns the prefix of the key of `row`. */
struct key_prefix table_version_get_key_prefix(const struct table_version *version,
                                               struct span row);
struct table_version table_version_copy(const struct table_version *version);
void table_version_release(struct table_version *version);

/* Returns the datum of column `index` in `row`. */
static inline struct datum row_get_datum(struct span row, size_t index)
{
    while (index--)
        datum_consume(&row);
    return datum_consume(&row);
}

#endif
