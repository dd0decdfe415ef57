/* Computes the final document of each key, and buffers it in the write set. */
#include "target/kv/transaction.h"

#include <stdlib.h>

#include "apply/dead_letter_file.h"
#include "apply/superseded_updates.h"
#include "apply/values.h"
#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "model/schema_diff.h"
#include "target/kv/keyspace.h"

/* Rows with unchanged columns are large, so few are fetched at a time. */
enum { FETCH_BATCH_SIZE = 100 };

/* The stored documents that the next few partial changes are merged with. */
struct kv_prefetch {
    struct span keys[FETCH_BATCH_SIZE];
    size_t key_count;
    struct map documents; /* from key to struct span */
    struct arena arena;
};

void kv_transaction_reset(struct kv_transaction *transaction)
{
    write_set_reset(&transaction->write_set);
    transaction->has_changes = transaction->has_deletes = transaction->has_merges = false;
    transaction->cleared_count = 0;
    transaction->replaced_table_count = 0;
}

void kv_transaction_release(struct kv_transaction *transaction)
{
    write_set_release(&transaction->write_set);
    free(transaction->replaced_table_ids);
    buf_release(&transaction->key);
    buf_release(&transaction->document);
}

void kv_transaction_add_replaced_table(struct kv_transaction *transaction, int64_t table_id)
{
    transaction->replaced_table_ids =
        mem_grow(transaction->replaced_table_ids, &transaction->replaced_table_capacity,
                 transaction->replaced_table_count + 1, sizeof table_id);
    transaction->replaced_table_ids[transaction->replaced_table_count++] = table_id;
}

bool kv_transaction_replaces_table(const struct kv_transaction *transaction, int64_t table_id)
{
    for (size_t i = 0; i < transaction->replaced_table_count; i++)
        if (transaction->replaced_table_ids[i] == table_id)
            return true;
    return false;
}

/* Returns the key of `row`, which is valid until the next use of transaction->key. */
static struct span format_key(struct kv_transaction *transaction, struct kv_table *table,
                              const struct value *row)
{
    const struct kv_adapter *adapter = transaction->adapter;

    document_format_key(&table->codec, row, &transaction->key);
    if (adapter->ops->normalize_key)
        adapter->ops->normalize_key(&transaction->key);
    return buf_get_span(&transaction->key);
}

/* Adds a write to the write set. A `document` without data is a delete. */
static bool buffer_write(struct kv_transaction *transaction, struct keyspace *keyspace,
                         struct span key, struct span document, lsn_t commit_lsn, struct error *err)
{
    struct keyspace_transaction_state *state = keyspace_get_transaction_state(keyspace);

    if (state->first_write_offset == NO_PENDING_WRITES)
        state->first_write_offset = write_set_get_size(&transaction->write_set);
    transaction->has_deletes |= !document.data;
    return write_set_put(&transaction->write_set,
                         &(struct kv_item){keyspace, key, document, commit_lsn, false}, err);
}

static bool needs_old_document(const struct kv_transaction *transaction,
                               const struct row_change *change)
{
    return change->is_partial && !transaction->adapter->only_evicts;
}

/* Returns true if `change` is a row of a copy that may find its document stored already. */
static bool may_be_stored(const struct kv_transaction *transaction, const struct row_change *change)
{
    return change->op == 'r' && change->table->state->copy.is_replacing &&
           !transaction->adapter->only_evicts;
}

/* Sets `item` to the key that the row had before `change`, and its document if *is_buffered. */
static bool find_buffered_old_document(struct kv_transaction *transaction,
                                       const struct row_change *change, struct kv_item *item,
                                       bool *is_buffered, struct error *err)
{
    struct kv_table *table = change->table->driver_data;
    const struct value *old_row = change->old_values ? change->old_values : change->values;

    *item = (struct kv_item){.keyspace = table->keyspace,
                             .key = format_key(transaction, table, old_row)};
    return write_set_get(&transaction->write_set, item, is_buffered, err);
}

static bool store_prefetched_document(void *context, struct span key, struct span document,
                                      struct error *err)
{
    struct kv_prefetch *prefetch = context;
    struct span *copy = arena_alloc(&prefetch->arena, sizeof *copy);

