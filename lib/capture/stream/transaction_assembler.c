/* Routes the walsender's messages to spools, and replays them. The header has the design. */
#include "capture/stream/transaction_assembler.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/map.h"
#include "base/units.h"
#include "base/wait.h"
#include "capture/stream/source.h"
#include "capture/stream/transaction_spool.h"
#include "pg/pgoutput.h"
#include "pg/sql_decoder.h"

enum {
    /* After so many spooled messages, the caller gets an empty keepalive to do its own work. */
    MESSAGES_PER_KEEPALIVE = 512,
    /* A restart makes the server read its WAL again, so streaming does not resume at once. */
    STREAMING_RESUME_DELAY_MS = 10 * 60 * 1000,
    /* The server sends a block as fast as it can, so a block is read like a backlog this old. */
    BLOCK_LAG_MS = 100,
    RELATION_OID_OFFSET = 1,
};

/* The hash of the last Relation message of each table. A zeroed struct is empty. */
struct relation_hashes {
    struct map by_oid;
    struct arena arena;
};

/* A transaction whose commit has not arrived. */
struct pending_transaction {
    struct pending_transaction *next;
    struct transaction_spool spool;
    bool is_streamed; /* else it was sent whole, when it was prepared */
    bool has_logical_message;
    struct relation_hashes relations; /* those in the spool of a streamed transaction */
    char *unusable_reason;            /* NULL while the spool has all of its messages */
};

enum assembler_state {
    ASSEMBLER_READING,
    ASSEMBLER_REPLAYING, /* the spool of `current` */
    ASSEMBLER_DECODING,  /* a prepared transaction, through `decoder` */
};

struct transaction_assembler {
    struct source *source;
    struct wal_source walsender;
    int64_t max_spool_bytes;

    enum assembler_state state;
    struct pending_transaction *transactions; /* a linked list, which owns them */
    struct pending_transaction *current;      /* is being received or replayed; or NULL */
    uint64_t other_spool_bytes;               /* of the others, while `current` is received */
    struct pgoutput_control commit;           /* of the transaction that is replayed or decoded */
    struct buf boundary_message;              /* its Begin or Commit */
    struct sql_decoder decoder;

    /* These size the read delay. */
    int64_t spooled_count; /* of messages in the current block */
    int64_t spooled_count_at_delay;
    size_t last_message_size;

    struct relation_hashes delivered_relations;
    bool has_changed_relation; /* a delivered one differed from its predecessor */

    lsn_t streamed_end_lsn;
    lsn_t fallback_lsn;          /* streaming resumes only for commits beyond it */
    int64_t resume_streaming_ms; /* 0 unless streaming was turned off */
};

/* Relation messages. The server assumes that its client keeps the last one that it has sent. */

static void release_relation_hashes(struct relation_hashes *hashes)
{
    map_release(&hashes->by_oid);
    arena_release(&hashes->arena);
    *hashes = (struct relation_hashes){0};
}

static struct span get_relation_oid(struct span relation)
{
    return (struct span){relation.data + RELATION_OID_OFFSET, sizeof(uint32_t)};
}

static bool is_relation_message(struct span message)
{
    return message.data[0] == PGOUTPUT_RELATION &&
           message.len >= RELATION_OID_OFFSET + sizeof(uint32_t);
}

/* Returns true if `hashes` has another definition for the table of the message `relation`. */
static bool has_other_definition(const struct relation_hashes *hashes, struct span relation)
{
    const uint32_t *hash = map_get(&hashes->by_oid, get_relation_oid(relation));

    return hash && *hash != map_hash(relation);
}

static void store_relation_hash(struct relation_hashes *hashes, struct span relation)
{
    void **entry = map_put(&hashes->by_oid, get_relation_oid(relation));

    if (!*entry)
        *entry = arena_alloc(&hashes->arena, sizeof(uint32_t));
    *(uint32_t *)*entry = map_hash(relation);
}

/* Deletes the spool of `transaction`, which will be decoded again if it commits. */
static void mark_unusable(struct pending_transaction *transaction, const char *reason)
{
    if (!transaction->unusable_reason)
        transaction->unusable_reason = mem_copy_text(reason);
    transaction_spool_release(&transaction->spool);
}

/*
 * Records that the caller gets the message `relation`. The replay of a streamed transaction must
 * not replace it with an older definition, and a prepared one may rely on the definition before it.
 */
