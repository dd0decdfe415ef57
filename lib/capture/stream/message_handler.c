/* The per-message path of the stream: from a pgoutput message to lines in the output's buffer. */
#include "capture/stream/message_handler.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/roles.h"

enum { EMITTER_CHECK_INTERVAL_MS = 100 };

/* Escaping makes a prefix up to six times as long, and a dead letter escapes it again. */
#define MAX_UNTRUSTED_MESSAGE_BYTES (64 * MIB)

void message_handler_init(struct message_handler *handler,
                          const struct message_handler_context *context)
{
    *handler = (struct message_handler){.context = *context};
}

void message_handler_release(struct message_handler *handler)
{
    pgoutput_release(&handler->message);
    free(handler->changed_tables);
    free(handler->cells);
}

static void reset_transaction(struct message_handler *handler)
{
    for (size_t i = 0; i < handler->changed_table_count; i++)
        handler->changed_tables[i]->change_count = 0;
    handler->changed_table_count = 0;
    handler->change_count = 0;
    handler->state = STREAM_TRANSACTION_NONE;
}

void message_handler_abort_transaction(struct message_handler *handler)
{
    reset_transaction(handler);
}

void message_handler_start(struct message_handler *handler, lsn_t position,
                           struct backfill *backfill)
{
    reset_transaction(handler);
    handler->position = position;
    handler->backfill = backfill;
}

void message_handler_advance_position(struct message_handler *handler, lsn_t lsn)
{
    lsn_t end_lsn = handler->context.options->end_lsn;

    if (handler->state == STREAM_TRANSACTION_NONE)
        handler->position = lsn_max(handler->position, end_lsn ? lsn_min(lsn, end_lsn) : lsn);
}

/* Returns a `begin` or `commit` event for the open transaction, without counts. */
static struct event make_transaction_event(const struct message_handler *handler,
                                           enum event_kind kind)
{
    const struct change_source *change = &handler->last_change;

    return (struct event){
        .kind = kind,
        .transaction = {.xid = change->xid,
                        .commit_lsn = change->position.commit_lsn,
                        .ts_ms = change->ts_ms},
    };
}

/* For --transactions: writes `begin` before the first change, and counts changes by table. */
static void count_change(struct message_handler *handler, const struct relation *relation)
{
    if (handler->change_count == 0) {
        struct event begin = make_transaction_event(handler, EVENT_BEGIN);

        event_output_add_event(handler->context.output, &begin);
    }
    if (!relation || relation->output_table->change_count++ > 0)
        return;
    handler->changed_tables =
        mem_grow(handler->changed_tables, &handler->changed_table_capacity,
                 handler->changed_table_count + 1, sizeof(struct output_table *));
    handler->changed_tables[handler->changed_table_count++] = relation->output_table;
}

static void write_commit_event(struct message_handler *handler)
{
    struct event commit = make_transaction_event(handler, EVENT_COMMIT);
    struct table_change_count *counts =
        mem_alloc_zeroed(handler->changed_table_count + 1, sizeof *counts);

    for (size_t i = 0; i < handler->changed_table_count; i++) {
        const struct output_table *table = handler->changed_tables[i];

        counts[i] = (struct table_change_count){.nspname = table->nspname,
                                                .relname = table->relname,
                                                .change_count = table->change_count};
    }
    commit.transaction.change_count = handler->change_count;
    commit.transaction.tables = counts;
    commit.transaction.table_count = handler->changed_table_count;
    event_output_add_event(handler->context.output, &commit);
    free(counts);
}

/* Returns the source of the next change, at `lsn`. `relation` is NULL for a logical message. */
static inline struct change_source *begin_change(struct message_handler *handler,
                                                 const struct relation *relation, lsn_t lsn)
{
    struct change_source *change = &handler->last_change;
    struct change_position *position = &change->position;

    position->seq = handler->change_count && position->lsn == lsn ? position->seq + 1 : 0;
    position->lsn = lsn;
    change->partition = relation ? relation->partition_name : NULL;
    if (handler->context.options->transactions)
        count_change(handler, relation);
    handler->change_count++;
    metrics_count_row();
    return change;
}

