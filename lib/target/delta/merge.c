/*
 * The operations are first reduced in memory to the stored rows that they remove and the rows that
 * they leave. A row's identity is its key, or without a key its match columns, and then several
 * rows may have the same one.
 */
#include "target/delta/merge.h"

#include <stdlib.h>

#include "base/map.h"

struct new_row {
    struct span datums;
    struct new_row *next_equal; /* with the same identity, and earlier */
    struct new_row *next;       /* in the order of the operations */
    struct merge_entry *origin; /* the stored row that has its absent values; or NULL */
    bool is_pending;            /* it was neither replaced nor written */
    bool may_lack_origin;
};

/* What the operations do to one identity. */
struct merge_entry {
    struct new_row *last_row;
    struct new_row *dependent; /* the pending row whose origin this is */
    size_t removal_count;      /* how many stored rows with this identity are still to be removed */
    bool is_matched;           /* an update or a delete looked for it */
};

struct merge {
    struct merge_request *request;
    const struct table_version *version;
    bool *is_identity_column;
    struct parquet_field *identity_fields;
    size_t identity_field_count;
    size_t identity_end; /* 1 + the last identity column */

    struct arena arena;
    struct map entries; /* by identity: the datums of the identity columns in table order */
    struct new_row *first_row;
    struct new_row **row_link;
    struct key_prefix *keys; /* of the entries that may have a stored row, sorted */
    size_t key_count;
    size_t key_capacity;
    struct buf scratch;

    struct data_writer writer;
    bool is_file_affected;
};

struct merge_operation {
    int flags;
    struct datum match;
    struct datum row;
};

static struct merge_operation consume_operation(struct span *operations)
{
    struct merge_operation operation = {.flags = *operations->data};

    *operations = (struct span){operations->data + 1, operations->len - 1};
    operation.match = datum_consume(operations);
    operation.row = datum_consume(operations);
    return operation;
}

static void select_identity_columns(struct merge *merge)
{
    const struct table_version *version = merge->version;
    const bool *is_match_column = merge->request->is_match_column;

    merge->is_identity_column = mem_alloc_zeroed(version->column_count, sizeof(bool));
    merge->identity_fields =
        mem_alloc_zeroed(version->column_count, sizeof *merge->identity_fields);
    for (size_t i = 0; i < version->key_count; i++)
        merge->is_identity_column[version->key[i]] = true;
    for (size_t i = 0; i < version->column_count; i++) {
        merge->is_identity_column[i] |=
            !version->key_count && (!is_match_column || is_match_column[i]);
        if (merge->is_identity_column[i]) {
            merge->identity_fields[merge->identity_field_count++] = version->columns[i];
            merge->identity_end = i + 1;
        }
    }
}

/* Returns the identity of `row`, which is valid until the next use of merge->scratch. */
static struct span get_identity(struct merge *merge, struct span row)
{
    merge->scratch.len = 0;
    for (size_t i = 0; i < merge->identity_end; i++) {
        struct datum datum = datum_consume(&row);

        if (merge->is_identity_column[i])
            datum_add(&merge->scratch, datum);
    }
    return buf_get_span(&merge->scratch);
}

static struct merge_entry *get_entry(struct merge *merge, struct span row)
{
    void **slot = map_put(&merge->entries, get_identity(merge, row));

    if (!*slot)
        *slot = memset(arena_alloc(&merge->arena, sizeof(struct merge_entry)), 0,
                       sizeof(struct merge_entry));
    return *slot;
}

static void remove_stored_row(struct merge *merge, struct merge_entry *entry, struct span row)
{
    if (!merge->version->key_count) {
        entry->removal_count++;
        merge->key_count++;
    } else if (!entry->removal_count) {
        entry->removal_count = 1;
        merge->keys =
            mem_grow(merge->keys, &merge->key_capacity, merge->key_count + 1, sizeof *merge->keys);
        merge->keys[merge->key_count++] = table_version_get_key_prefix(merge->version, row);
    }
}

