/* The commit protocols of commit.h, and the cache of the ledger's stored table records. */
#include "target/kv/commit.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "state/ledger_json.h"
#include "target/kv/notes.h"

#define MAX_ATOMIC_SNAPSHOT_SIZE ((uint64_t)(128 * MIB))
#define DEFAULT_CHUNK_SIZE ((size_t)(16 * MIB))
#define JOURNAL_PAGE_SIZE ((size_t)(256 * KIB))

struct kv_stored_table {
    int64_t id;
    char *text;
};

struct kv_stored_table_list {
    struct kv_stored_table *items;
    size_t count;
    size_t capacity;
};

struct kv_committer {
    struct kv_adapter *adapter;
    struct kv_lease *lease;
    struct keyspace_registry *keyspaces;
    bool shares_tables;

    bool has_read_tables;
    struct kv_stored_table_list tables;
    int64_t tables_revision; /* of the state record, when `tables` was current */
};

static void release_table_list(struct kv_stored_table_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].text);
    free(list->items);
}

static void append_table(struct kv_stored_table_list *list, struct kv_stored_table table)
{
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof table);
    list->items[list->count++] = table;
}

struct kv_committer *kv_committer_new(struct kv_adapter *adapter, struct kv_lease *lease,
                                      struct keyspace_registry *keyspaces, bool shares_tables)
{
    struct kv_committer *committer = mem_alloc_zeroed(1, sizeof *committer);

    *committer = (struct kv_committer){adapter, lease, keyspaces, .shares_tables = shares_tables};
    return committer;
}

void kv_committer_free(struct kv_committer *committer)
{
    release_table_list(&committer->tables);
    free(committer);
}

/* Replaces or appends a table record, in the cache and among the state record's recent ones. */
static void set_table_record(struct kv_committer *committer, const struct table_record *table)
{
    struct kv_state_record *record = kv_lease_get_record(committer->lease);
    struct kv_stored_table_list *tables = &committer->tables;

    ASSERT(table->index <= tables->count);
    if (table->index == tables->count)
        append_table(tables, (struct kv_stored_table){0});

    struct kv_stored_table *cached = &tables->items[table->index];
    char *old_text = cached->text;

    cached->id = table->id;
    cached->text = mem_copy_text(table->text);
    free(old_text);
    kv_state_record_set_recent(record, table->index, table->text);
    record->table_count = tables->count;
    record->tables_revision = committer->tables_revision = committer->adapter->revision;
}

static struct table_state *parse_table_state(const struct kv_committer *committer, size_t index,
                                             struct error *err)
{
    return ledger_json_parse_table(span_from_text(committer->tables.items[index].text), err);
}

static void save_table_state(struct kv_committer *committer, size_t index,
                             const struct table_state *table)
{
    struct buf text = {0};

    ledger_json_write_table(table, &text);
    set_table_record(committer, &(struct table_record){table->id, index, buf_get_text(&text)});
    buf_release(&text);
}

static void mark_stale(struct table_state *table, const char *reason)
{
    if (!table->stale_reason)
        table->stale_reason = mem_copy_text(reason);
}

/* Copies the recent table records to their notes, and removes them from the state record. */
static bool move_recent_tables_to_notes(struct kv_committer *committer, struct error *err)
{
    struct kv_state_record *record = kv_lease_get_record(committer->lease);

    for (size_t i = 0; i < record->recent_table_count; i++)
        if (!kv_note_write_table(committer->adapter, kv_lease_get_feed_id(committer->lease),
                                 record->recent_tables[i].index, record->recent_tables[i].text,
                                 err))
            return false;
    kv_state_record_clear_recent(record);
    return true;
}

/* Refreshes the cache, unless the server has lost state that the cache still has. Sets
 * *is_state_lost if a note is missing. */
