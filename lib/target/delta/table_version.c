#include "target/delta/table_version.h"

#include <stdlib.h>

#include "model/table_schema.h"

struct data_file *data_file_new(void)
{
    return data_file_ref(mem_alloc_zeroed(1, sizeof(struct data_file)));
}

struct data_file *data_file_ref(struct data_file *file)
{
    file->reference_count++;
    return file;
}

void data_file_unref(struct data_file *file)
{
    if (--file->reference_count)
        return;
    free(file->name);
    free(file->statistics);
    free(file->key_names);
    free(file);
}

void data_file_list_append(struct data_file_list *list, struct data_file *file)
{
    list->items =
        mem_grow(list->items, &list->capacity, list->count + 1, sizeof(struct data_file *));
    list->items[list->count++] = file;
}

static int compare_name_with_file(const void *name, const void *item)
{
    return strcmp(name, (*(struct data_file *const *)item)->name);
}

static int compare_files(const void *a, const void *b)
{
    return compare_name_with_file((*(struct data_file *const *)a)->name, b);
}

void data_file_list_sort(struct data_file_list *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof(struct data_file *), compare_files);
}

void data_file_list_replace(struct data_file_list *list, struct data_file_list *replacement)
{
    data_file_list_release(list);
    *list = *replacement;
    *replacement = (struct data_file_list){0};
    data_file_list_sort(list);
}

ptrdiff_t data_file_list_find(const struct data_file_list *list, const char *name)
{
    struct data_file **item = list->count
                                  ? bsearch(name, list->items, list->count,
                                            sizeof(struct data_file *), compare_name_with_file)
                                  : NULL;

    return item ? item - list->items : -1;
}

void data_file_list_release(struct data_file_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        data_file_unref(list->items[i]);
    free(list->items);
    *list = (struct data_file_list){0};
}

void table_version_add_column(struct table_version *version, const char *name,
                              struct datum_type type)
{
    version->columns =
        mem_resize(version->columns, version->column_count + 1, sizeof *version->columns);
    version->columns[version->column_count++] =
        (struct parquet_field){mem_copy_text(name), .type = type};
}

int table_version_find_column(const struct table_version *version, const char *name)
{
    for (size_t i = 0; i < version->column_count; i++)
        if (strcmp(version->columns[i].name, name) == 0)
            return (int)i;
    return -1;
}

bool table_version_has_same_metadata(const struct table_version *a, const struct table_version *b)
{
    bool is_same = a->column_count == b->column_count && nullable_text_equals(a->owner, b->owner);

    for (size_t i = 0; is_same && i < a->column_count; i++)
        is_same = strcmp(a->columns[i].name, b->columns[i].name) == 0 &&
                  datum_type_equals(a->columns[i].type, b->columns[i].type);
    return is_same;
}

bool table_version_has_same_key(const struct table_version *a, const struct table_version *b)
{
    return a->key_count == b->key_count &&
           (!a->key_count || memcmp(a->key, b->key, a->key_count * sizeof *a->key) == 0);
}

char *table_version_format_key_names(const struct table_version *version)
{
    struct buf names = {0};

    for (size_t i = 0; i < version->key_count; i++) {
        buf_add_text(&names, i ? "," : "");
        buf_add_identifier(&names, version->columns[version->key[i]].name);
    }
    return version->key_count ? buf_detach(&names) : NULL;
}

struct key_prefix table_version_get_key_prefix(const struct table_version *version, struct span row)
{
    struct key_prefix prefix = {0};
    size_t length = 0;

    for (size_t i = 0; i < version->key_count; i++) {
        struct datum_type type = version->columns[version->key[i]].type;
        struct span bytes = datum_get_bytes(row_get_datum(row, version->key[i]));
        bool is_little_endian =
            !type.is_list && type.kind != DATUM_DECIMAL && datum_kind_get_size(type.kind);

        for (size_t k = 0; k < bytes.len && length < KEY_PREFIX_SIZE; k++)
            prefix.bytes[length++] = bytes.data[is_little_endian ? bytes.len - 1 - k : k];
    }
    return prefix;
}

struct table_version table_version_copy(const struct table_version *version)
{
    struct table_version copy = {
        .owner = mem_copy_text(version->owner),
        .key = mem_alloc_zeroed(version->key_count, sizeof *copy.key),
        .key_count = version->key_count,
        .is_staged = version->is_staged,
    };

    for (size_t i = 0; i < version->column_count; i++)
        table_version_add_column(&copy, version->columns[i].name, version->columns[i].type);
    for (size_t i = 0; i < version->key_count; i++)
        copy.key[i] = version->key[i];
    for (size_t i = 0; i < version->files.count; i++)
        data_file_list_append(&copy.files, data_file_ref(version->files.items[i]));
    return copy;
}

void table_version_release(struct table_version *version)
{
    for (size_t i = 0; i < version->column_count; i++)
        free((char *)version->columns[i].name);
    free(version->columns);
    free(version->owner);
    free(version->key);
    data_file_list_release(&version->files);
    *version = (struct table_version){0};
}
