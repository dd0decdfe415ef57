/* The registry of keyspaces: their names, reservations, owners and identities. */
#include "target/kv/keyspace.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "target/kv/document.h"
#include "target/kv/key_census.h"
#include "target/kv/notes.h"

#define KEY_PLACEHOLDER "{key}"

enum keyspace_owner_change { OWNER_UNCHANGED, OWNER_CLAIMED, OWNER_RELEASED };

struct keyspace_entry {
    struct keyspace keyspace; /* first, so that a keyspace converts to its entry */
    struct keyspace_registry *registry;
    char *reserved_by; /* the label of the table that uses it, or NULL */
    int64_t table_id;
    bool was_reserved; /* this process may have written to it since the census */
    struct keyspace_entry *next_with_signature;
    char *identity; /* from get_identity(), when the table was opened; or NULL */

    uint64_t transaction_number; /* for which `transaction_state` is valid */
    struct keyspace_transaction_state transaction_state;
    enum keyspace_owner_change owner_change;
    char *former_owner; /* for OWNER_CLAIMED; or NULL */
    struct keyspace_entry *next_owner_change;
};

struct keyspace_registry {
    struct kv_adapter *adapter;
    struct kv_lease *lease;
    struct key_census *census;
    struct map by_name;
    struct map by_signature; /* the values are linked lists */
    struct map by_table_id;  /* the last entry that each table has reserved */
    struct keyspace_entry **entries;
    size_t count;
    size_t capacity;
    uint64_t transaction_number;
    struct keyspace_entry *owner_changes; /* a linked list */
};

static struct keyspace_entry *get_entry(struct keyspace *keyspace)
{
    return (struct keyspace_entry *)keyspace;
}

static struct kv_adapter *get_adapter(const struct keyspace_entry *entry)
{
    return entry->registry->adapter;
}

/* Advances *text past `prefix` and returns true, if it begins with that. */
static bool skip_prefix(const char **text, const char *prefix)
{
    bool has_prefix = strncmp(*text, prefix, strlen(prefix)) == 0;

    *text += has_prefix ? strlen(prefix) : 0;
    return has_prefix;
}

void keyspace_validate_template(const char *option, const char *template, bool needs_key)
{
    size_t key_count = 0;

    for (const char *p = template; (p = strchr(p, '{'));) {
        if (needs_key && skip_prefix(&p, KEY_PLACEHOLDER))
            key_count++;
        else if (!skip_prefix(&p, "{schema}") && !skip_prefix(&p, "{table}"))
            cli_exit_with_usage_error("--%s knows only %s{schema} and {table}", option,
                                      needs_key ? "{key}, " : "");
    }
    if (!*template || key_count != needs_key)
        cli_exit_with_usage_error("--%s %s", option,
                                  needs_key ? "must have {key} once" : "cannot be empty");
}

struct keyspace_registry *keyspace_registry_new(struct kv_adapter *adapter, struct kv_lease *lease)
{
    struct keyspace_registry *registry = mem_alloc_zeroed(1, sizeof *registry);

    *registry = (struct keyspace_registry){.adapter = adapter,
                                           .lease = lease,
                                           .census = key_census_new(adapter),
                                           .transaction_number = 1};
    return registry;
}

void keyspace_registry_free(struct keyspace_registry *registry)
{
    for (size_t i = 0; i < registry->count; i++) {
        struct keyspace_entry *entry = registry->entries[i];

        free(entry->keyspace.name);
        free(entry->reserved_by);
        free(entry->identity);
        free(entry->former_owner);
        free(entry);
    }
    free(registry->entries);
    map_release(&registry->by_name);
    map_release(&registry->by_signature);
    map_release(&registry->by_table_id);
    key_census_free(registry->census);
    free(registry);
}

void keyspace_registry_end_transaction(struct keyspace_registry *registry)
{
    for (struct keyspace_entry *entry = registry->owner_changes; entry;
         entry = entry->next_owner_change)
        entry->owner_change = OWNER_UNCHANGED;
    registry->owner_changes = NULL;
    registry->transaction_number++;
}

