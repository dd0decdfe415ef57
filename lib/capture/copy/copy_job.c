#include "capture/copy/copy_job.h"

#include <stdlib.h>

enum {
    /* This bounds the memory. Beyond it, the copy continues under a new snapshot. */
    MAX_CHANGED_KEYS = 500000,
    SPOOL_READ_AHEAD = 256 * 1024,
};

/* Precedes each line in the spool. */
struct spool_header {
    lsn_t commit_lsn;
    uint64_t length; /* with the newline */
};

static bool has_key(const struct copy_job *copy)
{
    return copy->schema->key_count > 0;
}

static void release_changed_keys(struct copy_job *copy)
{
    map_release(&copy->changed_keys);
    arena_release(&copy->changed_key_lsns);
}

static void release_spool(struct copy_job *copy)
{
    spool_release(&copy->spool);
    buf_release(&copy->spool_view.bytes);
    copy->spool_view = (struct spool_view){.read_ahead = SPOOL_READ_AHEAD};
    copy->spool_offset = 0;
}

struct copy_job *copy_set_add(struct copy_set *set, const struct table_schema *schema)
{
    struct copy_job *copy = mem_alloc_zeroed(1, sizeof *copy);

    *copy = (struct copy_job){
        .oid = schema->oid, .schema = table_schema_ref(schema), .needs_marker = true};
    set->items = mem_grow(set->items, &set->capacity, set->count + 1, sizeof(struct copy_job *));
    set->items[set->count++] = copy;
    *map_put(&set->items_by_oid, MAP_KEY(copy->oid)) = copy;
    return copy;
}

void copy_set_remove(struct copy_set *set, struct copy_job *copy)
{
    copy->phase = COPY_JOB_REMOVED;
    *map_put(&set->items_by_oid, MAP_KEY(copy->oid)) = NULL;
}

static void free_copy(struct copy_job *copy)
{
    release_changed_keys(copy);
    release_spool(copy);
    buf_release(&copy->key);
    table_schema_unref(copy->schema);
    free(copy->reason);
    free(copy->leaves);
    free(copy);
}

void copy_set_free_removed(struct copy_set *set)
{
    size_t kept_count = 0;

    for (size_t i = 0; i < set->count; i++) {
        if (set->items[i]->phase == COPY_JOB_REMOVED)
            free_copy(set->items[i]);
        else
            set->items[kept_count++] = set->items[i];
    }
    set->count = kept_count;
    if (!kept_count)
        map_release(&set->items_by_oid);
}

void copy_set_release(struct copy_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        free_copy(set->items[i]);
    free(set->items);
    map_release(&set->items_by_oid);
    *set = (struct copy_set){0};
}

void copy_job_set_reason(struct copy_job *copy, const char *reason)
{
    free(copy->reason);
    copy->reason = mem_copy_text(reason);
}

void copy_job_set_schema(struct copy_job *copy, const struct table_schema *schema)
{
    struct table_schema *reference = table_schema_ref(schema);

    table_schema_unref(copy->schema);
    copy->schema = reference;
}

static int compare_oids(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;

    return (left > right) - (left < right);
}

void copy_job_add_leaves(struct copy_job *copy, const uint32_t *leaves, size_t count)
{
    size_t total_count = copy->leaf_count + count;

    if (!count)
        return;
    copy->leaves = mem_resize(copy->leaves, total_count, sizeof *leaves);
    memcpy(copy->leaves + copy->leaf_count, leaves, count * sizeof *leaves);
    qsort(copy->leaves, total_count, sizeof *leaves, compare_oids);
    copy->leaf_count = 1;
    for (size_t i = 1; i < total_count; i++)
        if (copy->leaves[i] != copy->leaves[i - 1])
            copy->leaves[copy->leaf_count++] = copy->leaves[i];
}

bool copy_job_includes_leaf(const struct copy_job *copy, uint32_t oid)
{
    return !copy->leaf_count ||
           bsearch(&oid, copy->leaves, copy->leaf_count, sizeof oid, compare_oids) != NULL;
}

void copy_job_restart(struct copy_job *copy)
{
    copy->needs_marker = true;
    copy->cursor = (struct copy_cursor){.id = copy->cursor.id};
    copy->row_count = 0;
    release_spool(copy);
}

