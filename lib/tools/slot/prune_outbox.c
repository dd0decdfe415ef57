/*
 * pgcdc-slot prune-outbox: drops old partitions whose rows the slot has confirmed.
 *
 * A row does not record its LSN, so a temporary copy of the slot is decoded instead: a
 * partition that appears there has changes which the slot's reader has yet to confirm. Writers
 * are locked out of the old partitions from before that until they are dropped.
 */
#include <stdlib.h>

#include "base/log.h"
#include "pg/server.h"
#include "pg/slot.h"
#include "tools/slot/command.h"
#include "tools/slot/scope.h"

/* The application's inserts queue behind a DROP that waits, so it must not wait for long. */
#define SQL_BEGIN_WITH_LOCK_TIMEOUT "BEGIN; SET LOCAL lock_timeout = '500ms'"

static const char SQL_PARTITION_KEY[] =
    "SELECT quote_ident(attname), atttypid::regtype, atttypid = ANY ('{int2,int4,int8}'::regtype[])"
    " FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]"
    " WHERE partrelid = $1::regclass AND partstrat = 'r' AND partnatts = 1"
    "  AND atttypid = ANY ('{int2,int4,int8,date,timestamp,timestamptz}'::regtype[])";

/* A key without a zone may be in UTC or in the server's zone; the earlier one is safe. */
#define SQL_NOW_UNZONED                                                           \
    "least(localtimestamp, now() AT TIME ZONE (SELECT reset_val FROM pg_settings" \
    " WHERE name = 'TimeZone'))"

/* The default partition, and one that reaches to MAXVALUE, have no upper bound. */
#define SQL_OLD_PARTITIONS_FORMAT                                                              \
    "SELECT c.oid::regclass, upper, (SELECT sum(pg_total_relation_size(relid))"                \
    "  FROM pg_partition_tree(c.oid)), ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid))" \
    " FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid,"                                   \
    "  nullif(substring(pg_get_expr(relpartbound, c.oid) FROM ' TO \\(''?([^'']+)''?\\)$'),"   \
    "   'MAXVALUE') upper"                                                                     \
    " WHERE inhparent = $1::regclass AND upper::%s <= %s ORDER BY upper::%s"

/* A Relation message precedes a table's first change, for the leaf even if the root is named. */
static const char SQL_UNCONFIRMED[] =
    "SELECT coalesce(array_agg(DISTINCT"
    "  ('x' || encode(substring(data FROM 2 FOR 4), 'hex'))::bit(32)::int8::oid), '{}')"
    " FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL, 'proto_version', '1',"
    "  'publication_names', quote_ident($2)) WHERE get_byte(data, 0) = ascii('R')";

struct partition_pruner {
    struct db *db;
    const struct slot_request *request;
    char *publication;
    struct pruned_partition *partitions;
    size_t partition_count;
    struct arena texts;
};

static const char *copy_text(struct partition_pruner *pruner, const char *text)
{
    return arena_copy(&pruner->texts, (struct span){text, strlen(text) + 1}).data;
}

/* Returns the SQL expression at or before which an old partition ends. The caller frees it. */
static char *format_cutoff_sql(const struct db_result *key, const char *table,
                               int64_t older_than_ms)
{
    bool has_zone = strcmp(db_get_text(key, 0, 1), "timestamp with time zone") == 0;

    if (db_get_bool(key, 0, 2))
        return mem_format("(SELECT max(%s) FROM %s)", db_get_text(key, 0, 0), table);
    return mem_format("%s - interval '1 ms' * %" PRId64, has_zone ? "now()" : SQL_NOW_UNZONED,
                      older_than_ms > 0 ? older_than_ms : 0);
}

static bool read_old_partitions(struct partition_pruner *pruner, const char *table,
                                const struct db_result *key, struct error *err)
{
    const char *type = db_get_text(key, 0, 1);
    char *cutoff = format_cutoff_sql(key, table, pruner->request->older_than_ms);
    char *sql = mem_format(SQL_OLD_PARTITIONS_FORMAT, type, cutoff, type);
    struct db_result *result = db_query(pruner->db, sql, DB_ARGS(table), err);

    free(sql);
    free(cutoff);
    if (!result)
        return false;
    pruner->partitions = mem_resize(pruner->partitions,
                                    pruner->partition_count + (size_t)db_get_row_count(result) + 1,
                                    sizeof *pruner->partitions);
    for (int row = 0; row < db_get_row_count(result); row++)
        pruner->partitions[pruner->partition_count++] = (struct pruned_partition){
            .name = copy_text(pruner, db_get_text(result, row, 0)),
            .upper_bound = copy_text(pruner, db_get_text(result, row, 1)),
            .size_bytes = db_get_int(result, row, 2),
            .tree_oids = copy_text(pruner, db_get_text(result, row, 3)),
        };
    db_result_free(result);
    return true;
}

static bool find_old_partitions(struct partition_pruner *pruner, const char *table,
                                struct error *err)
{
    struct db_result *key = db_query(pruner->db, SQL_PARTITION_KEY, DB_ARGS(table), err);
    bool ok = key != NULL;

    if (ok && db_get_row_count(key) == 0) {
        error_set(err, STATUS_PERMANENT, "cannot tell which partitions of %s are old", table);
        ok = error_hint(err, "Partition it by RANGE of one date, timestamp or integer column.");
    } else if (ok && db_get_bool(key, 0, 2) && pruner->request->older_than_ms >= 0) {
        ok = error_set(
            err, STATUS_LOCAL,
            "--older-than cannot apply to %s: its partition key is not a date or timestamp", table);
    }
    ok = ok && read_old_partitions(pruner, table, key, err);
    db_result_free(key);
    return ok;
}