/* Returns the head of the list of the entries that may share keys with `keyspace`. */
static struct keyspace_entry **get_signature_list(struct keyspace_registry *registry,
                                                  const struct keyspace *keyspace)
{
    return (struct keyspace_entry **)map_put(&registry->by_signature,
                                             key_census_get_signature(registry->census, keyspace));
}

/* Returns the keyspace `name`, which it steals. `key_offset` is that of {key}, or SIZE_MAX. */
static struct keyspace *find_or_add_keyspace(struct keyspace_registry *registry, char *name,
                                             size_t key_offset)
{
    void **slot = map_put(&registry->by_name, span_from_text(name));

    if (*slot) {
        free(name);
        return *slot;
    }

    struct keyspace_entry *entry = *slot = mem_alloc_zeroed(1, sizeof *entry);

    entry->registry = registry;
    entry->keyspace = (struct keyspace){.name = name, .prefix = span_from_text(name)};
    if (key_offset != SIZE_MAX) {
        entry->keyspace.prefix.len = key_offset;
        entry->keyspace.suffix = span_from_text(name + key_offset + strlen(KEY_PLACEHOLDER));
    }

    struct keyspace_entry **list = get_signature_list(registry, &entry->keyspace);

    entry->next_with_signature = *list;
    *list = entry;
    registry->entries = mem_grow(registry->entries, &registry->capacity, registry->count + 1,
                                 sizeof(struct keyspace_entry *));
    registry->entries[registry->count++] = entry;
    return &entry->keyspace;
}

struct keyspace *keyspace_get_for_table(struct keyspace_registry *registry, struct table_name name)
{
    const struct kv_adapter *adapter = registry->adapter;
    struct buf expanded = {0};
    size_t key_offset = SIZE_MAX;

    for (const char *p = adapter->template; *p;) {
        if (strncmp(p, KEY_PLACEHOLDER, strlen(KEY_PLACEHOLDER)) == 0)
            key_offset = expanded.len;
        if (skip_prefix(&p, "{schema}"))
            buf_add_text(&expanded, name.nspname);
        else if (skip_prefix(&p, "{table}"))
            buf_add_text(&expanded, name.relname);
        else
            buf_add_char(&expanded, *p++);
    }

    char *text = buf_detach(&expanded);
    if (adapter->ops->normalize_name)
        text = adapter->ops->normalize_name(text);
    return find_or_add_keyspace(registry, text, key_offset);
}

struct keyspace *keyspace_get_by_name(struct keyspace_registry *registry, const char *name)
{
    return find_or_add_keyspace(registry, mem_copy_text(name), SIZE_MAX);
}

struct keyspace_transaction_state *keyspace_get_transaction_state(struct keyspace *keyspace)
{
    struct keyspace_entry *entry = get_entry(keyspace);

    if (entry->transaction_number != entry->registry->transaction_number) {
        entry->transaction_number = entry->registry->transaction_number;
        entry->transaction_state =
            (struct keyspace_transaction_state){.first_write_offset = NO_PENDING_WRITES};
    }
    return &entry->transaction_state;
}

/* A key can match both patterns if one prefix begins the other, and one suffix ends the other. */
static bool may_share_keys(const struct keyspace *a, const struct keyspace *b)
{
    if (!a->suffix.data)
        return a == b;

    size_t prefix_length = a->prefix.len < b->prefix.len ? a->prefix.len : b->prefix.len;
    size_t suffix_length = a->suffix.len < b->suffix.len ? a->suffix.len : b->suffix.len;

    return memcmp(a->prefix.data, b->prefix.data, prefix_length) == 0 &&
           memcmp(a->suffix.data + a->suffix.len - suffix_length,
                  b->suffix.data + b->suffix.len - suffix_length, suffix_length) == 0;
}