void copy_job_interrupt(struct copy_job *copy)
{
    if (!has_key(copy) && (copy->row_count > 0 || copy->phase == COPY_JOB_FINISHING))
        copy_job_restart(copy);
    copy->phase = COPY_JOB_PENDING;
    copy->snapshot_lsn = LSN_NONE;
    release_changed_keys(copy);
}

void copy_job_launch(struct copy_job *copy, const struct table_schema *schema, lsn_t launch_lsn)
{
    /* The sink's rows cannot be matched by another key than the one that they were written with. */
    if (!text_list_equals(copy->schema->key_names, schema->key_names))
        copy_job_restart(copy);
    copy_job_set_schema(copy, schema);
    copy->phase = COPY_JOB_READING;
    copy->launch_lsn = launch_lsn;
    copy->is_schema_written = false;
    release_spool(copy);
}

/* The stamps and numbers also reveal a column that was replaced by one of its name and type. */
static bool has_same_catalog_columns(const struct table_catalog *a, const struct table_catalog *b)
{
    return table_catalog_has_same_facts(
        &(struct table_catalog){
            .width = a->width, .columns = a->columns, .column_count = a->column_count},
        &(struct table_catalog){
            .width = b->width, .columns = b->columns, .column_count = b->column_count});
}

/* Returns true if each copied leaf of `earlier` has stayed attached up to `later`. */
static bool keeps_leaves(const struct copy_job *copy, const struct table_catalog *earlier,
                         const struct table_catalog *later)
{
    struct map later_by_oid = {0};
    bool is_kept = true;

    for (size_t i = 0; i < later->storage_count; i++)
        *map_put(&later_by_oid, MAP_KEY(later->storage[i].oid)) = (void *)&later->storage[i];
    for (size_t i = 0; is_kept && i < earlier->storage_count; i++) {
        const struct table_storage *leaf = &earlier->storage[i];
        const struct table_storage *later_leaf = map_get(&later_by_oid, MAP_KEY(leaf->oid));

        is_kept = !copy_job_includes_leaf(copy, leaf->oid) ||
                  (later_leaf && nullable_text_equals(leaf->link, later_leaf->link));
    }
    map_release(&later_by_oid);
    return is_kept;
}

bool copy_job_fits_schema(const struct copy_job *copy, const struct table_schema *later)
{
    const struct table_schema *schema = copy->schema;

    return later == schema || (later->catalog && later->oid == schema->oid &&
                               later->membership == schema->membership &&
                               table_schema_has_name(schema, later->nspname, later->relname) &&
                               text_list_equals(schema->key_names, later->key_names) &&
                               table_schema_has_same_columns(schema, later) &&
                               has_same_catalog_columns(schema->catalog, later->catalog) &&
                               keeps_leaves(copy, schema->catalog, later->catalog));
}

/* Once the sink has all rows, only a key change can reach a row whose values it lacks. */
bool copy_job_needs_reselect(const struct copy_job *copy, bool is_key_change)
{
    return has_key(copy) && !copy->needs_marker &&
           (copy->phase != COPY_JOB_FINISHING || is_key_change);
}

bool copy_job_spools_change(const struct copy_job *copy, uint32_t oid, lsn_t commit_lsn)
{
    return !has_key(copy) && !copy->needs_marker && commit_lsn >= copy->marker_lsn &&
           copy_job_includes_leaf(copy, oid);
}

bool copy_job_spool_row(struct copy_job *copy, const struct backfill_row_format *format,
                        struct change_source source, const struct captured_row *row,
                        struct error *err)
{
    struct buf *tail = &copy->spool.tail;
    struct spool_header header = {.commit_lsn = source.position.commit_lsn};
    size_t header_offset = tail->len;

    /* The changes of one chunk share their LSNs, so `seq` alone orders them. */
    source.position.seq = copy->spooled_count++;
    buf_add(tail, &header, sizeof header);
    if (!writer_write_row(format->writer, format->writer_table, &source, row, tail, err)) {
        tail->len = header_offset;
        return false;
    }
    header.length = tail->len - header_offset - sizeof header;
    memcpy(tail->data + header_offset, &header, sizeof header);
    return spool_spill(&copy->spool, err);
}