static void record_delivered_relation(struct transaction_assembler *assembler, struct span relation)
{
    bool is_changed = has_other_definition(&assembler->delivered_relations, relation);

    store_relation_hash(&assembler->delivered_relations, relation);
    assembler->has_changed_relation |= is_changed;
    for (struct pending_transaction *transaction = assembler->transactions; transaction;
         transaction = transaction->next) {
        bool is_replayed =
            assembler->state == ASSEMBLER_REPLAYING && transaction == assembler->current;

        if (!is_replayed &&
            (transaction->is_streamed ? has_other_definition(&transaction->relations, relation)
                                      : is_changed))
            mark_unusable(transaction, "a table's definition has changed");
    }
}

/* The list of pending transactions. */

static struct pending_transaction *find_transaction(const struct transaction_assembler *assembler,
                                                    uint32_t xid)
{
    struct pending_transaction *transaction = assembler->transactions;

    while (transaction && transaction->spool.xid != xid)
        transaction = transaction->next;
    return transaction;
}

/* Frees `transaction`, which may be NULL. */
static void remove_transaction(struct transaction_assembler *assembler,
                               struct pending_transaction *transaction)
{
    struct pending_transaction **link = &assembler->transactions;

    if (!transaction)
        return;
    while (*link != transaction)
        link = &(*link)->next;
    *link = transaction->next;
    if (assembler->current == transaction)
        assembler->current = NULL;
    transaction_spool_release(&transaction->spool);
    release_relation_hashes(&transaction->relations);
    free(transaction->unusable_reason);
    free(transaction);
}

struct transaction_assembler *transaction_assembler_new(struct source *source,
                                                        struct wal_source walsender,
                                                        int64_t max_spool_bytes)
{
    struct transaction_assembler *assembler = mem_alloc_zeroed(1, sizeof *assembler);

    assembler->source = source;
    assembler->walsender = walsender;
    assembler->max_spool_bytes = max_spool_bytes;
    return assembler;
}

void transaction_assembler_reset(struct transaction_assembler *assembler)
{
    while (assembler->transactions)
        remove_transaction(assembler, assembler->transactions);
    release_relation_hashes(&assembler->delivered_relations);
    db_close(assembler->decoder.db);
    assembler->decoder.db = NULL;
    assembler->state = ASSEMBLER_READING;
}

void transaction_assembler_free(struct transaction_assembler *assembler)
{
    transaction_assembler_reset(assembler);
    buf_release(&assembler->boundary_message);
    free(assembler);
}

lsn_t transaction_assembler_get_streamed_end_lsn(const struct transaction_assembler *assembler)
{
    for (const struct pending_transaction *transaction = assembler->transactions; transaction;
         transaction = transaction->next)
        if (transaction->is_streamed)
            return UINT64_MAX;
    return assembler->streamed_end_lsn;
}

/* Receiving. */

/* Makes the transaction of a Stream Start or Begin Prepare message the current one. */
static void begin_block(struct transaction_assembler *assembler,
                        const struct pgoutput_control *control)
{
    bool is_streamed = control->kind == PGOUTPUT_STREAM_START;
    bool is_first_block = !is_streamed || control->is_first_block;

    if (is_first_block)
        remove_transaction(assembler, find_transaction(assembler, control->xid));

    struct pending_transaction *transaction = find_transaction(assembler, control->xid);

    if (!transaction) {
        transaction = mem_alloc_zeroed(1, sizeof *transaction);
        *transaction = (struct pending_transaction){
            .next = assembler->transactions, .spool.xid = control->xid, .is_streamed = is_streamed};
        assembler->transactions = transaction;
        if (!is_first_block)
            mark_unusable(transaction, "its first block is missing");
    }
    assembler->current = transaction;
    assembler->spooled_count = 0;
    assembler->other_spool_bytes = 0;
    for (const struct pending_transaction *other = assembler->transactions; other;
         other = other->next)
        if (other != transaction)
            assembler->other_spool_bytes += transaction_spool_get_size(&other->spool);
}

/* Marks `transaction` as unusable if an operation on its spool has set `spool_error`. */
static void handle_spool_error(struct pending_transaction *transaction, struct error *spool_error)
{
    mark_unusable(transaction, spool_error->message);
    error_clear(spool_error);
}

static void end_block(struct transaction_assembler *assembler)
{
    struct error spool_error = {0};

    if (assembler->current && !transaction_spool_flush(&assembler->current->spool, &spool_error))
        handle_spool_error(assembler->current, &spool_error);
    assembler->current = NULL;
}