static bool read_tables(struct kv_committer *committer, bool *is_state_lost, struct error *err)
{
    const struct kv_state_record *record = kv_lease_get_record(committer->lease);
    struct kv_stored_table_list tables = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < record->table_count; i++) {
        char *text = mem_copy_text(kv_state_record_find_recent(record, i));

        ok = text || kv_note_read_table(committer->adapter, kv_lease_get_feed_id(committer->lease),
                                        i, &text, err);
        *is_state_lost |= ok && !text;
        if (text)
            append_table(&tables, (struct kv_stored_table){.text = text});
    }
    if (!ok || (*is_state_lost && committer->has_read_tables)) {
        release_table_list(&tables);
        return ok;
    }
    release_table_list(&committer->tables);
    committer->tables = tables;
    committer->tables_revision = record->tables_revision;
    committer->has_read_tables = true;
    return true;
}

/* Reserves the keyspace of a stored table, and marks the table stale if its documents are lost. */
static bool check_table(struct kv_committer *committer, size_t index, bool is_state_lost,
                        struct error *err)
{
    struct table_state *table = parse_table_state(committer, index, err);
    bool has_lost_rows = is_state_lost && !committer->adapter->only_evicts;
    bool is_modified = is_state_lost;
    bool ok = true;

    if (!table)
        return false;
    committer->tables.items[index].id = table->id;
    if (table->target_nspname && table->target_relname) {
        struct table_name name = {table->target_nspname, table->target_relname};
        struct keyspace *keyspace = keyspace_get_for_table(committer->keyspaces, name);

        keyspace_restore_reservation(keyspace, table);
        ok = keyspace_check_stored_identity(keyspace, table, &is_modified, err) &&
             (!has_lost_rows || committer->shares_tables || keyspace_claim(keyspace, false, err));
    }
    if (has_lost_rows)
        mark_stale(table, "was flushed from the target");
    if (is_modified)
        save_table_state(committer, index, table);
    table_state_free(table);
    return ok;
}

/* Reads and checks all table records. If the server has lost state, stores them again at once. */
static bool reload_tables(struct kv_committer *committer, struct error *err)
{
    bool is_state_lost = kv_lease_get_warnings(committer->lease).is_state_lost;

    if (!read_tables(committer, &is_state_lost, err))
        return false;
    kv_lease_get_record(committer->lease)->table_count = committer->tables.count;
    for (size_t i = 0; i < committer->tables.count; i++)
        if (!check_table(committer, i, is_state_lost, err))
            return false;
    return !is_state_lost || (keyspace_registry_write_owners(committer->keyspaces, err) &&
                              kv_lease_save(committer->lease, err));
}

static bool replay_journal_entry(void *context, const char *keyspace_name, struct kv_item item,
                                 struct error *err)
{
    struct kv_committer *committer = context;
    struct kv_adapter *adapter = committer->adapter;

    item.keyspace = keyspace_get_by_name(committer->keyspaces, keyspace_name);
    return adapter->ops->put(adapter, &item, err);
}

static bool delete_journal(struct kv_committer *committer, struct error *err)
{
    struct kv_state_record *record = kv_lease_get_record(committer->lease);

    for (int64_t i = 0; i < record->journal_page_count; i++)
        if (!kv_note_write_journal_page(committer->adapter, kv_lease_get_feed_id(committer->lease),
                                        i, NULL, err))
            return false;
    record->journal_page_count = 0;
    return true;
}

/* A missing page is no error, because pages are deleted only after all of them were applied. */
static bool replay_journal(struct kv_committer *committer, struct error *err)
{
    int64_t page_count = kv_lease_get_record(committer->lease)->journal_page_count;

    for (int64_t i = 0; i < page_count; i++)
        if (!kv_note_read_journal_page(committer->adapter, kv_lease_get_feed_id(committer->lease),
                                       i, replay_journal_entry, committer, err) ||
            !kv_adapter_flush_items(committer->adapter, err) ||
            !kv_lease_renew(committer->lease, err))
            return false;
    return !page_count || (delete_journal(committer, err) && kv_lease_save(committer->lease, err));
}

