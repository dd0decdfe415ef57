#include "tools/verify/in_flight_changes.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/invariant.h"
#include "base/wait.h"
#include "pg/copy.h"
#include "pg/pgoutput.h"
#include "pg/slot.h"

enum { MAX_COPY_AGE_MS = 10000, MAX_TRACKED_ROWS = 250000 };

/* Binary COPY has a header before the first row, and a field count and a length in each row. */
enum { COPY_HEADER_SIZE = 19, ROW_HEADER_SIZE = 6 };

struct slot_peeker {
    struct db *db; /* runs nothing that is expected to fail, because an error drops the copy */
    const char *slot;
    const char *publication;
    char *copy_name; /* NULL while there is no copy */
    int64_t copied_ms;
};

/* The combined effect of the changes on the rows with one identity. */
struct identity_effect {
    int64_t added_count;
    int64_t removed_count;
    uint64_t written_columns; /* a bit for each column that gets a value, modulo 64 */
};

/* The state of one call of in_flight_changes_read(). */
struct change_decoder {
    struct in_flight_changes *changes;
    const struct table_schema *schema;
    lsn_t start_lsn;
    lsn_t commit_lsn; /* of the current transaction */
    bool is_past_header;
    struct pgoutput_message message;
    /* From the oid of the table or a leaf to the index in its tuples of each column of `schema`. */
    struct map tuple_indexes_by_oid;
    struct arena arena;
};

struct slot_peeker *slot_peeker_new(const struct db *source, const char *slot,
                                    const char *publication, struct error *err)
{
    struct db *db = db_connect_same_server(source, DB_ORDINARY, err);

    if (!db)
        return NULL;

    struct slot_peeker *peeker = mem_alloc_zeroed(1, sizeof *peeker);

    *peeker = (struct slot_peeker){db, slot, .publication = publication};
    return peeker;
}

void slot_peeker_free(struct slot_peeker *peeker)
{
    if (!peeker)
        return;
    db_close(peeker->db);
    free(peeker->copy_name);
    free(peeker);
}

bool slot_peeker_drop_copy(struct slot_peeker *peeker, struct error *err)
{
    bool ok = !peeker->copy_name || slot_drop(peeker->db, peeker->copy_name, err);

    free(peeker->copy_name);
    peeker->copy_name = NULL;
    return ok;
}

bool slot_peeker_refresh_copy(struct slot_peeker *peeker, struct error *err)
{
    if (peeker->copy_name && clock_get_monotonic_ms() - peeker->copied_ms < MAX_COPY_AGE_MS)
        return true;
    if (!slot_peeker_drop_copy(peeker, err))
        return false;

    char *copy_name = mem_format(SLOT_TEMPORARY_PREFIX "verify_%d", db_get_backend_pid(peeker->db));

    if (!slot_copy(peeker->db, peeker->slot, copy_name, err)) {
        free(copy_name);
        return false;
    }
    peeker->copy_name = copy_name;
    peeker->copied_ms = clock_get_monotonic_ms();
    return true;
}

static uint64_t get_column_bit(size_t column_index)
{
    return UINT64_C(1) << column_index % 64;
}

/* Appends one column to the map key `identity`. `data` is NULL for SQL's NULL. */
static void add_identity_value(struct buf *identity, const char *data, size_t len)
{
    buf_add_be32(identity, data ? (uint32_t)len : UINT32_MAX);
    buf_add(identity, data, data ? len : 0);
}

/* A change from before a migration may lack columns of the schema. Their index is SIZE_MAX. */
static void handle_relation_message(struct change_decoder *decoder)
{
    const struct pgoutput_message *message = &decoder->message;
    const struct table_schema *schema = decoder->schema;

    if (message->oid != schema->oid && !table_catalog_find_storage(schema->catalog, message->oid))
        return;

    size_t *tuple_indexes =
        arena_alloc(&decoder->arena, (schema->column_count + 1) * sizeof *tuple_indexes);

    for (size_t i = 0; i < schema->column_count; i++)
        tuple_indexes[i] = SIZE_MAX;
    for (size_t i = 0; i < message->column_count; i++) {
        int column = table_schema_find_column(schema, span_from_text(message->columns[i].name));

        if (column >= 0)
            tuple_indexes[column] = i;
    }
    *map_put(&decoder->tuple_indexes_by_oid, MAP_KEY(message->oid)) = tuple_indexes;
}