    (void)err;
    *copy = arena_copy(&prefetch->arena, document);
    *map_put(&prefetch->documents, key) = copy;
    return true;
}

/* Fetches for the changes from `change` on, and sets *end to the first one that it has not covered.
 */
static bool prefetch_old_documents(struct kv_transaction *transaction, struct kv_prefetch *prefetch,
                                   const struct row_change *change, const struct row_change **end,
                                   struct error *err)
{
    struct kv_adapter *adapter = transaction->adapter;
    const struct kv_table *table = change->table->driver_data;

    prefetch->key_count = 0;
    map_clear(&prefetch->documents);
    arena_reset(&prefetch->arena);
    for (; change && prefetch->key_count < FETCH_BATCH_SIZE; change = change->next) {
        struct kv_item item;
        bool is_buffered;

        if (change->is_superseded ||
            (!needs_old_document(transaction, change) && !may_be_stored(transaction, change)))
            continue;
        if (!find_buffered_old_document(transaction, change, &item, &is_buffered, err))
            return false;
        if (!is_buffered)
            prefetch->keys[prefetch->key_count++] = arena_copy(&prefetch->arena, item.key);
    }
    *end = change;
    return !prefetch->key_count ||
           (adapter->ops->fetch(adapter, table->keyspace, prefetch->keys, prefetch->key_count,
                                store_prefetched_document, prefetch, err) &&
            wait_yield(err));
}

/* Merges a partial change with the old document into the codec's row. Clears *is_complete if a
 * value is still missing. */
static bool merge_with_old_document(struct kv_transaction *transaction,
                                    const struct kv_prefetch *prefetch,
                                    const struct row_change *change, bool *is_complete,
                                    struct error *err)
{
    struct kv_table *table = change->table->driver_data;
    struct value *row = table->codec.row;
    struct kv_item item;
    bool is_buffered;

    if (!find_buffered_old_document(transaction, change, &item, &is_buffered, err))
        return false;

    const struct span *stored = is_buffered ? NULL : map_get(&prefetch->documents, item.key);

    transaction->has_merges |= stored != NULL;
    document_parse(&table->codec, stored ? *stored : item.document);
    for (size_t i = 0; i < table->schema->column_count; i++) {
        if (change->values[i].kind != VALUE_ABSENT)
            row[i] = change->values[i];
        *is_complete &= row[i].kind != VALUE_ABSENT;
    }
    return *is_complete || row_change_handle_missing_row(change, err);
}

static bool check_row(struct kv_adapter *adapter, const struct keyspace *keyspace,
                      const struct value *row, struct error *err)
{
    return !keyspace->checks_rows || adapter->ops->check_row(adapter, keyspace, row, err);
}

static bool check_document_size(const struct kv_adapter *adapter, struct span document,
                                struct error *err)
{
    return !adapter->max_document_size || document.len <= adapter->max_document_size ||
           error_set(err, STATUS_PERMANENT, "the row has %s, which exceeds %s of the server",
                     format_size((int64_t)document.len).text, adapter->size_limit_name);
}

/* Sets *is_stored if the server has `document` for the row of `change`, and no write of it is
 * buffered. */
static bool check_is_stored(struct kv_transaction *transaction, const struct kv_prefetch *prefetch,
                            const struct row_change *change, struct span document, bool *is_stored,
                            struct error *err)
{
    struct kv_item item;
    bool is_buffered;

    if (!find_buffered_old_document(transaction, change, &item, &is_buffered, err))
        return false;

    const struct span *stored = is_buffered ? NULL : map_get(&prefetch->documents, item.key);
    *is_stored = stored && span_equal(*stored, document);
    return true;
}