/* Fails if the feed's documents were written with another template or --evict setting. */
static bool check_stored_options(struct kv_committer *committer, struct error *err)
{
    const struct kv_state_record *record = kv_lease_get_record(committer->lease);
    const struct kv_adapter *adapter = committer->adapter;

    if (!record->template || (strcmp(record->template, adapter->template) == 0 &&
                              record->only_evicts == adapter->only_evicts))
        return true;
    error_set(err, STATUS_PERMANENT, "feed %s was written to the target in another way",
              kv_lease_get_feed_id(committer->lease));
    error_detail(err, "It had the template \"%s\"%s.", record->template,
                 record->only_evicts ? " and --evict" : "");
    return error_hint(err, "Give the same options again, or keep a second copy with --name.");
}

bool kv_committer_load(struct kv_committer *committer, bool must_reload,
                       struct stored_ledger *stored, struct error *err)
{
    const struct kv_state_record *record = kv_lease_get_record(committer->lease);
    struct kv_lease_warnings warnings = kv_lease_get_warnings(committer->lease);
    bool reloads_tables = must_reload || warnings.may_have_changed || warnings.is_state_lost ||
                          !committer->has_read_tables ||
                          committer->tables_revision != record->tables_revision;

    if (!check_stored_options(committer, err) || !replay_journal(committer, err) ||
        (reloads_tables && !reload_tables(committer, err)))
        return false;
    kv_lease_clear_warnings(committer->lease);
    if (!record->ledger_head)
        return true;
    stored_ledger_set_head(stored, span_from_text(record->ledger_head));
    stored->has_tables = reloads_tables;
    for (size_t i = 0; reloads_tables && i < committer->tables.count; i++)
        stored_ledger_add_table(stored, span_from_text(committer->tables.items[i].text));
    return true;
}

/* Sends the items of a write set to their keyspaces. */
struct kv_document_sender {
    struct kv_committer *committer;
    const struct kv_delivery_plan *plan;
    size_t chunk_bytes;
};

static bool send_document(void *context, const struct kv_item *item, struct error *err)
{
    struct kv_document_sender *sender = context;
    struct kv_committer *committer = sender->committer;
    struct kv_adapter *adapter = committer->adapter;

    if (!adapter->ops->put(adapter, item, err))
        return false;
    sender->chunk_bytes += item->key.len + item->document.len;
    if (!sender->plan->is_chunked || sender->chunk_bytes < sender->plan->chunk_size)
        return true;
    sender->chunk_bytes = 0;
    return kv_lease_save(committer->lease, err);
}

static bool send_documents(struct kv_committer *committer, const struct kv_delivery_plan *plan,
                           struct error *err)
{
    struct kv_document_sender sender = {committer, plan, 0};

    return write_set_for_each(plan->write_set, 0, send_document, &sender, err);
}

/* Sends the items of a write set to the journal. */
struct kv_journal_writer {
    struct kv_committer *committer;
    struct buf page;
    int64_t page_count;
};

static bool write_journal_page(struct kv_journal_writer *journal, struct error *err)
{
    struct kv_committer *committer = journal->committer;

    return kv_note_write_journal_page(committer->adapter, kv_lease_get_feed_id(committer->lease),
                                      journal->page_count++, &journal->page, err) &&
           kv_lease_renew(committer->lease, err);
}

static bool append_to_journal(void *context, const struct kv_item *item, struct error *err)
{
    struct kv_journal_writer *journal = context;

    kv_journal_page_append(&journal->page, item);
    if (item->document.len < JOURNAL_PAGE_SIZE)
        return journal->page.len < JOURNAL_PAGE_SIZE || write_journal_page(journal, err);
    /* The server may reject the page for this document's size, so it is flushed while the error can
     * still name the document. */
    if (write_journal_page(journal, err) &&
        kv_adapter_flush_items(journal->committer->adapter, err))
        return true;
    return !err->interrupted && error_context(err, "could not journal document \"%.*s\" of \"%s\"",
                                              SPAN_ARGS(item->key), item->keyspace->name);
}