/* Returns the entry for the identity of `tuple`, or NULL if the message lacks a part of that. */
static struct identity_effect *find_or_create_effect(struct change_decoder *decoder,
                                                     const size_t *tuple_indexes,
                                                     const struct pgoutput_tuple *tuple)
{
    const struct pgoutput_tuple *old_row = &decoder->message.old_row;
    struct in_flight_changes *changes = decoder->changes;

    changes->identity.len = 0;
    for (size_t i = 0; i < row_identity_get_column_count(decoder->schema); i++) {
        size_t index = tuple_indexes[row_identity_get_column_index(decoder->schema, i)];
        const struct pgoutput_datum *datum = index < tuple->count ? &tuple->items[index] : NULL;

        if (datum && datum->kind == DATUM_UNCHANGED)
            datum = old_row->kind && index < old_row->count ? &old_row->items[index] : NULL;
        if (!datum || datum->kind == DATUM_UNCHANGED)
            return NULL;
        add_identity_value(&changes->identity, datum->kind == DATUM_NULL ? NULL : datum->data,
                           datum->len);
    }

    void **effect = map_put(&changes->effects_by_identity, buf_get_span(&changes->identity));

    if (!*effect)
        *effect = memset(arena_alloc(&changes->effects, sizeof(struct identity_effect)), 0,
                         sizeof(struct identity_effect));
    return *effect;
}

/* Records the current insert, update or delete. Returns false if its rows cannot be identified. */
static bool record_row_change(struct change_decoder *decoder, const size_t *tuple_indexes)
{
    const struct pgoutput_message *message = &decoder->message;
    const struct table_schema *schema = decoder->schema;
    bool has_old_row = message->kind != PGOUTPUT_INSERT && message->old_row.kind;
    bool has_new_row = message->kind != PGOUTPUT_DELETE;
    struct identity_effect *before =
        has_old_row ? find_or_create_effect(decoder, tuple_indexes, &message->old_row) : NULL;
    struct identity_effect *after =
        has_new_row ? find_or_create_effect(decoder, tuple_indexes, &message->new_row) : NULL;

    if ((has_old_row && !before) || (has_new_row && !after) ||
        (!schema->key_count && message->kind != PGOUTPUT_INSERT &&
         message->old_row.kind != TUPLE_OLD))
        return false;
    if (before) {
        before->removed_count++;
        before->written_columns |= before == after ? 0 : UINT64_MAX;
    }
    if (!after)
        return true;
    after->added_count++;
    for (size_t i = 0; i < schema->column_count; i++) {
        if (tuple_indexes[i] >= message->new_row.count)
            return false;
        if (message->new_row.items[tuple_indexes[i]].kind != DATUM_UNCHANGED)
            after->written_columns |= get_column_bit(i);
    }
    return true;
}

static void handle_truncate_message(struct change_decoder *decoder)
{
    const struct pgoutput_message *message = &decoder->message;

    for (size_t i = 0; i < message->oid_count; i++) {
        if (map_get(&decoder->tuple_indexes_by_oid, MAP_KEY(message->oids[i]))) {
            decoder->changes->affects_all_rows = true;
            decoder->changes->last_commit_lsn = decoder->commit_lsn;
        }
    }
}

static void handle_row_message(struct change_decoder *decoder)
{
    struct in_flight_changes *changes = decoder->changes;
    const size_t *tuple_indexes =
        map_get(&decoder->tuple_indexes_by_oid, MAP_KEY(decoder->message.oid));

    if (!tuple_indexes)
        return;
    changes->last_commit_lsn = decoder->commit_lsn;
    changes->affects_all_rows = changes->affects_all_rows ||
                                changes->effects_by_identity.count >= MAX_TRACKED_ROWS ||
                                !record_row_change(decoder, tuple_indexes);
}