static void handle_begin(struct message_handler *handler, const struct pgoutput_message *message)
{
    lsn_t end_lsn = handler->context.options->end_lsn;

    handler->last_change = (struct change_source){
        .position.commit_lsn = message->lsn, .xid = message->xid, .ts_ms = message->commit_ms};
    metrics_set_commit_time(message->commit_ms);
    if (end_lsn && message->lsn >= end_lsn)
        message_handler_advance_position(handler, message->lsn);
    else if (message->lsn < handler->position)
        handler->state = STREAM_TRANSACTION_SKIPPED;
    else
        handler->state = STREAM_TRANSACTION_OPEN;
}

static void handle_commit(struct message_handler *handler, const struct pgoutput_message *message)
{
    if (handler->change_count > 0 && handler->context.options->transactions)
        write_commit_event(handler);
    metrics_add_totals(0, 0, handler->change_count > 0);
    reset_transaction(handler);
    message_handler_advance_position(handler, message->end_lsn);
}

/* A second pgcdc-apply with the same --origin NAME uses the origin NAME.2, and so on. */
static bool matches_origin(const char *origin, const char *name)
{
    size_t len = strlen(name);

    if (strncmp(origin, name, len) != 0)
        return false;

    const char *suffix = origin + len;

    return !*suffix ||
           (suffix[0] == '.' && suffix[1] && !suffix[1 + strspn(suffix + 1, "0123456789")]);
}

static void handle_origin(struct message_handler *handler, const char *origin)
{
    const struct text_list *skipped = &handler->context.options->skipped_origins;

    for (size_t i = 0; handler->state == STREAM_TRANSACTION_OPEN && i < skipped->count; i++)
        if (!skipped->items[i] || matches_origin(origin, skipped->items[i]))
            handler->state = STREAM_TRANSACTION_SKIPPED;
}

/* Fills `row`, in schema order, from `tuple`. */
static inline void convert_tuple(const struct relation *relation,
                                 const struct pgoutput_tuple *tuple, struct cell *row)
{
    /* Via the root, an old tuple's kind reflects the root's replica identity, not its contents. */
    bool has_all_columns =
        tuple->kind == TUPLE_NEW ||
        (relation->is_via_root ? relation->schema->identity_full : tuple->kind == TUPLE_OLD);

    for (size_t i = 0; i < tuple->count; i++) {
        const struct pgoutput_datum *datum = &tuple->items[i];
        enum cell_kind kind = datum->kind == DATUM_BINARY      ? CELL_BINARY
                              : datum->kind == DATUM_TEXT      ? CELL_TEXT
                              : datum->kind == DATUM_UNCHANGED ? CELL_UNCHANGED
                              : has_all_columns                ? CELL_NULL
                                                               : CELL_ABSENT;

        row[relation->schema_indexes[i]] = (struct cell){datum->data, datum->len, (uint8_t)kind};
    }
}

static bool has_value(const struct cell *cell)
{
    return cell->kind == CELL_TEXT || cell->kind == CELL_BINARY;
}

/* Returns true if both rows have the whole key, and its values differ. */
static bool is_key_changed(const struct table_schema *schema, const struct cell *before,
                           const struct cell *after)
{
    bool is_changed = false;

    for (size_t i = 0; i < schema->key_count; i++) {
        const struct cell *old_cell = &before[schema->key[i]];
        const struct cell *new_cell = &after[schema->key[i]];

        if (!has_value(old_cell) || !has_value(new_cell))
            return false;
        is_changed |= !span_equal((struct span){old_cell->data, old_cell->len},
                                  (struct span){new_cell->data, new_cell->len});
    }
    return is_changed;
}

static inline bool write_row(struct message_handler *handler, const struct relation *relation,
                             lsn_t lsn, struct captured_row row, struct error *err)
{
    const struct message_handler_context *context = &handler->context;
    struct backfill_row_format format = {relation->schema, relation->writer_table, context->writer};
    struct copy_job *copy = copy_set_find(context->copies, relation->schema->oid);
    lsn_t commit_lsn = handler->last_change.position.commit_lsn;

    if (copy && copy_job_spools_change(copy, relation->message.oid, commit_lsn)) {
        struct change_source source = handler->last_change;

        source.partition = relation->partition_name;
        return copy_job_spool_row(copy, &format, source, &row, err);
    }

    const struct change_source *change = begin_change(handler, relation, lsn);

    if (!writer_write_row(context->writer, relation->writer_table, change, &row,
                          &context->output->buffer, err))
        return false;
    backfill_observe_row(handler->backfill, &format, change->xid, &row);
    if (copy)
        copy_job_observe_row(copy, &format, commit_lsn, &row);
    return true;
}

