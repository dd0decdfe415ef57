/* Looks up the keys of a batch in one query, and replays the operations against the result. */
#include "target/postgres/key_lookup.h"

#include "target/postgres/range_prefilter.h"

#define SQL_FOUND "s.n, t.tableoid, t.ctid"
/* The result columns of the lookup. The last ones exist only if the policy versions rows. */
enum { FOUND_KEY_INDEX, FOUND_TABLEOID, FOUND_CTID, FOUND_ROW_VERSION };

/* What the target has under one key, after the operations that were replayed so far. */
struct key_state {
    struct key_state *canonical; /* itself, or the state of an equal key with another text */
    struct row_version row;
    bool is_deferred; /* a change of this key waits for the key change buffer */
};

struct row_version key_lookup_parse_version(const struct db_result *result, int row,
                                            int first_column)
{
    return (struct row_version){
        .exists = true,
        .is_tombstone = db_get_bool(result, row, first_column + METADATA_DELETED),
        .position = {(lsn_t)db_get_int(result, row, first_column + METADATA_COMMIT_LSN),
                     (lsn_t)db_get_int(result, row, first_column + METADATA_LSN),
                     (uint64_t)db_get_int(result, row, first_column + METADATA_SEQ)}};
}

/* Returns the state of `key`. For a new key, it creates one and adds the key to lookup->keys. */
static struct key_state *get_key_state(struct key_lookup *lookup, const struct table_schema *schema,
                                       const struct row_operation *operation,
                                       const struct value *key)
{
    struct key_state **slot = (struct key_state **)map_put(
        &lookup->key_states, row_get_identity(schema, key, &lookup->scratch));

    if (!*slot) {
        *slot = arena_alloc(&lookup->arena, sizeof **slot);
        **slot = (struct key_state){.canonical = *slot};
        row_operation_list_append(
            &lookup->keys, (struct row_operation){.match = key, .change = operation->change});
    }
    return (*slot)->canonical;
}

/* Records a row that the lookup found. Keys that found the same row share one state. */
static void record_found_row(struct key_lookup *lookup, const struct table_schema *schema,
                             const struct db_result *result, int row)
{
    const struct row_operation *key = &lookup->keys.items[db_get_int(result, row, FOUND_KEY_INDEX)];
    struct key_state *state = get_key_state(lookup, schema, key, key->match);

    state->row = db_get_column_count(result) > FOUND_ROW_VERSION
                     ? key_lookup_parse_version(result, row, FOUND_ROW_VERSION)
                     : (struct row_version){.exists = true};

    /* The prefix separates locations from keys, as UTF-8 never has this byte. */
    lookup->scratch.len = 0;
    buf_add_char(&lookup->scratch, '\xFE');
    buf_add_text(&lookup->scratch, db_get_text(result, row, FOUND_TABLEOID));
    buf_add_text(&lookup->scratch, db_get_text(result, row, FOUND_CTID));

    struct key_state **first =
        (struct key_state **)map_put(&lookup->key_states, buf_get_span(&lookup->scratch));
    if (!*first)
        *first = state;
    state->canonical = *first;
}

static bool query_keys(struct key_lookup *lookup, struct bulk_dml *dml, struct error *err)
{
    if (!range_prefilter_remove_absent(dml, &lookup->keys, err))
        return false;
    if (!lookup->keys.count)
        return true;

    struct operation_slice keys = operation_slice_from_list(&lookup->keys);

    if (!prefetcher_begin_slice(dml->prefetcher, dml->table, &keys, false, err))
        return false;
    bulk_dml_begin_match(dml, keys);

    struct db_result *result = bulk_dml_select_matches(
        dml, dml->policy->versions_rows ? SQL_FOUND ", " SQL_ROW_VERSION : SQL_FOUND, err);
    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++)
        record_found_row(lookup, dml->table->schema, result, row);
    db_result_free(result);
    return true;
}

/* Drops an operation that is not newer than its row, defers one that lacks values, or emits it. */
static void rewrite_versioned(struct key_state *key, struct row_operation operation,
                              struct row_operation_list *output, struct row_change_list *deferred)
{
    const struct row_change *change = operation.change;
    struct row_version *row = &key->row;

    if (row->exists && change_position_compare(change->position, row->position) <= 0)
        return;
    key->is_deferred |= operation.is_partial && (!row->exists || row->is_tombstone);
    if (key->is_deferred) {
        row_change_list_append(deferred, change);
        return;
    }
    operation.match = row->exists ? operation.values : NULL;
    row_operation_list_append(output, operation);
    *row = (struct row_version){true, change->op == 'd', change->position};
}

/* Emits `operation` as an upsert. `old_row` and `new_row` differ only for a key change. */
static bool rewrite_as_upsert(struct row_version *old_row, struct row_version *new_row,
                              struct row_operation operation, struct row_operation_list *output,
                              struct error *err)
{
    if (!operation.values) {
        if (old_row->exists)
            row_operation_list_append(output, operation);
        old_row->exists = false;
        return true;
    }
    if (!operation.match || !old_row->exists) {
        if (operation.is_partial && !new_row->exists)
            return row_change_handle_missing_row(operation.change, err);
        operation.match = new_row->exists ? operation.values : NULL;
        operation.changes_key = false;
    } else if (new_row != old_row && new_row->exists) {
        /* The row that has the new key is deleted first. */
        row_operation_list_append(
            output, (struct row_operation){.match = operation.values, .change = operation.change});
    }
    row_operation_list_append(output, operation);
    old_row->exists = false;
    new_row->exists = true;
    return true;
}

/* Returns the key that the row has before `operation`, or that an insert gives it. */
static const struct value *get_old_key(const struct row_operation *operation)
{
    return operation->match ? operation->match : operation->values;
}

bool key_lookup_rewrite(struct key_lookup *lookup, struct bulk_dml *dml,
                        const struct row_operation_list *input, struct row_operation_list *output,
                        struct row_change_list *deferred, struct error *err)
{
    const struct table_schema *schema = dml->table->schema;
    const struct row_operation *end = input->items + input->count;

    map_clear(&lookup->key_states);
    arena_reset(&lookup->arena);
    lookup->keys.count = output->count = 0;
    for (const struct row_operation *operation = input->items; operation < end; operation++) {
        get_key_state(lookup, schema, operation, get_old_key(operation));
        if (operation->changes_key)
            get_key_state(lookup, schema, operation, operation->values);
    }
    if (!query_keys(lookup, dml, err))
        return false;
    for (const struct row_operation *operation = input->items; operation < end; operation++) {
        struct key_state *old_key =
            get_key_state(lookup, schema, operation, get_old_key(operation));
        struct key_state *new_key =
            operation->changes_key ? get_key_state(lookup, schema, operation, operation->values)
                                   : old_key;

        if (dml->policy->versions_rows)
            rewrite_versioned(old_key, *operation, output, deferred);
        else if (!rewrite_as_upsert(&old_key->row, &new_key->row, *operation, output, err))
            return false;
    }
    return true;
}

void key_lookup_release(struct key_lookup *lookup)
{
    map_release(&lookup->key_states);
    arena_release(&lookup->arena);
    buf_release(&lookup->scratch);
    row_operation_list_release(&lookup->keys);
}