/* Each row of the COPY is one pgoutput message. The trailer is shorter than a row header. */
static bool handle_copy_row(void *context, char *data, size_t len, struct error *err)
{
    struct change_decoder *decoder = context;
    size_t offset = decoder->is_past_header ? ROW_HEADER_SIZE : COPY_HEADER_SIZE + ROW_HEADER_SIZE;

    decoder->is_past_header = true;
    if (len < offset)
        return true;
    if (!pgoutput_decode(&decoder->message, (struct span){data + offset, len - offset}, err))
        return false;

    enum pgoutput_kind kind = decoder->message.kind;

    if (kind == PGOUTPUT_BEGIN)
        decoder->commit_lsn = decoder->message.lsn;
    if (kind == PGOUTPUT_RELATION)
        handle_relation_message(decoder);
    if (decoder->commit_lsn < decoder->start_lsn)
        return true;
    if (kind == PGOUTPUT_TRUNCATE)
        handle_truncate_message(decoder);
    if (kind == PGOUTPUT_INSERT || kind == PGOUTPUT_UPDATE || kind == PGOUTPUT_DELETE)
        handle_row_message(decoder);
    return true;
}

static bool start_peek_query(const struct slot_peeker *peeker, lsn_t end_lsn, struct error *err)
{
    struct buf sql = {0};

    ASSERT(peeker->copy_name);
    buf_printf(&sql,
               "COPY (SELECT data FROM pg_logical_slot_peek_binary_changes('%s', '%s', NULL,"
               " 'proto_version', '1', 'publication_names', quote_ident(",
               peeker->copy_name, lsn_format(end_lsn).text);
    db_add_literal(&sql, peeker->publication);
    buf_add_text(&sql, "))) TO STDOUT (FORMAT binary)");

    bool ok = db_execute(peeker->db, buf_get_text(&sql), DB_NO_ARGS, err);

    buf_release(&sql);
    return ok;
}

bool in_flight_changes_read(struct in_flight_changes *changes, const struct slot_peeker *peeker,
                            const struct table_schema *schema, lsn_t start_lsn, lsn_t end_lsn,
                            struct error *err)
{
    struct change_decoder decoder = {changes, schema, .start_lsn = start_lsn};
    lsn_t flushed_lsn;

    /* Decoding stops at the flushed end of the WAL, which may precede an asynchronous commit. */
    bool ok = server_read_flushed_end_lsn(peeker->db, &flushed_lsn, err) &&
              start_peek_query(peeker, end_lsn, err) &&
              db_copy_read_rows(peeker->db, handle_copy_row, &decoder, err);

    pgoutput_release(&decoder.message);
    map_release(&decoder.tuple_indexes_by_oid);
    arena_release(&decoder.arena);
    return ok || error_context(err, "could not read the pending changes from the slot");
}

bool in_flight_changes_explain_difference(struct in_flight_changes *changes,
                                          const struct table_schema *schema,
                                          const struct row_difference *difference)
{
    if (changes->affects_all_rows)
        return true;
    changes->identity.len = 0;
    for (size_t i = 0; i < difference->identity.count; i++) {
        const char *text = difference->identity.items[i];

        add_identity_value(&changes->identity, text, text ? strlen(text) : 0);
    }

    const struct identity_effect *effect =
        map_get(&changes->effects_by_identity, buf_get_span(&changes->identity));
    int64_t missing_count =
        difference->row_counts[SIDE_SOURCE] - difference->row_counts[SIDE_TARGET];

    if (!effect)
        return false;
    /* An update does not correct a TOAST value that it leaves unchanged. */
    for (size_t i = 0; difference->column_differs && i < schema->column_count; i++)
        if (difference->column_differs[i] && !(effect->written_columns & get_column_bit(i)))
            return false;
    return missing_count <= effect->added_count && -missing_count <= effect->removed_count;
}

void in_flight_changes_release(struct in_flight_changes *changes)
{
    map_release(&changes->effects_by_identity);
    arena_release(&changes->effects);
    buf_release(&changes->identity);
    *changes = (struct in_flight_changes){0};
}