static void release_reservation(struct keyspace_registry *registry, int64_t table_id)
{
    struct keyspace_entry *entry = map_get(&registry->by_table_id, MAP_KEY(table_id));

    if (!entry || entry->table_id != table_id)
        return;
    free(entry->reserved_by);
    entry->reserved_by = NULL;
}

/* Reserves `entry` for the table `table_id`. Steals `label`. */
static void set_reservation(struct keyspace_entry *entry, int64_t table_id, char *label)
{
    entry->reserved_by = label;
    entry->table_id = table_id;
    entry->was_reserved = true;
    *map_put(&entry->registry->by_table_id, MAP_KEY(table_id)) = entry;
}

bool keyspace_reserve(struct keyspace *keyspace, const struct target_table *table,
                      struct error *err)
{
    struct keyspace_entry *entry = get_entry(keyspace);

    if (nullable_text_equals(entry->reserved_by, table->label))
        return true;
    release_reservation(entry->registry, table->state->id);
    for (const struct keyspace_entry *other = *get_signature_list(entry->registry, keyspace); other;
         other = other->next_with_signature) {
        if (!other->reserved_by || !may_share_keys(keyspace, &other->keyspace))
            continue;
        error_set(err, STATUS_PERMANENT, "the names of tables %s and %s collide on the target",
                  other->reserved_by, table->label);
        error_detail(err, "They become \"%s\" and \"%s\".", other->keyspace.name, keyspace->name);
        return error_hint(err, "Rename one of them with --map.");
    }
    set_reservation(entry, table->state->id, mem_copy_text(table->label));
    return true;
}

void keyspace_restore_reservation(struct keyspace *keyspace, const struct table_state *table)
{
    struct keyspace_entry *entry = get_entry(keyspace);

    if (entry->reserved_by)
        return;
    release_reservation(entry->registry, table->id);
    set_reservation(entry, table->id,
                    identifier_format_qualified(table->target_nspname, table->target_relname));
}

/* Checks whether all keys of a keyspace hold rows of one table. */
struct keyspace_orphan_scan {
    struct document_codec codec;
    struct buf text;
    size_t key_count;
    size_t document_count;
    bool has_foreign_document;
};

static bool count_key(void *context, struct span key, struct span document, struct error *err)
{
    (void)key, (void)document, (void)err;
    ((struct keyspace_orphan_scan *)context)->key_count++;
    return true;
}

/* Returns true if writing the row in `document` would produce exactly this key and document. */
static bool is_own_document(struct keyspace_orphan_scan *scan, struct span key,
                            struct span document)
{
    struct document_codec *codec = &scan->codec;

    document_parse(codec, document);
    for (size_t i = 0; i < codec->schema->column_count; i++)
        if (codec->row[i].kind == VALUE_ABSENT)
            return false;
    document_format_key(codec, codec->row, &scan->text);
    if (!span_equal(buf_get_span(&scan->text), key))
        return false;
    document_format(codec, codec->row, &scan->text);
    return span_equal(buf_get_span(&scan->text), document);
}

static bool classify_document(void *context, struct span key, struct span document,
                              struct error *err)
{
    struct keyspace_orphan_scan *scan = context;

    (void)err;
    scan->document_count++;
    scan->has_foreign_document |= !is_own_document(scan, key, document);
    return true;
}

/* Recognizes a feed's own documents after the server has evicted the note of their owner. */
static bool detect_orphans(struct keyspace *keyspace, const struct target_table *table,
                           struct error *err)
{
    struct kv_adapter *adapter = get_adapter(get_entry(keyspace));
    const struct kv_adapter_ops *ops = adapter->ops;
    const struct table_schema *applied_schema = table->state->applied_schema;
    struct keyspace_orphan_scan scan = {0};
    bool may_have_evicted = false;

    if (ops->may_have_evicted && !ops->may_have_evicted(adapter, &may_have_evicted, err))
        return false;
    if (!may_have_evicted)
        return true;
    document_codec_init(&scan.codec, applied_schema ? applied_schema : table->schema);