static bool apply_change(struct kv_transaction *transaction, const struct kv_prefetch *prefetch,
                         const struct row_change *change, struct error *err)
{
    struct kv_table *table = change->table->driver_data;
    const struct value *row = change->is_partial ? table->codec.row : change->values;
    bool has_row = change->op != 'd' && !transaction->adapter->only_evicts;
    lsn_t commit_lsn = change->op == 'r' ? LSN_NONE : change->position.commit_lsn;
    struct span document = {0};
    bool is_stored = false;

    transaction->has_changes |= change->op != 'r';
    if (needs_old_document(transaction, change) &&
        !merge_with_old_document(transaction, prefetch, change, &has_row, err))
        return false;
    if (has_row) {
        document_format(&table->codec, row, &transaction->document);
        document = buf_get_span(&transaction->document);
        if (!check_row(transaction->adapter, table->keyspace, row, err) ||
            !check_document_size(transaction->adapter, document, err)) {
            row_change_add_error_context(change, err);
            return dead_letter_file_add_change(change->table->policy->dead_letters, change, err);
        }
    }
    if (change->op == 'u' && change->old_values &&
        !buffer_write(transaction, table->keyspace,
                      format_key(transaction, table, change->old_values), (struct span){0},
                      commit_lsn, err))
        return false;
    if (may_be_stored(transaction, change) &&
        !check_is_stored(transaction, prefetch, change, document, &is_stored, err))
        return false;

    struct span key = format_key(transaction, table, change->values);
    if (has_row && change->table->state->copy.is_replacing)
        key_recorder_add(transaction->key_recorder, change->table->state, key);
    return is_stored || buffer_write(transaction, table->keyspace, key, document, commit_lsn, err);
}

bool kv_transaction_write_batch(struct kv_transaction *transaction,
                                const struct change_batch *batch, struct error *err)
{
    struct kv_prefetch prefetch = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < batch->table_count; i++) {
        const struct row_change *prefetch_end = batch->tables[i]->first_change;
        const struct kv_table *table = batch->tables[i]->driver_data;

        /* Changes from a time without a key are discarded, or with --evict evict all keys. */
        if (!table->schema->key_count) {
            transaction->has_changes = true;
            ok = !transaction->adapter->only_evicts ||
                 kv_transaction_clear_keyspace(transaction, table->keyspace, err);
            continue;
        }
        mark_superseded_updates(batch->tables[i]);
        for (const struct row_change *change = prefetch_end; ok && change; change = change->next)
            ok = (change != prefetch_end ||
                  prefetch_old_documents(transaction, &prefetch, change, &prefetch_end, err)) &&
                 (change->is_superseded || apply_change(transaction, &prefetch, change, err));
    }
    map_release(&prefetch.documents);
    arena_release(&prefetch.arena);
    return ok;
}

/* Deletes every document of a keyspace, after passing it to `on_document`, which may be NULL. */
struct kv_clear_operation {
    struct kv_transaction *transaction;
    struct keyspace *keyspace;
    kv_document_fn *on_document;
    void *context;
    const struct row_predicate
        *predicate;               /* if set, only the documents that match it are deleted */
    struct document_codec *codec; /* for `predicate` */
};

static bool is_document_selected(const struct kv_clear_operation *clear, struct span document)
{
    if (clear->predicate)
        document_parse(clear->codec, document);
    return !clear->predicate || row_predicate_matches(clear->predicate, clear->codec->row);
}

static bool delete_document(struct kv_clear_operation *clear, struct span key, struct span document,
                            struct error *err)
{
    struct kv_transaction *transaction = clear->transaction;

    if (clear->on_document && !clear->on_document(clear->context, key, document, err))
        return false;
    /* `key` may point into the write set. */
    transaction->key.len = 0;
    buf_add_span(&transaction->key, key);
    return buffer_write(transaction, clear->keyspace, buf_get_span(&transaction->key),
                        (struct span){0}, LSN_NONE, err);
}

static bool delete_buffered_document(void *context, const struct kv_item *item, struct error *err)
{
    struct kv_clear_operation *clear = context;

    return item->keyspace != clear->keyspace || !item->document.data ||
           !is_document_selected(clear, item->document) ||
           delete_document(clear, item->key, item->document, err);
}

static bool delete_stored_document(void *context, struct span key, struct span document,
                                   struct error *err)
{
    struct kv_clear_operation *clear = context;
    struct kv_transaction *transaction = clear->transaction;
    struct kv_item item = {.keyspace = clear->keyspace, .key = key};
    bool is_buffered = false;