/* Returns `row` with its absent datums taken from `old_row`, in merge->scratch. Sets *is_partial if
 * some are absent there too. */
static struct span fill_absent_datums(struct merge *merge, struct span row, struct span old_row,
                                      bool *is_partial)
{
    merge->scratch.len = 0;
    *is_partial = false;
    while (row.len) {
        struct datum datum = datum_consume(&row);
        struct datum old_datum = datum_consume(&old_row);

        datum = datum.length == DATUM_ABSENT ? old_datum : datum;
        *is_partial |= datum.length == DATUM_ABSENT;
        datum_add(&merge->scratch, datum);
    }
    return buf_get_span(&merge->scratch);
}

/* Removes the row that `match` finds. A partial `row` gets its absent values from that row. */
static void remove_matched_row(struct merge *merge, struct span match, bool is_partial,
                               struct new_row *row)
{
    struct merge_entry *entry = get_entry(merge, match);
    struct new_row *old_row = entry->last_row;

    entry->is_matched = true;
    if (old_row) {
        old_row->is_pending = false;
        entry->last_row = old_row->next_equal;
        merge->request->is_ambiguous |= entry->last_row && merge->request->is_match_column;
        if (is_partial) {
            row->datums =
                arena_copy(&merge->arena,
                           fill_absent_datums(merge, row->datums, old_row->datums, &is_partial));
            row->origin = is_partial ? old_row->origin : NULL;
        }
    } else if (is_partial && entry->removal_count) {
        merge->request->lacks_row |= !row->may_lack_origin;
        row->is_pending = false;
    } else {
        remove_stored_row(merge, entry, match);
        row->origin = is_partial ? entry : NULL;
    }
}

static void reduce_operation(struct merge *merge, struct merge_operation operation)
{
    struct new_row draft = {datum_get_bytes(operation.row),
                            .is_pending = datum_is_set(operation.row),
                            .may_lack_origin = operation.flags & MERGE_MAY_LACK_ROW};

    if (datum_is_set(operation.match))
        remove_matched_row(merge, datum_get_bytes(operation.match), operation.flags & MERGE_PARTIAL,
                           &draft);
    if (!draft.is_pending)
        return;

    struct new_row *row = memcpy(arena_alloc(&merge->arena, sizeof draft), &draft, sizeof draft);
    struct merge_entry *entry = get_entry(merge, row->datums);

    *merge->row_link = row;
    merge->row_link = &row->next;
    if (!merge->version->key_count)
        row->next_equal = entry->last_row;
    else if (entry->last_row)
        entry->last_row->is_pending = false;
    if (merge->version->key_count && !(operation.flags & MERGE_APPEND))
        remove_stored_row(merge, entry, row->datums);
    entry->last_row = row;
}

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct key_prefix));
}

static void reduce_operations(struct merge *merge)
{
    merge->row_link = &merge->first_row;
    for (struct span rest = merge->request->operations; rest.len;)
        reduce_operation(merge, consume_operation(&rest));
    for (struct new_row *row = merge->first_row; row; row = row->next)
        if (row->is_pending && row->origin)
            row->origin->dependent = row;
    if (merge->keys)
        qsort(merge->keys, merge->key_count, sizeof *merge->keys, compare_keys);
}