    /* A scan with documents omits the keys whose values are not strings. */
    bool ok = ops->scan(adapter, keyspace, true, classify_document, &scan,
                        &scan.has_foreign_document, err) &&
              (scan.has_foreign_document ||
               ops->scan(adapter, keyspace, false, count_key, &scan, NULL, err));

    keyspace_get_transaction_state(keyspace)->has_orphans =
        ok && !scan.has_foreign_document && scan.key_count <= scan.document_count;
    document_codec_release(&scan.codec);
    buf_release(&scan.text);
    return ok;
}

static bool set_found_flag(void *context, struct span key, struct span document, struct error *err)
{
    (void)key, (void)document, (void)err;
    *(bool *)context = true;
    return true;
}

static bool find_any_key(struct keyspace_entry *entry, bool *has_keys, struct error *err)
{
    struct kv_adapter *adapter = get_adapter(entry);
    bool is_empty = false;
    bool may_be_written = false;

    for (const struct keyspace_entry *other =
             *get_signature_list(entry->registry, &entry->keyspace);
         other && !may_be_written; other = other->next_with_signature)
        may_be_written = other->was_reserved;
    if (!may_be_written &&
        !key_census_check_empty(entry->registry->census, &entry->keyspace, &is_empty, err))
        return false;
    return is_empty || adapter->ops->scan(adapter, &entry->keyspace, false, set_found_flag,
                                          has_keys, has_keys, err);
}

bool keyspace_inspect(struct keyspace *keyspace, const struct target_table *table,
                      bool shares_tables, struct table_status *status, struct error *err)
{
    struct keyspace_entry *entry = get_entry(keyspace);
    struct keyspace_transaction_state *state = keyspace_get_transaction_state(keyspace);
    struct kv_adapter *adapter = get_adapter(entry);
    const struct kv_adapter_ops *ops = adapter->ops;
    char *identity = NULL;
    bool has_keys = false;

    if (entry->owner_change == OWNER_CLAIMED)
        status->owner = mem_copy_text(kv_lease_get_feed_id(entry->registry->lease));
    else if (entry->owner_change == OWNER_UNCHANGED &&
             !kv_note_read_owner(adapter, keyspace, &status->owner, err))
        return false;
    if (ops->get_identity && !ops->get_identity(adapter, keyspace, &identity, err))
        return false;
    status->exists = identity || !ops->get_identity;
    free(identity);
    if (status->needs_is_empty && !status->owner) {
        if (status->exists && !state->is_fully_buffered && !find_any_key(entry, &has_keys, err))
            return false;
        if (has_keys && !detect_orphans(keyspace, table, err))
            return false;
        state->is_fully_buffered = !has_keys;
        status->is_empty = !has_keys || state->has_orphans;
    }
    /* A key pattern is never created, so it exists once someone uses it. */
    if (!ops->get_identity)
        status->exists = status->owner || has_keys || shares_tables;
    return true;
}

/* Records a change of owner. Steals `former_owner`. */
static void set_owner_change(struct keyspace_entry *entry, enum keyspace_owner_change change,
                             char *former_owner)
{
    if (entry->owner_change == OWNER_UNCHANGED) {
        entry->next_owner_change = entry->registry->owner_changes;
        entry->registry->owner_changes = entry;
    }
    entry->owner_change = change;
    free(entry->former_owner);
    entry->former_owner = former_owner;
}

bool keyspace_claim(struct keyspace *keyspace, bool takes_over, struct error *err)
{
    struct keyspace_entry *entry = get_entry(keyspace);
    char *owner;
    bool ok = kv_note_read_owner(get_adapter(entry), keyspace, &owner, err);

    if (takes_over || !owner)
        set_owner_change(entry, OWNER_CLAIMED, owner);
    else
        free(owner);
    return ok;
}

void keyspace_disown(struct keyspace *keyspace)
{
    set_owner_change(get_entry(keyspace), OWNER_RELEASED, NULL);
}