/* Fills the unchanged TOAST columns of `after` from the table, if a sink may lack their values. */
static bool reselect_if_needed(struct message_handler *handler, const struct relation *relation,
                               const struct cell *before, struct cell *after, struct error *err)
{
    const struct message_handler_context *context = &handler->context;
    struct copy_job *copy = copy_set_find(context->copies, relation->schema->oid);
    bool is_for_copy = copy && copy_job_needs_reselect(
                                   copy, before && is_key_changed(relation->schema, before, after));

    /* A row filter can turn an update into an insert, whose unchanged values no sink has. */
    if (!is_for_copy && !context->options->reselect && handler->message.kind != PGOUTPUT_INSERT)
        return true;
    if (!reselector_fill_row(context->reselector, relation, &handler->last_change, after, err))
        return false;
    if (is_for_copy)
        copy_job_observe_reselect(copy, handler->last_change.position.commit_lsn,
                                  reselector_has_queried(context->reselector));
    return true;
}

/* Fills the unchanged TOAST columns of `after` from `before`, which may be NULL, or from the table.
 */
static bool fill_unchanged_columns(struct message_handler *handler, const struct relation *relation,
                                   const struct cell *before, struct cell *after, struct error *err)
{
    bool has_unchanged = false;

    for (size_t i = 0; i < relation->message.column_count; i++) {
        if (after[i].kind == CELL_UNCHANGED && before && has_value(&before[i]))
            after[i] = before[i];
        has_unchanged |= after[i].kind == CELL_UNCHANGED;
    }
    return !has_unchanged || reselect_if_needed(handler, relation, before, after, err);
}

/*
 * Fills and returns `before` with the replica identity of `after`. A table whose leaves have keys
 * of their own has no key, so only the old row identifies a row, and the server omits an unchanged
 * one.
 */
static struct cell *copy_identity_columns(const struct relation *relation, const struct cell *after,
                                          struct cell *before)
{
    for (size_t i = 0; i < relation->message.column_count; i++)
        before[i] = relation->is_in_identity[i] ? after[i] : (struct cell){0};
    return before;
}

/* Writes an update, or a delete and an insert if it changes the key. */
static inline bool write_update(struct message_handler *handler, const struct relation *relation,
                                lsn_t lsn, const struct cell *before, const struct cell *after,
                                struct error *err)
{
    if (!before || !is_key_changed(relation->schema, before, after))
        return write_row(handler, relation, lsn,
                         (struct captured_row){'u', .before = before, .after = after}, err);
    return write_row(handler, relation, lsn,
                     (struct captured_row){'d', .before = before, .moved_to = after}, err) &&
           write_row(handler, relation, lsn,
                     (struct captured_row){'c', .after = after, .moved_from = before}, err);
}

/* Handles an Insert, Update or Delete message. */
static bool handle_row_change(struct message_handler *handler, lsn_t lsn, struct error *err)
{
    const struct pgoutput_message *message = &handler->message;
    struct relation_cache *cache = handler->context.relation_cache;
    struct relation *relation =
        relation_cache_prepare_change(cache, message->oid, &handler->last_change, err);

    if (!relation || !relation->is_selected)
        return relation != NULL;

    size_t column_count = relation->message.column_count;

    if ((message->old_row.kind && message->old_row.count != column_count) ||
        (message->new_row.kind && message->new_row.count != column_count))
        return error_set(err, STATUS_PERMANENT,
                         "the server sent a row that does not have the %zu columns of table %s",
                         column_count, relation->schema->label);
    if (!handler->cells || handler->cell_capacity < 2 * column_count)
        handler->cells = mem_grow(handler->cells, &handler->cell_capacity, 2 * column_count + 1,
                                  sizeof *handler->cells);

    struct cell *before = message->old_row.kind ? handler->cells : NULL;
    struct cell *after = handler->cells + column_count;

    if (before)
        convert_tuple(relation, &message->old_row, before);
    if (message->kind == PGOUTPUT_DELETE)
        return write_row(handler, relation, lsn, (struct captured_row){'d', .before = before}, err);
    convert_tuple(relation, &message->new_row, after);
    if (!fill_unchanged_columns(handler, relation, before, after, err))
        return false;
    if (relation->enum_labels.column_count > 0 &&
        !relation_cache_check_enum_labels(cache, relation, after, &handler->last_change, err))
        return false;
    if (message->kind == PGOUTPUT_INSERT)
        return write_row(handler, relation, lsn, (struct captured_row){'c', .after = after}, err);
    if (!before && !relation->schema->key_count)
        before = copy_identity_columns(relation, after, handler->cells);
    return write_update(handler, relation, lsn, before, after, err);
}