static void require_later_snapshot(struct copy_job *copy, lsn_t commit_lsn)
{
    copy->min_snapshot_lsn = lsn_max(copy->min_snapshot_lsn, commit_lsn + 1);
}

void copy_job_observe_row(struct copy_job *copy, const struct backfill_row_format *format,
                          lsn_t commit_lsn, const struct captured_row *row)
{
    if (copy->phase != COPY_JOB_READING || !has_key(copy) || commit_lsn < copy->launch_lsn)
        return;
    copy->key.len = 0;
    if (copy->changed_keys.count >= MAX_CHANGED_KEYS ||
        !text_list_equals(format->schema->key_names, copy->schema->key_names) ||
        !writer_write_key(format->writer, format->writer_table,
                          row->op == 'd' ? row->before : row->after, &copy->key) ||
        copy->key.data[0] != '{') {
        require_later_snapshot(copy, commit_lsn);
        return;
    }

    void **value = map_put(&copy->changed_keys, buf_get_span(&copy->key));

    if (!*value)
        *value = arena_alloc(&copy->changed_key_lsns, sizeof commit_lsn);
    *(lsn_t *)*value = commit_lsn;
}

void copy_job_observe_reselect(struct copy_job *copy, lsn_t commit_lsn, bool has_queried)
{
    copy->has_reselected = true;
    if (!has_queried && commit_lsn >= copy->marker_lsn)
        copy_job_restart(copy);
}

void copy_job_observe_truncate(struct copy_job *copy, uint32_t leaf, lsn_t commit_lsn)
{
    if (!leaf || copy_job_includes_leaf(copy, leaf))
        require_later_snapshot(copy, commit_lsn);
}

static void observe_schema(struct copy_job *copy, const struct table_schema *written)
{
    bool is_outdated =
        written->transaction.xid && written->transaction.commit_lsn < copy->launch_lsn;

    copy->min_position = lsn_max(copy->min_position, written->lsn);
    copy->is_schema_written = !is_outdated && copy_job_fits_schema(copy, written);
}

void copy_set_observe_event(struct copy_set *set, const struct event *event)
{
    const struct table_schema *schema = event->kind == EVENT_SCHEMA ? event->schema : NULL;
    struct copy_job *described = schema ? copy_set_find(set, schema->oid) : NULL;
    /* A schema from the WAL may have a name that has since passed to another table. */
    bool may_void_others = schema ? schema->transaction.xid != 0 : event->kind == EVENT_START;

    for (size_t i = 0; may_void_others && i < set->count; i++)
        if (!schema || strcmp(set->items[i]->schema->label, schema->label) == 0)
            set->items[i]->is_schema_written = false;
    if (described)
        observe_schema(described, schema);
}

void copy_job_write_row(struct copy_job *copy, struct span line,
                        const struct line_position *position, struct buf *out)
{
    const lsn_t *changed_lsn =
        copy->changed_keys.count ? map_get(&copy->changed_keys, change_line_get_key(line)) : NULL;

    copy->row_count++;
    if (!changed_lsn || *changed_lsn < copy->snapshot_lsn)
        change_line_append_at(line, position, out);
}

bool copy_job_has_spooled_changes(const struct copy_job *copy)
{
    return copy->spool_offset < spool_get_size(&copy->spool);
}

bool copy_job_write_spooled_change(struct copy_job *copy, const struct line_position *position,
                                   struct buf *out, struct error *err)
{
    struct spool_header header;
    const char *bytes =
        spool_read(&copy->spool, &copy->spool_view, copy->spool_offset, sizeof header, err);

    if (!bytes)
        return false;
    memcpy(&header, bytes, sizeof header);
    bytes = spool_read(&copy->spool, &copy->spool_view, copy->spool_offset + sizeof header,
                       header.length, err);
    if (!bytes)
        return false;
    if (header.commit_lsn >= copy->snapshot_lsn)
        change_line_append_at((struct span){bytes, header.length - 1}, position, out);
    copy->spool_offset += sizeof header + header.length;
    return true;
}