/* Returns false if the key range of `file` excludes every key that is looked for. */
static bool may_have_key(const struct merge *merge, const struct data_file *file,
                         const char *key_names)
{
    size_t low = 0;

    if (!merge->keys || !file->key_names || strcmp(file->key_names, key_names) != 0)
        return merge->key_count || merge->request->is_match_column;
    for (size_t high = merge->key_count; low < high;) {
        size_t middle = (low + high) / 2;

        if (compare_keys(&merge->keys[middle], &file->min_key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < merge->key_count && compare_keys(&merge->keys[low], &file->max_key) <= 0;
}

/* Returns the entry that removes the stored row with `identity`, or NULL if the row stays. */
static struct merge_entry *find_removal(struct merge *merge, struct span identity)
{
    struct merge_entry *entry = map_get(&merge->entries, identity);

    if (entry && entry->removal_count)
        return entry;
    merge->request->is_ambiguous |= entry && entry->is_matched && merge->request->is_match_column;
    return NULL;
}

static bool probe_identity(void *context, struct span identity, struct error *err)
{
    struct merge *merge = context;

    (void)err;
    merge->is_file_affected = find_removal(merge, identity) != NULL;
    return true;
}

/* Copies a stored row, or writes its successor in its place, which keeps the keys clustered. */
static bool merge_stored_row(void *context, struct span stored_row, struct error *err)
{
    struct merge *merge = context;
    struct merge_entry *entry = find_removal(merge, get_identity(merge, stored_row));
    bool is_partial;

    if (!entry)
        return data_writer_add_row(&merge->writer, stored_row, err);
    entry->removal_count--;

    struct new_row *row = entry->dependent ? entry->dependent : entry->last_row;
    if (!row || !row->is_pending || (row->origin && row->origin != entry))
        return true;
    row->is_pending = false;
    return data_writer_add_row(
        &merge->writer,
        row->origin ? fill_absent_datums(merge, row->datums, stored_row, &is_partial) : row->datums,
        err);
}

static bool merge_file(struct merge *merge, struct data_file *file, const char *key_names,
                       struct error *err)
{
    const struct table_version *version = merge->version;
    struct parquet_scan probe = {merge->identity_fields, merge->identity_field_count,
                                 probe_identity, merge, &merge->is_file_affected};
    struct parquet_scan rewrite = {version->columns, version->column_count, merge_stored_row,
                                   .context = merge};

    merge->is_file_affected = false;
    if (may_have_key(merge, file, key_names) &&
        !data_directory_scan_file(merge->request->directory, file, &probe, err))
        return false;
    if (!merge->is_file_affected) {
        data_file_list_append(merge->writer.output, data_file_ref(file));
        return true;
    }
    return data_directory_scan_file(merge->request->directory, file, &rewrite, err) &&
           data_writer_finish_file(&merge->writer, err);
}

static bool merge_all_files(struct merge *merge, struct error *err)
{
    char *key_names = table_version_format_key_names(merge->version);
    bool ok = true;

    select_identity_columns(merge);
    reduce_operations(merge);
    for (size_t i = 0; ok && i < merge->version->files.count; i++)
        ok = merge_file(merge, merge->version->files.items[i], key_names, err);
    for (const struct new_row *row = merge->first_row; ok && row; row = row->next) {
        if (row->is_pending && row->origin)
            merge->request->lacks_row |= !row->may_lack_origin;
        else if (row->is_pending)
            ok = data_writer_add_row(&merge->writer, row->datums, err);
    }
    free(key_names);
    return ok;
}

static bool has_only_appends(struct span operations)
{
    while (operations.len)
        if (!(consume_operation(&operations).flags & MERGE_APPEND))
            return false;
    return true;
}

static bool append_all_rows(struct merge *merge, struct error *err)
{
    for (size_t i = 0; i < merge->version->files.count; i++)
        data_file_list_append(merge->writer.output, data_file_ref(merge->version->files.items[i]));
    for (struct span rest = merge->request->operations; rest.len;)
        if (!data_writer_add_row(&merge->writer, datum_get_bytes(consume_operation(&rest).row),
                                 err))
            return false;
    return true;
}

bool delta_merge_operations(struct merge_request *request, struct error *err)
{
    struct data_file_list files = {0};
    struct merge merge = {request, request->version,
                          .writer = {request->directory, request->version, .output = &files}};
    bool ok = (has_only_appends(request->operations) ? append_all_rows(&merge, err)
                                                     : merge_all_files(&merge, err)) &&
              data_writer_finish_file(&merge.writer, err);

    data_writer_release(&merge.writer);
    data_file_list_replace(&request->version->files, &files);
    arena_release(&merge.arena);
    map_release(&merge.entries);
    buf_release(&merge.scratch);
    free(merge.is_identity_column);
    free(merge.identity_fields);
    free(merge.keys);
    return ok;
}