bool keyspace_registry_has_owner_changes(const struct keyspace_registry *registry)
{
    return registry->owner_changes != NULL;
}

bool keyspace_registry_write_owners(struct keyspace_registry *registry, struct error *err)
{
    const char *feed_id = kv_lease_get_feed_id(registry->lease);

    for (const struct keyspace_entry *entry = registry->owner_changes; entry;
         entry = entry->next_owner_change) {
        const char *new_owner = entry->owner_change == OWNER_CLAIMED ? feed_id : NULL;

        if (!kv_note_write_owner(registry->adapter, &entry->keyspace, new_owner, err))
            return false;
        if (entry->former_owner && strcmp(entry->former_owner, feed_id) != 0 &&
            !kv_lease_request_yield(registry->lease, entry->former_owner, err))
            return false;
    }
    return true;
}

bool keyspace_check_stored_identity(struct keyspace *keyspace, struct table_state *table,
                                    bool *is_modified, struct error *err)
{
    struct kv_adapter *adapter = get_adapter(get_entry(keyspace));
    char *identity = NULL;

    if (!adapter->ops->get_identity || table->is_unpublished)
        return true;
    if (!adapter->ops->get_identity(adapter, keyspace, &identity, err))
        return false;

    struct kv_table_notes notes = kv_table_notes_parse(table);
    bool is_replaced = identity && notes.identity && strcmp(identity, notes.identity) != 0;
    bool is_unrecorded = identity && !notes.identity && !table->stale_reason;

    if (is_replaced && !table->stale_reason)
        table->stale_reason = mem_copy_text("was recreated or restored on the target");
    if (is_replaced || is_unrecorded) {
        free(notes.identity);
        notes.identity = is_replaced ? NULL : mem_copy_text(identity);
        kv_table_notes_save(&notes, table);
        *is_modified = true;
    }
    kv_table_notes_release(&notes);
    free(identity);
    return true;
}

bool keyspace_assign_identity(struct keyspace *keyspace, struct table_state *table,
                              bool keeps_stored, struct error *err)
{
    struct keyspace_entry *entry = get_entry(keyspace);
    struct kv_adapter *adapter = get_adapter(entry);

    if (!adapter->ops->get_identity)
        return true;

    struct kv_table_notes notes = kv_table_notes_parse(table);

    free(entry->identity);
    entry->identity = keeps_stored ? mem_copy_text(notes.identity) : NULL;

    bool ok =
        entry->identity || adapter->ops->get_identity(adapter, keyspace, &entry->identity, err);
    if (ok) {
        free(notes.identity);
        notes.identity = mem_copy_text(entry->identity);
        kv_table_notes_save(&notes, table);
    }
    kv_table_notes_release(&notes);
    return ok;
}

static bool verify_identity(const struct keyspace_entry *entry, struct error *err)
{
    struct kv_adapter *adapter = get_adapter(entry);
    char *identity = NULL;
    bool ok = adapter->ops->get_identity(adapter, &entry->keyspace, &identity, err);

    if (ok && (!identity || (entry->identity && strcmp(identity, entry->identity) != 0)))
        ok = error_set(err, STATUS_RETRY, "\"%s\" was %s the target", entry->keyspace.name,
                       identity ? "recreated or restored on" : "deleted from");
    free(identity);
    return ok;
}

/* On a write to a deleted index, the server would silently create one with a guessed mapping. */
bool keyspace_registry_verify_identities(struct keyspace_registry *registry, struct error *err)
{
    const struct kv_adapter *adapter = registry->adapter;

    for (size_t i = 0; adapter->ops->get_identity && i < registry->count; i++) {
        struct keyspace_entry *entry = registry->entries[i];

        if (keyspace_get_transaction_state(&entry->keyspace)->first_write_offset !=
                NO_PENDING_WRITES &&
            !verify_identity(entry, err))
            return false;
    }
    return true;
}