    if (!is_document_selected(clear, document))
        return true;
    transaction->cleared_count++;
    return ((!clear->on_document && !clear->predicate) ||
            write_set_get(&transaction->write_set, &item, &is_buffered, err)) &&
           (is_buffered || delete_document(clear, key, document, err));
}

static bool delete_all_documents(struct kv_clear_operation clear, struct error *err)
{
    struct kv_transaction *transaction = clear.transaction;
    struct kv_adapter *adapter = transaction->adapter;
    struct keyspace_transaction_state *state = keyspace_get_transaction_state(clear.keyspace);

    if (!write_set_for_each(&transaction->write_set, state->first_write_offset,
                            delete_buffered_document, &clear, err) ||
        (!state->is_fully_buffered &&
         !adapter->ops->scan(adapter, clear.keyspace, clear.on_document || clear.predicate,
                             delete_stored_document, &clear, NULL, err)))
        return false;
    state->is_fully_buffered |= !clear.predicate;
    return true;
}

bool kv_transaction_clear_keyspace(struct kv_transaction *transaction, struct keyspace *keyspace,
                                   struct error *err)
{
    return delete_all_documents((struct kv_clear_operation){transaction, .keyspace = keyspace},
                                err);
}

bool kv_transaction_delete_rows(struct kv_transaction *transaction, struct kv_table *table,
                                const struct row_predicate *predicate, struct error *err)
{
    return delete_all_documents((struct kv_clear_operation){transaction, table->keyspace,
                                                            .predicate = predicate,
                                                            .codec = &table->codec},
                                err);
}

bool kv_transaction_delete_keys(struct kv_transaction *transaction,
                                const struct target_table *table, const struct span *keys,
                                size_t count, struct error *err)
{
    struct kv_adapter *adapter = transaction->adapter;
    struct kv_table *kv_table = table->driver_data;
    struct row_predicate *scope =
        adapter->only_evicts ? NULL : partitions_build_copy_scope(table->state);
    struct kv_clear_operation clear = {transaction, kv_table->keyspace, .predicate = scope,
                                       .codec = &kv_table->codec};
    bool ok = true;

    for (size_t i = 0; ok && !scope && i < count; i++)
        ok = delete_stored_document(&clear, keys[i], (struct span){0}, err);
    for (size_t i = 0; ok && scope && i < count; i += FETCH_BATCH_SIZE)
        ok = adapter->ops->fetch(adapter, kv_table->keyspace, keys + i,
                                 count - i < FETCH_BATCH_SIZE ? count - i : FETCH_BATCH_SIZE,
                                 delete_stored_document, &clear, err);
    row_predicate_free(scope);
    return ok;
}

struct kv_migration {
    struct kv_transaction *transaction;
    struct kv_table *table;
    const struct schema_diff *diff;
    struct document_codec old_codec;
    struct value *missing_values; /* for each column: its value in rows that are older than it */
    struct buf *value_buffers;    /* for each column: holds that value, or a converted one */
    /* Separate from the write set, because a new key may equal an old one that is still unread. */
    struct write_set migrated;
};

/* Converts a timestamp to a timestamptz in UTC. The result may point into `out`. */
static struct value append_utc_suffix(struct value timestamp, struct buf *out)
{
    enum { TIME_SEPARATOR_OFFSET = sizeof "\"2000-01-01" - 1 };

    if (timestamp.kind != VALUE_STRING || timestamp.len <= TIME_SEPARATOR_OFFSET ||
        timestamp.data[TIME_SEPARATOR_OFFSET] != 'T')
        return timestamp;
    out->len = 0;
    buf_printf(out, "%.*sZ\"", (int)timestamp.len - 1, timestamp.data);
    return (struct value){out->data, (uint32_t)out->len, VALUE_STRING, timestamp.escaped};
}

/* A document that is not a complete row of the old schema is not this feed's, and is dropped. */
static bool migrate_document(void *context, struct span key, struct span document,
                             struct error *err)
{
    struct kv_migration *migration = context;
    struct kv_transaction *transaction = migration->transaction;
    struct kv_table *table = migration->table;
    struct value *row = table->codec.row;