/* Applies `update` to the state record in memory. */
static void stage_ledger_update(struct kv_committer *committer, const struct ledger_update *update)
{
    struct kv_state_record *record = kv_lease_get_record(committer->lease);

    free(record->template);
    record->template = mem_copy_text(committer->adapter->template);
    record->only_evicts = committer->adapter->only_evicts;
    free(record->ledger_head);
    record->ledger_head = mem_copy_text(update->head);
    for (size_t i = 0; i < update->changed_table_count; i++)
        set_table_record(committer, &update->changed_tables[i]);
}

static bool commit_with_journal(struct kv_committer *committer, const struct kv_delivery_plan *plan,
                                const struct ledger_update *update, struct error *err)
{
    struct kv_journal_writer journal = {.committer = committer};
    bool ok = write_set_for_each(plan->write_set, 0, append_to_journal, &journal, err) &&
              write_journal_page(&journal, err);

    buf_release(&journal.page);
    if (!ok)
        return false;
    stage_ledger_update(committer, update);
    kv_lease_get_record(committer->lease)->journal_page_count = journal.page_count;
    return kv_lease_save(committer->lease, err) && send_documents(committer, plan, err) &&
           kv_adapter_flush_items(committer->adapter, err) && delete_journal(committer, err) &&
           kv_lease_save_and_unlock(committer->lease, err);
}

/* Stores what a run after a crash must know before the first document is written: which feed owns
 * the keyspaces, and that the replaced tables are incomplete. */
static bool prepare_chunked_commit(struct kv_committer *committer,
                                   const struct kv_transaction *transaction, struct error *err)
{
    bool must_save = keyspace_registry_has_owner_changes(committer->keyspaces);

    for (size_t i = 0; transaction->replaced_table_count && i < committer->tables.count; i++) {
        if (!kv_transaction_replaces_table(transaction, committer->tables.items[i].id))
            continue;

        struct table_state *table = parse_table_state(committer, i, err);
        if (!table)
            return false;
        mark_stale(table, "was left half copied");
        save_table_state(committer, i, table);
        table_state_free(table);
        must_save = true;
    }
    return must_save ? kv_lease_save(committer->lease, err) : kv_lease_renew(committer->lease, err);
}

bool kv_committer_commit(struct kv_committer *committer, struct kv_transaction *transaction,
                         const struct ledger_update *update, struct error *err)
{
    struct kv_adapter *adapter = committer->adapter;
    uint64_t size = write_set_get_size(&transaction->write_set);
    bool is_snapshot = !transaction->has_changes;
    struct kv_delivery_plan plan = {
        .write_set = &transaction->write_set,
        .is_snapshot = is_snapshot,
        .is_idempotent = !transaction->has_merges,
        .replaced_count = transaction->cleared_count,
        .is_chunked = !adapter->is_atomic || (is_snapshot && size > MAX_ATOMIC_SNAPSHOT_SIZE),
        .chunk_size = DEFAULT_CHUNK_SIZE,
    };

    if (!key_recorder_prepare(transaction->key_recorder, err) ||
        (size && adapter->ops->plan_delivery &&
         !adapter->ops->plan_delivery(adapter, &plan, err)) ||
        !keyspace_registry_verify_identities(committer->keyspaces, err) ||
        !move_recent_tables_to_notes(committer, err) ||
        !keyspace_registry_write_owners(committer->keyspaces, err) ||
        !key_recorder_put_pages(transaction->key_recorder, err) ||
        (plan.is_chunked && !prepare_chunked_commit(committer, transaction, err)))
        return false;
    if (plan.is_chunked && transaction->has_merges && transaction->has_deletes)
        return commit_with_journal(committer, &plan, update, err);
    if (!send_documents(committer, &plan, err))
        return false;
    stage_ledger_update(committer, update);
    return kv_lease_save_and_unlock(committer->lease, err);
}