/* Returns one row with the OIDs of the tables that have unconfirmed changes, or NULL on failure.
 * The temporary copy of the slot ends with its session. */
static struct db_result *read_unconfirmed_oids(const struct partition_pruner *pruner,
                                               struct error *err)
{
    struct db *db = db_connect_same_server(pruner->db, DB_ORDINARY, err);
    struct db_result *result = NULL;
    lsn_t flushed_lsn;

    if (!db)
        return NULL;

    char *copy_name = mem_format(SLOT_TEMPORARY_PREFIX "prune_%d", db_get_backend_pid(db));
    /* Decoding ends where the WAL is flushed, which an asynchronous commit may lie beyond. */
    if (server_read_flushed_end_lsn(db, &flushed_lsn, err) &&
        slot_copy(db, pruner->request->name, copy_name, err))
        result = db_query_row(db, SQL_UNCONFIRMED, DB_ARGS(copy_name, pruner->publication), err);
    free(copy_name);
    db_close(db);
    return result;
}

static bool run_partition_statement(struct db *db, const char *verb, const char *partition,
                                    const char *suffix, struct error *err)
{
    char *sql = mem_format("%s TABLE %s%s", verb, partition, suffix);
    bool ok = db_execute(db, sql, DB_NO_ARGS, err);

    free(sql);
    if (error_has_sqlstate(err, "55P03"))
        error_hint(err, "A transaction is using the table. Nothing was dropped; try again.");
    return ok || error_context(err, "could not drop partition %s", partition);
}

static bool drop_partition_if_confirmed(const struct partition_pruner *pruner,
                                        struct pruned_partition *partition, const char *unconfirmed,
                                        struct error *err)
{
    struct db_result *result = db_query_row(pruner->db, "SELECT $1::oid[] && $2::oid[]",
                                            DB_ARGS(partition->tree_oids, unconfirmed), err);

    if (!result)
        return false;

    bool has_unconfirmed_changes = db_get_bool(result, 0, 0);
    const char *action = pruner->request->is_confirmed ? "dropped" : "would drop";
    db_result_free(result);
    partition->action = has_unconfirmed_changes ? "kept: not confirmed" : action;
    return has_unconfirmed_changes || !pruner->request->is_confirmed ||
           run_partition_statement(pruner->db, "DROP", partition->name, "", err);
}

static bool prune_partitions(const struct partition_pruner *pruner, struct error *err)
{
    size_t count = pruner->partition_count;
    bool ok = db_execute(pruner->db, SQL_BEGIN_WITH_LOCK_TIMEOUT, DB_NO_ARGS, err);

    for (size_t i = 0; ok && pruner->request->is_confirmed && i < count; i++)
        ok = run_partition_statement(pruner->db, "LOCK", pruner->partitions[i].name,
                                     " IN SHARE MODE", err);

    struct db_result *unconfirmed = ok ? read_unconfirmed_oids(pruner, err) : NULL;
    ok = unconfirmed != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = drop_partition_if_confirmed(pruner, &pruner->partitions[i],
                                         db_get_text(unconfirmed, 0, 0), err);
    db_result_free(unconfirmed);
    return ok && db_execute(pruner->db, "COMMIT", DB_NO_ARGS, err);
}

/* Reads the selected tables. Refuses an unpublished one, whose changes the slot never confirms. */
static bool read_published_tables(const struct partition_pruner *pruner,
                                  struct selection *selection, struct scope *tables,
                                  struct error *err)
{
    struct publication publication;

    if (!publication_require(pruner->db, pruner->publication, &publication, err) ||
        !scope_read(pruner->db, selection, SCOPE_UNPUBLISHED, pruner->publication, tables, err))
        return false;
    if (tables->count > 0)
        return error_set(err, STATUS_PERMANENT, "publication \"%s\" does not have table %s",
                         pruner->publication, tables->names[0]);
    return scope_read(pruner->db, selection, SCOPE_PUBLISHED, pruner->publication, tables, err);
}

static void print_report(const struct partition_pruner *pruner)
{
    const struct slot_printer *printer = pruner->request->printer;

    printer->print_pruned_partitions(pruner->partitions, pruner->partition_count);
    fflush(stdout);
    if (pruner->partition_count == 0)
        log_notice("no partition is old enough");
    else if (!pruner->request->is_confirmed)
        log_hint("Nothing was dropped. Repeat the command with --yes.");
}

bool slot_command_prune_outbox(struct db *db, struct slot_request *request, struct error *err)
{
    struct partition_pruner pruner = {.db = db, .request = request};
    struct scope tables = {0};
    struct slot slot;

    pruner.publication = scope_find_publication(db, request->name, request->publication, err);

    bool ok = pruner.publication && slot_require(db, request->name, &slot, err) &&
              read_published_tables(&pruner, &request->selection, &tables, err);
    for (size_t i = 0; ok && i < tables.count; i++)
        ok = find_old_partitions(&pruner, tables.names[i], err);
    ok = ok && (pruner.partition_count == 0 || prune_partitions(&pruner, err));
    if (ok)
        print_report(&pruner);
    scope_release(&tables);
    free(pruner.partitions);
    arena_release(&pruner.texts);
    free(pruner.publication);
    return ok;
}
