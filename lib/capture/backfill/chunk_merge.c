#include "capture/backfill/chunk_merge.h"

#include <stdlib.h>

#include "base/map.h"
#include "pg/mvcc_snapshot.h"

enum { MAX_LOG_SIZE = 4 * 1024 * 1024 };

/* One allocation: this header, the new row of an update with its values, and the key. */
struct logged_change {
    struct logged_change *next;
    size_t size; /* of the allocation */
    uint32_t xid;
    char op;
    struct table_schema *schema; /* NULL for a truncate */
    struct span key;             /* empty for a truncate, and for a row without a key */
    struct cell cells[];
};

/* The combined effect of the logged changes on one key. */
struct key_effect {
    bool has_insert_or_delete;
    struct cell cells[]; /* each column's last updated value; CELL_ABSENT if it has none */
};

struct chunk_merger {
    struct logged_change *log; /* in commit order */
    struct logged_change **log_end;
    size_t log_size;
    struct mvcc_snapshot snapshot;
    bool has_snapshot;

    /* chunk_merger_build_index() sets these. */
    size_t column_count;
    struct map effects_by_key;
    struct arena effects;
};

struct chunk_merger *chunk_merger_new(void)
{
    struct chunk_merger *merger = mem_alloc_zeroed(1, sizeof *merger);

    merger->log_end = &merger->log;
    return merger;
}

/* Unlinks and frees the change at *link. The caller updates log_end. */
static void remove_change(struct chunk_merger *merger, struct logged_change **link)
{
    struct logged_change *change = *link;

    *link = change->next;
    merger->log_size -= change->size;
    table_schema_unref(change->schema);
    free(change);
}

void chunk_merger_free(struct chunk_merger *merger)
{
    if (!merger)
        return;
    while (merger->log)
        remove_change(merger, &merger->log);
    mvcc_snapshot_release(&merger->snapshot);
    map_release(&merger->effects_by_key);
    arena_release(&merger->effects);
    free(merger);
}

bool chunk_merger_is_visible(const struct chunk_merger *merger, uint32_t xid)
{
    return merger->has_snapshot && mvcc_snapshot_is_visible(&merger->snapshot, xid);
}

bool chunk_merger_log_row(struct chunk_merger *merger, uint32_t xid,
                          const struct table_schema *schema, struct span key,
                          const struct captured_row *row)
{
    if (chunk_merger_is_visible(merger, xid))
        return true;
    if (merger->log_size > MAX_LOG_SIZE)
        return false;

    size_t cell_count = row->op == 'u' ? schema->column_count : 0;
    size_t key_offset = sizeof(struct logged_change) + cells_get_copy_size(row->after, cell_count);
    struct logged_change *change = mem_alloc_zeroed(1, key_offset + key.len);
    char *key_copy = (char *)change + key_offset;

    change->size = key_offset + key.len;
    change->xid = xid;
    change->op = row->op;
    change->schema = table_schema_ref(schema);
    change->key = (struct span){key_copy, key.len};
    cells_copy(change->cells, row->after, cell_count);
    if (key.len)
        memcpy(key_copy, key.data, key.len);
    *merger->log_end = change;
    merger->log_end = &change->next;
    merger->log_size += change->size;
    return true;
}

bool chunk_merger_log_truncate(struct chunk_merger *merger, uint32_t xid)
{
    return chunk_merger_log_row(merger, xid, NULL, (struct span){0},
                                &(struct captured_row){.op = 't'});
}

bool chunk_merger_set_snapshot(struct chunk_merger *merger, const char *snapshot_text,
                               struct error *err)
{
    struct logged_change **link = &merger->log;

    merger->has_snapshot = mvcc_snapshot_parse(&merger->snapshot, snapshot_text, err);
    while (*link) {
        if (chunk_merger_is_visible(merger, (*link)->xid))
            remove_change(merger, link);
        else
            link = &(*link)->next;
    }
    merger->log_end = link;
    return merger->has_snapshot;
}

static struct key_effect *find_or_create_effect(struct chunk_merger *merger, struct span key)
{
    size_t size = sizeof(struct key_effect) + merger->column_count * sizeof(struct cell);
    void **effect = map_put(&merger->effects_by_key, key);

    if (!*effect)
        *effect = memset(arena_alloc(&merger->effects, size), 0, size);
    return *effect;
}

/* Returns the index of the column of `schema` with the name and type of `column`, or -1. */
static int find_matching_column(const struct table_schema *schema, const struct column *column,
                                size_t likely_index)
{
    int index = likely_index < schema->column_count &&
                        span_equal(column->name_span, schema->columns[likely_index].name_span)
                    ? (int)likely_index
                    : table_schema_find_column(schema, column->name_span);

    return index >= 0 && strcmp(column->type, schema->columns[index].type) == 0 ? index : -1;
}

/*
 * An update may lack TOAST values, so it is merged into the chunk's row. An insert or a delete
 * makes that row obsolete. Returns false if an updated column is not in `schema`.
 */
static bool index_change(struct chunk_merger *merger, const struct table_schema *schema,
                         const struct logged_change *change)
{
    struct key_effect *effect = find_or_create_effect(merger, change->key);

    effect->has_insert_or_delete |= change->op != 'u';
    for (size_t i = 0; !effect->has_insert_or_delete && i < change->schema->column_count; i++) {
        if (change->cells[i].kind == CELL_ABSENT || change->cells[i].kind == CELL_UNCHANGED)
            continue;

        int index = find_matching_column(schema, &change->schema->columns[i], i);

        if (index < 0)
            return false;
        effect->cells[index] = change->cells[i];
    }
    return true;
}

bool chunk_merger_build_index(struct chunk_merger *merger, const struct table_schema *schema)
{
    merger->column_count = schema->column_count;
    map_clear(&merger->effects_by_key);
    arena_reset(&merger->effects);
    for (const struct logged_change *change = merger->log; change; change = change->next)
        if (!change->key.len || !text_list_equals(change->schema->key_names, schema->key_names) ||
            !index_change(merger, schema, change))
            return false;
    return true;
}

bool chunk_merger_is_empty(const struct chunk_merger *merger)
{
    return merger->log == NULL;
}

bool chunk_merger_merge_row(const struct chunk_merger *merger, struct span key,
                            struct chunk_row *row)
{
    const struct key_effect *effect = map_get(&merger->effects_by_key, key);

    if (!effect)
        return true;
    if (effect->has_insert_or_delete || row->op == 'd')
        return false;
    for (size_t i = 0; i < merger->column_count; i++)
        if (effect->cells[i].kind != CELL_ABSENT)
            row->cells[i] = effect->cells[i];
    return true;
}

bool chunk_merger_has_insert_or_delete(const struct chunk_merger *merger, struct span key)
{
    const struct key_effect *effect = map_get(&merger->effects_by_key, key);

    return effect && effect->has_insert_or_delete;
}