static void spool_message(struct transaction_assembler *assembler,
                          const struct replication_frame *frame)
{
    struct pending_transaction *transaction = assembler->current;
    struct error spool_error = {0};

    assembler->spooled_count++;
    assembler->last_message_size = frame->data.len;
    if (transaction->unusable_reason)
        return;
    transaction->has_logical_message |= frame->data.data[0] == PGOUTPUT_MESSAGE;
    if (transaction->is_streamed && is_relation_message(frame->data))
        store_relation_hash(&transaction->relations, frame->data);
    if (assembler->other_spool_bytes + transaction_spool_get_size(&transaction->spool) +
            frame->data.len >
        (uint64_t)assembler->max_spool_bytes)
        mark_unusable(transaction, "the open transactions exceed --spool-size");
    else if (!transaction_spool_append(&transaction->spool, frame, &spool_error))
        handle_spool_error(transaction, &spool_error);
}

static void abort_transaction(struct transaction_assembler *assembler,
                              const struct pgoutput_control *control, lsn_t lsn)
{
    struct pending_transaction *transaction = find_transaction(assembler, control->xid);
    struct error spool_error = {0};

    if (transaction && transaction->is_streamed)
        assembler->streamed_end_lsn = lsn_max(assembler->streamed_end_lsn, lsn);
    if (control->subxid == control->xid)
        remove_transaction(assembler, transaction);
    else if (transaction && !transaction_spool_abort_subtransaction(&transaction->spool,
                                                                    control->subxid, &spool_error))
        handle_spool_error(transaction, &spool_error);
}

/* Decoding a transaction again. */

/* Restarts the walsender without streaming at `start_lsn`, until it has passed `fallback_lsn`. */
static bool turn_off_streaming(struct transaction_assembler *assembler, lsn_t start_lsn,
                               lsn_t fallback_lsn, struct error *err)
{
    assembler->fallback_lsn = fallback_lsn;
    assembler->resume_streaming_ms = clock_get_monotonic_ms() + STREAMING_RESUME_DELAY_MS;
    source_set_streaming(assembler->source, false);
    return source_restart_walsender(assembler->source, start_lsn, err);
}

/* Returns true if `frame` begins a transaction from which the walsender should stream again. */
static bool is_streaming_due(const struct transaction_assembler *assembler,
                             const struct replication_frame *frame)
{
    return assembler->resume_streaming_ms && frame->data.data[0] == PGOUTPUT_BEGIN &&
           frame->data.len > sizeof(lsn_t) &&
           load_be64(frame->data.data + 1) > assembler->fallback_lsn &&
           clock_get_monotonic_ms() >= assembler->resume_streaming_ms;
}

static bool resume_streaming(struct transaction_assembler *assembler, lsn_t start_lsn,
                             struct error *err)
{
    assembler->resume_streaming_ms = 0;
    source_set_streaming(assembler->source, true);
    return source_restart_walsender(assembler->source, start_lsn, err);
}

/* A copy of a slot is not two-phase, so it sends a prepared transaction at its commit. */
static bool start_decoding(struct transaction_assembler *assembler, struct error *err)
{
    struct source *source = assembler->source;
    struct decoding_options options = *source_get_decoding_options(source);
    struct db *db = db_connect_same_server(source_get_replication_db(source), DB_ORDINARY, err);

    options.streaming = false;
    assembler->decoder.db = db;
    assembler->state = ASSEMBLER_DECODING;
    assembler->has_changed_relation = false;
    return (db && source_prepare_decoding(source, db, err) &&
            sql_decoder_init(&assembler->decoder, db, source_get_slot_name(source), err) &&
            sql_decoder_request_range(&assembler->decoder, assembler->commit.lsn,
                                      assembler->commit.end_lsn, &options, err)) ||
           error_context(err, "could not decode prepared transaction %" PRIu32,
                         assembler->commit.xid);
}