    (void)key;
    document_parse(&migration->old_codec, document);
    for (size_t i = 0; i < table->schema->column_count; i++) {
        const struct column_diff *column = &migration->diff->columns[i];

        row[i] = column->old_column ? migration->old_codec.row[column->old_index]
                                    : migration->missing_values[i];
        if (row[i].kind == VALUE_ABSENT)
            return true;
        if (column->old_column &&
            column_gains_time_zone(column->old_column, &table->schema->columns[i]))
            row[i] = append_utc_suffix(row[i], &migration->value_buffers[i]);
    }
    document_format(&table->codec, row, &transaction->document);

    struct kv_item item = {.keyspace = table->keyspace,
                           .key = format_key(transaction, table, row),
                           .document = buf_get_span(&transaction->document)};
    return check_row(transaction->adapter, table->keyspace, row, err) &&
           write_set_put(&migration->migrated, &item, err);
}

static bool buffer_migrated_document(void *context, const struct kv_item *item, struct error *err)
{
    struct kv_migration *migration = context;

    return buffer_write(migration->transaction, migration->table->keyspace, item->key,
                        item->document, LSN_NONE, err);
}

static bool changes_documents(const struct schema_diff *diff)
{
    const struct table_schema *schema = diff->new_schema;

    if (diff->added_count || diff->dropped_count || diff->renamed_count || diff->is_key_changed ||
        diff->is_key_reordered)
        return true;
    for (size_t i = 0; i < schema->column_count; i++)
        if (column_gains_time_zone(diff->columns[i].old_column, &schema->columns[i]))
            return true;
    return false;
}

static bool rewrite_documents(struct kv_transaction *transaction, struct keyspace *old_keyspace,
                              struct kv_table *table, const struct schema_diff *diff,
                              struct error *err)
{
    const struct table_schema *schema = table->schema;
    struct kv_migration migration = {
        .transaction = transaction,
        .table = table,
        .diff = diff,
        .missing_values = mem_alloc_zeroed(schema->column_count, sizeof(struct value)),
        .value_buffers = mem_alloc_zeroed(schema->column_count, sizeof(struct buf)),
    };

    document_codec_init(&migration.old_codec, diff->old_schema);
    for (size_t i = 0; i < schema->column_count; i++)
        migration.missing_values[i] =
            column_get_missing_value(schema, &schema->columns[i], &migration.value_buffers[i]);

    struct kv_clear_operation clear = {transaction, old_keyspace, migrate_document,
                                       .context = &migration};
    bool ok = delete_all_documents(clear, err) &&
              write_set_for_each(&migration.migrated, 0, buffer_migrated_document, &migration, err);

    for (size_t i = 0; i < schema->column_count; i++)
        buf_release(&migration.value_buffers[i]);
    free(migration.value_buffers);
    free(migration.missing_values);
    document_codec_release(&migration.old_codec);
    write_set_release(&migration.migrated);
    return ok;
}

static bool apply_schema_diff(struct kv_transaction *transaction, struct keyspace *old_keyspace,
                              const struct target_table *target_table,
                              const struct schema_diff *diff, struct error *err)
{
    struct kv_table *table = target_table->driver_data;

    if (old_keyspace == table->keyspace && !changes_documents(diff))
        return true;
    if (target_table->policy->shares_tables) {
        log_warning("table %s was altered; its documents are shared, and so stay as they are",
                    target_table->schema->label);
        return true;
    }
    transaction->has_changes = true;
    if (transaction->adapter->only_evicts)
        return kv_transaction_clear_keyspace(transaction, old_keyspace, err);
    transaction->has_merges = true;
    return rewrite_documents(transaction, old_keyspace, table, diff, err);
}

bool kv_transaction_migrate_table(struct kv_transaction *transaction, struct keyspace *old_keyspace,
                                  const struct table_schema *old_schema,
                                  const struct target_table *table, struct error *err)
{
    struct schema_diff diff;

    schema_diff_init(&diff, old_schema, ((const struct kv_table *)table->driver_data)->schema);

    bool ok = apply_schema_diff(transaction, old_keyspace, table, &diff, err);
    schema_diff_release(&diff);
    return ok;
}