static bool handle_insert(struct message_handler *handler, lsn_t lsn, struct error *err)
{
    const struct message_handler_context *context = &handler->context;

    return handle_row_change(handler, lsn, err) &&
           (!context->options->signal_table ||
            backfill_hooks_handle_insert(context->backfill_hooks, &handler->message,
                                         handler->last_change.position.commit_lsn, err));
}

/* Returns true if the set `oids` has every leaf partition of `table`. */
static bool has_all_leaves(const struct map *oids, const struct table_schema *table)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(table->catalog);

    for (size_t i = 0; i < catalog->storage_count; i++)
        if (!map_get(oids, MAP_KEY(catalog->storage[i].oid)))
            return false;
    return true;
}

/* Writes the truncate of `relation`, or with `is_whole_table` of the table that it is a leaf of. */
static void write_truncate(struct message_handler *handler, const struct relation *relation,
                           lsn_t lsn, bool is_whole_table)
{
    const struct message_handler_context *context = &handler->context;
    struct change_source *change = begin_change(handler, relation, lsn);

    if (is_whole_table)
        change->partition = NULL;
    if (change->partition && context->file)
        output_file_observe_leaf_truncate(context->file, relation->schema,
                                          change->position.commit_lsn);
    writer_write_truncate(context->writer, relation->writer_table, change,
                          &context->output->buffer);
    backfill_observe_truncate(handler->backfill, relation->schema->oid, change->xid);

    struct copy_job *copy = copy_set_find(context->copies, relation->schema->oid);

    if (copy)
        copy_job_observe_truncate(copy, change->partition ? relation->message.oid : 0,
                                  change->position.commit_lsn);
}

/* Handles a Truncate message. The truncate of all leaves of a table is written as one change. */
static bool handle_truncate(struct message_handler *handler, lsn_t lsn, struct error *err)
{
    const struct pgoutput_message *message = &handler->message;
    struct map truncated_oids = {0};
    struct map written_root_oids = {0};
    bool ok = true;

    for (size_t i = 0; i < message->oid_count; i++)
        *map_put(&truncated_oids, MAP_KEY(message->oids[i])) = &message->oids[i];
    for (size_t i = 0; ok && i < message->oid_count; i++) {
        struct relation *relation = relation_cache_prepare_truncate(
            handler->context.relation_cache, message->oids[i], &handler->last_change, err);

        ok = relation != NULL;
        if (!ok || !relation->is_selected ||
            map_get(&written_root_oids, MAP_KEY(relation->schema->oid)))
            continue;

        bool is_whole_table =
            relation->partition_name && has_all_leaves(&truncated_oids, relation->schema);

        if (is_whole_table)
            *map_put(&written_root_oids, MAP_KEY(relation->schema->oid)) = relation;
        write_truncate(handler, relation, lsn, is_whole_table);
    }
    map_release(&truncated_oids);
    map_release(&written_root_oids);
    return ok;
}

/* Updates has_untrusted_emitter: whether a role without privileges can emit logical messages. */
static bool refresh_emitter_check(struct message_handler *handler, struct error *err)
{
    struct source *source = handler->context.source;
    char *role_name;

    if (clock_get_monotonic_ms() < handler->next_emitter_check_ms)
        return true;

    struct db *db = source_acquire_sql_db(source, err);

    if (!db || !roles_find_untrusted_emitter(db, source_get_publication(source), &role_name, err))
        return false;
    source_release_sql_db(source);
    if (role_name && !handler->has_untrusted_emitter)
        log_notice("logical messages are marked untrusted, because role %s can emit them",
                   role_name);
    handler->has_untrusted_emitter = role_name != NULL;
    handler->next_emitter_check_ms = clock_get_monotonic_ms() + EMITTER_CHECK_INTERVAL_MS;
    free(role_name);
    return true;
}