static bool read_decoded_frame(struct transaction_assembler *assembler,
                               struct replication_frame *frame, struct error *err)
{
    if (!sql_decoder_read_frame(&assembler->decoder, frame, err) ||
        !source_check_publication(assembler->source, err))
        return false;
    if (frame->kind == FRAME_DATA && is_relation_message(frame->data))
        record_delivered_relation(assembler, frame->data);
    if (frame->kind != FRAME_KEEPALIVE)
        return true;
    if (!sql_decoder_drop_slot(&assembler->decoder, err))
        return false;
    db_close(assembler->decoder.db);
    assembler->decoder.db = NULL;
    assembler->state = ASSEMBLER_READING;
    /* The walsender does not know that its Relation messages were replaced. */
    return !assembler->has_changed_relation ||
           source_restart_walsender(assembler->source, assembler->commit.end_lsn, err);
}

/* Committing and replaying. */

/* The server reports no abort for a subtransaction that it has spilled before streaming it. */
static bool check_subtransactions(struct transaction_assembler *assembler,
                                  struct pending_transaction *transaction, struct error *err)
{
    bool has_aborted;
    bool has_spilled = false;

    if (transaction->is_streamed && transaction->has_logical_message &&
        !source_detect_spill(assembler->source, &has_spilled, err))
        return false;
    if (has_spilled)
        mark_unusable(transaction, "a logical message may belong to a spilled subtransaction");
    if (!transaction_spool_has_subtransactions(&transaction->spool))
        return true;

    struct db *db = source_acquire_sql_db(assembler->source, err);

    if (!db || !transaction_spool_find_aborted(&transaction->spool, db, &has_aborted, err))
        return false;
    source_release_sql_db(assembler->source);
    if (has_aborted)
        mark_unusable(transaction, "the server did not report an aborted subtransaction");
    return true;
}

/* Sets `frame` to the Begin or Commit message of the transaction that is replayed. */
static void make_boundary_frame(struct transaction_assembler *assembler, enum pgoutput_kind kind,
                                struct replication_frame *frame)
{
    assembler->boundary_message.len = 0;
    pgoutput_encode_boundary(kind, &assembler->commit, &assembler->boundary_message);
    frame->kind = FRAME_DATA;
    frame->lsn = assembler->commit.lsn;
    frame->data = buf_get_span(&assembler->boundary_message);
}

/* Starts the replay, and sets `frame` to its Begin; or has the transaction decoded again. */
static bool commit_transaction(struct transaction_assembler *assembler,
                               const struct pgoutput_control *commit,
                               struct replication_frame *frame, struct error *err)
{
    struct pending_transaction *transaction = find_transaction(assembler, commit->xid);

    assembler->commit = *commit;
    if (transaction && transaction->is_streamed)
        assembler->streamed_end_lsn = commit->end_lsn;
    if (transaction && !check_subtransactions(assembler, transaction, err))
        return false;
    if (transaction && !transaction->unusable_reason) {
        assembler->current = transaction;
        assembler->state = ASSEMBLER_REPLAYING;
        make_boundary_frame(assembler, PGOUTPUT_BEGIN, frame);
        return true;
    }
    log_notice("the source decodes transaction %" PRIu32 " again: %s", commit->xid,
               transaction ? transaction->unusable_reason : "it began before this connection");
    remove_transaction(assembler, transaction);
    return commit->kind == PGOUTPUT_COMMIT_PREPARED
               ? start_decoding(assembler, err)
               : turn_off_streaming(assembler, commit->lsn, commit->lsn, err);
}

static bool read_replayed_frame(struct transaction_assembler *assembler,
                                struct replication_frame *frame, struct error *err)
{
    if (!transaction_spool_read_frame(&assembler->current->spool, frame, err))
        return false;
    if (frame->kind == FRAME_NONE) {
        remove_transaction(assembler, assembler->current);
        assembler->state = ASSEMBLER_READING;
        make_boundary_frame(assembler, PGOUTPUT_COMMIT, frame);
    } else if (is_relation_message(frame->data)) {
        record_delivered_relation(assembler, frame->data);
    }
    return true;
}

/* The WAL source. */

static bool handle_control_message(struct transaction_assembler *assembler,
                                   struct replication_frame *frame, struct error *err)
{
    struct pgoutput_control control;

    if (!pgoutput_decode_control(&control, frame->data, err))
        return false;
    replication_frame_release(frame);
    switch (control.kind) {
    case PGOUTPUT_STREAM_START:
    case PGOUTPUT_BEGIN_PREPARE:
        begin_block(assembler, &control);
        break;
    case PGOUTPUT_STREAM_STOP:
    case PGOUTPUT_PREPARE:
    case PGOUTPUT_STREAM_PREPARE:
        end_block(assembler);
        break;
    case PGOUTPUT_STREAM_ABORT:
    case PGOUTPUT_ROLLBACK_PREPARED:
        abort_transaction(assembler, &control, frame->lsn);
        break;
    case PGOUTPUT_STREAM_COMMIT:
    case PGOUTPUT_COMMIT_PREPARED:
        return commit_transaction(assembler, &control, frame, err);
    }
    return true;
}