static void log_oversized_message(struct message_handler *handler)
{
    if (!handler->has_logged_oversized_message)
        log_warning("skipping the untrusted message at " LSN_FORMAT
                    ", and any later one larger than %s",
                    LSN_ARGS(handler->message.lsn), format_size(MAX_UNTRUSTED_MESSAGE_BYTES).text);
    handler->has_logged_oversized_message = true;
}

/* Writes a logical message, unless it is untrusted and so large that it could stop a sink. */
static bool write_logical_message(struct message_handler *handler, struct error *err)
{
    const struct message_handler_context *context = &handler->context;
    const struct pgoutput_message *message = &handler->message;

    if (!refresh_emitter_check(handler, err))
        return false;

    struct captured_message captured = {span_from_text(message->name), message->content,
                                        message->transactional, handler->has_untrusted_emitter};

    if (captured.is_untrusted &&
        (int64_t)(captured.prefix.len + captured.content.len) > MAX_UNTRUSTED_MESSAGE_BYTES) {
        log_oversized_message(handler);
        return true;
    }

    /* Outside a transaction, a message counts as committed just before the end of its record. */
    struct change_source change =
        message->transactional ? *begin_change(handler, NULL, message->lsn)
                               : (struct change_source){.position = {.commit_lsn = message->lsn - 1,
                                                                     .lsn = message->lsn},
                                                        .ts_ms = clock_get_wall_ms()};

    return writer_write_message(context->writer, &change, &captured, &context->output->buffer, err);
}

static bool handle_logical_message(struct message_handler *handler, struct error *err)
{
    const struct pgoutput_message *message = &handler->message;
    const struct stream_options *options = handler->context.options;
    bool is_own = strncmp(message->name, OWN_MESSAGE_PREFIX, strlen(OWN_MESSAGE_PREFIX)) == 0;
    bool is_selected = options->messages && !is_own;

    if (!message->transactional) {
        bool is_in_range = message->lsn > handler->position &&
                           (!options->end_lsn || message->lsn <= options->end_lsn);

        if (is_selected && is_in_range && !write_logical_message(handler, err))
            return false;
        if (strcmp(message->name, CHECKPOINT_MESSAGE_PREFIX) == 0)
            handler->requested_checkpoint_lsn = message->lsn;
        message_handler_advance_position(handler, message->lsn);
        return true;
    }
    if (handler->state != STREAM_TRANSACTION_OPEN)
        return true;
    if (is_own)
        return backfill_hooks_handle_message(handler->context.backfill_hooks, message,
                                             handler->last_change.position.commit_lsn, err);
    return !is_selected || write_logical_message(handler, err);
}

bool message_handler_handle_message(struct message_handler *handler, lsn_t lsn, struct span bytes,
                                    struct error *err)
{
    const struct pgoutput_message *message = &handler->message;
    bool is_skipped = handler->state != STREAM_TRANSACTION_OPEN;

    if (!pgoutput_decode(&handler->message, bytes, err))
        return false;
    /* The log gets only the Begin message of a transaction beyond --endpos, so it omits that one.
     */
    if (handler->state != STREAM_TRANSACTION_NONE || message->kind == PGOUTPUT_BEGIN)
        commit_log_add_message(handler->context.commit_log, message, handler->position);
    switch (message->kind) {
    case PGOUTPUT_INSERT:
        return is_skipped || handle_insert(handler, lsn, err);
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        return is_skipped || handle_row_change(handler, lsn, err);
    case PGOUTPUT_TRUNCATE:
        return is_skipped || handle_truncate(handler, lsn, err);
    case PGOUTPUT_RELATION:
        return relation_cache_add_relation(handler->context.relation_cache, message, err);
    case PGOUTPUT_TYPE:
        return relation_cache_add_type(handler->context.relation_cache, message, err);
    case PGOUTPUT_MESSAGE:
        return handle_logical_message(handler, err);
    case PGOUTPUT_BEGIN:
        handle_begin(handler, message);
        break;
    case PGOUTPUT_ORIGIN:
        handle_origin(handler, message->name);
        break;
    case PGOUTPUT_COMMIT:
        handle_commit(handler, message);
        break;
    }
    return true;
}