/* Handles the walsender's message in `frame`. Sets FRAME_NONE unless the caller must get it. */
static bool route_message(struct transaction_assembler *assembler, struct replication_frame *frame,
                          struct error *err)
{
    char tag = frame->data.data[0];

    if (pgoutput_is_control_tag(tag))
        return handle_control_message(assembler, frame, err);
    if (assembler->current) {
        spool_message(assembler, frame);
        /* The server does not repeat a prepared transaction's definitions for later ones. */
        if (assembler->current->is_streamed || (tag != PGOUTPUT_RELATION && tag != PGOUTPUT_TYPE))
            frame->kind = FRAME_NONE;
    } else if (is_streaming_due(assembler, frame)) {
        frame->kind = FRAME_NONE;
        return resume_streaming(assembler, load_be64(frame->data.data + 1), err);
    }
    if (frame->kind == FRAME_DATA && is_relation_message(frame->data))
        record_delivered_relation(assembler, frame->data);
    return true;
}

/* A value that cannot be sent must not stop the stream if its transaction is going to abort. */
static bool recover_from_block_error(struct transaction_assembler *assembler, lsn_t failed_lsn,
                                     struct error *err)
{
    if (err->status != STATUS_PERMANENT || !assembler->current || !assembler->current->is_streamed)
        return false;
    log_verbose("reading without streaming: %s", err->message);
    error_clear(err);
    return turn_off_streaming(assembler, LSN_NONE, failed_lsn, err);
}

static bool read_assembled_frame(void *context, bool in_transaction,
                                 struct replication_frame *frame, struct error *err)
{
    struct transaction_assembler *assembler = context;
    const struct wal_source *walsender = &assembler->walsender;

    for (int count = 0; count < MESSAGES_PER_KEEPALIVE; count++) {
        if (assembler->state == ASSEMBLER_REPLAYING)
            return read_replayed_frame(assembler, frame, err);
        if (assembler->state == ASSEMBLER_DECODING)
            return read_decoded_frame(assembler, frame, err);
        if (!walsender->ops->read_frame(walsender->context, in_transaction, frame, err)) {
            if (!recover_from_block_error(assembler, frame->lsn, err))
                return false;
            break;
        }
        if (frame->kind != FRAME_DATA)
            return true;
        if (!route_message(assembler, frame, err))
            return false;
        if (frame->kind == FRAME_DATA)
            return true;
    }
    frame->kind = FRAME_KEEPALIVE;
    frame->lsn = LSN_NONE;
    return wait_yield(err);
}

static bool delay_assembled_read(void *context, const struct wal_read_statistics *statistics)
{
    struct transaction_assembler *assembler = context;
    struct wal_read_statistics block_statistics = {BLOCK_LAG_MS, assembler->spooled_count,
                                                   (double)assembler->last_message_size};
    /* The delay is skipped if the last one brought no message, so that the caller waits instead. */
    bool is_in_block = assembler->current && assembler->spooled_count >= MESSAGES_PER_KEEPALIVE &&
                       assembler->spooled_count != assembler->spooled_count_at_delay;

    assembler->spooled_count_at_delay = assembler->spooled_count;
    return assembler->state == ASSEMBLER_READING &&
           assembler->walsender.ops->delay_read(assembler->walsender.context,
                                                is_in_block ? &block_statistics : statistics);
}

static bool prepare_assembled_wait(void *context, bool needs_position, int *socket,
                                   struct error *err)
{
    const struct transaction_assembler *assembler = context;

    if (assembler->state != ASSEMBLER_DECODING)
        return assembler->walsender.ops->prepare_wait(assembler->walsender.context, needs_position,
                                                      socket, err);
    *socket = db_get_socket(assembler->decoder.db);
    return true;
}

struct wal_source transaction_assembler_get_wal_source(struct transaction_assembler *assembler)
{
    static const struct wal_source_ops OPS = {
        .read_frame = read_assembled_frame,
        .delay_read = delay_assembled_read,
        .prepare_wait = prepare_assembled_wait,
    };

    return (struct wal_source){&OPS, assembler};
}
