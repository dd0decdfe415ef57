/* Reads, validates, creates and drops replication slots. */
#include "pg/slot.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/provider.h"

enum {
    MAX_NAME_LENGTH = 63,
    DROP_POLL_MS = 20,
    CAPACITY_POLL_MS = 50,
    CAPACITY_TIMEOUT_MS = 10000
};

/*
 * With to_jsonb(), a column that the server version lacks reads as null. PostgreSQL 16 reports
 * every lost slot as conflicting, but only removed WAL clears restart_lsn.
 */
static const char SQL_SLOTS[] =
    "SELECT slot_name, database, plugin, wal_status,"
    " coalesce(j->>'invalidation_reason',"
    "  CASE WHEN (j->>'conflicting')::bool AND restart_lsn IS NOT NULL THEN 'rows_removed'"
    "       WHEN wal_status = 'lost' THEN 'wal_removed' END),"
    " slot_type = 'logical', database = current_database(), temporary, j->>'failover',"
    " (j->>'synced')::bool AND pg_is_in_recovery(), pg_is_in_recovery(), active_pid,"
    " restart_lsn, confirmed_flush_lsn, " SQL_WAL_END ", safe_wal_size,"
    " (1000 * extract(epoch FROM clock_timestamp() - (j->>'inactive_since')::timestamptz))::int8,"
    " age(s.xmin), age(catalog_xmin)"
    " FROM pg_replication_slots s, to_jsonb(s) j";

enum {
    COLUMN_NAME,
    COLUMN_DATABASE,
    COLUMN_PLUGIN,
    COLUMN_WAL_STATUS,
    COLUMN_INVALIDATION,
    COLUMN_IS_LOGICAL,
    COLUMN_IS_IN_CURRENT_DATABASE,
    COLUMN_IS_TEMPORARY,
    COLUMN_IS_FAILOVER,
    COLUMN_IS_SYNCED,
    COLUMN_ON_STANDBY,
    COLUMN_ACTIVE_PID,
    COLUMN_RESTART_LSN,
    COLUMN_CONFIRMED_LSN,
    COLUMN_WAL_END,
    COLUMN_SAFE_BYTES,
    COLUMN_INACTIVE_MS,
    COLUMN_XMIN_AGE,
    COLUMN_CATALOG_XMIN_AGE,
};

static const char SQL_CAPACITY[] =
    "SELECT count(*) < current_setting('max_replication_slots')::int,"
    " bool_or(temporary AND starts_with(slot_name, '" SLOT_TEMPORARY_PREFIX "'))"
    " FROM pg_replication_slots";

static void set_text_field(char field[SLOT_TEXT_SIZE], const char *text)
{
    snprintf(field, SLOT_TEXT_SIZE, "%s", text ? text : "");
}

/* Returns an age or duration, clamped to 0; or SLOT_UNKNOWN for SQL's NULL. */
static int64_t get_age_or_unknown(const struct db_result *result, int row, int column)
{
    int64_t number = db_get_int(result, row, column);

    if (!db_get_text(result, row, column))
        return SLOT_UNKNOWN;
    return number < 0 ? 0 : number;
}

static void parse_slot(struct slot *slot, const struct db_result *result, int row)
{
    *slot = (struct slot){
        .exists = true,
        .is_lost = db_get_text(result, row, COLUMN_INVALIDATION) != NULL,
        .is_logical = db_get_bool(result, row, COLUMN_IS_LOGICAL),
        .is_in_current_database = db_get_bool(result, row, COLUMN_IS_IN_CURRENT_DATABASE),
        .is_temporary = db_get_bool(result, row, COLUMN_IS_TEMPORARY),
        .is_failover = db_get_bool(result, row, COLUMN_IS_FAILOVER),
        .is_synced = db_get_bool(result, row, COLUMN_IS_SYNCED),
        .on_standby = db_get_bool(result, row, COLUMN_ON_STANDBY),
        .active_pid = (int)db_get_int(result, row, COLUMN_ACTIVE_PID),
        .restart_lsn = db_get_lsn(result, row, COLUMN_RESTART_LSN),
        .confirmed_lsn = db_get_lsn(result, row, COLUMN_CONFIRMED_LSN),
        .wal_end = db_get_lsn(result, row, COLUMN_WAL_END),
        .has_limit = db_get_text(result, row, COLUMN_SAFE_BYTES) != NULL,
        .safe_bytes = db_get_int(result, row, COLUMN_SAFE_BYTES),
        .inactive_ms = get_age_or_unknown(result, row, COLUMN_INACTIVE_MS),
        .xmin_age = get_age_or_unknown(result, row, COLUMN_XMIN_AGE),
        .catalog_xmin_age = get_age_or_unknown(result, row, COLUMN_CATALOG_XMIN_AGE),
    };
    set_text_field(slot->name, db_get_text(result, row, COLUMN_NAME));
    set_text_field(slot->database, db_get_text(result, row, COLUMN_DATABASE));
    set_text_field(slot->plugin, db_get_text(result, row, COLUMN_PLUGIN));
    set_text_field(slot->wal_status, db_get_text(result, row, COLUMN_WAL_STATUS));
    set_text_field(slot->invalidation, db_get_text(result, row, COLUMN_INVALIDATION));
}

/*
 * Runs `prefix`, `name` as a literal, and `suffix`: a replication connection accepts no parameters.
 */
static struct db_result *query_with_name(struct db *db, const char *prefix, const char *name,
                                         const char *suffix, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, prefix);
    db_add_literal(&sql, name);
    buf_add_text(&sql, suffix);

    struct db_result *result = db_query(db, buf_get_text(&sql), DB_NO_ARGS, err);
    buf_release(&sql);
    return result;
}

bool slot_check_name(const char *name, struct error *err)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");

    if (len > 0 && len <= MAX_NAME_LENGTH && !name[len])
        return true;
    /* A connection string that was passed as the name by mistake may contain a password. */
    error_set(err, STATUS_LOCAL, "invalid slot name \"%.*s\"", (int)strcspn(name, ":="), name);
    return error_hint(err, "Use up to %d lower-case letters, digits and underscores.",
                      MAX_NAME_LENGTH);
}

bool slot_read(struct db *db, const char *name, struct slot *slot, struct error *err)
{
    char *select = mem_format("%s WHERE slot_name::text = ", SQL_SLOTS);
    struct db_result *result = query_with_name(db, select, name, "", err);
    struct slot found = {0};

    free(select);
    if (!result)
        return false;
    if (db_get_row_count(result) > 0)
        parse_slot(&found, result, 0);
    else
        set_text_field(found.name, name);
    *slot = found;
    db_result_free(result);
    return true;
}

bool slot_read_all(struct db *db, struct slot_list *list, struct error *err)
{
    char *sql = mem_format("%s ORDER BY slot_name", SQL_SLOTS);
    struct db_result *result = db_query(db, sql, DB_NO_ARGS, err);

    free(sql);
    if (!result)
        return false;
    list->count = (size_t)db_get_row_count(result);
    list->items = mem_alloc_zeroed(list->count + 1, sizeof *list->items);
    for (int row = 0; row < db_get_row_count(result); row++)
        parse_slot(&list->items[row], result, row);
    db_result_free(result);
    return true;
}

void slot_list_release(struct slot_list *list)
{
    free(list->items);
    *list = (struct slot_list){0};
}

bool slot_check_exists(const struct slot *slot, struct error *err)
{
    if (slot->exists)
        return true;
    error_set(err, STATUS_PERMANENT, "slot \"%s\" does not exist", slot->name);
    snprintf(err->sqlstate, sizeof err->sqlstate, "42704");
    return error_hint(err, "\"pgcdc-slot list\" shows the slots of this server.");
}

const char *slot_describe_invalidation(const struct slot *slot)
{
    const char *reason = slot->invalidation;

    if (strcmp(reason, "wal_removed") == 0)
        return "It fell further behind than max_slot_wal_keep_size, and its WAL was removed.";
    if (strcmp(reason, "rows_removed") == 0)
        return "The primary removed catalog rows that it needs; hot_standby_feedback prevents "
               "that.";
    if (strcmp(reason, "idle_timeout") == 0)
        return "It was idle for longer than idle_replication_slot_timeout.";
    return "The primary's wal_level fell below logical.";
}

bool slot_check_valid(const struct slot *slot, struct error *err)
{
    if (!slot->is_in_current_database) {
        error_set(err, STATUS_PERMANENT, "slot \"%s\" belongs to database \"%s\"", slot->name,
                  slot->database);
        return error_hint(err, "Connect to that database, or use a slot of another name.");
    }
    if (slot->is_lost) {
        error_set(err, STATUS_PERMANENT, "slot \"%s\" is lost", slot->name);
        error_detail(err, "%s", slot_describe_invalidation(slot));
        return error_hint(err, "Run pgcdc-stream with --snapshot=when-needed, which recreates the "
                               "slot and resyncs the tables.");
    }
    if (slot->is_synced) {
        error_set(err, STATUS_RETRY, "could not use slot \"%s\": it is a standby's synced copy",
                  slot->name);
        return error_hint(err, "Connect to the primary, or promote this server. With several "
                               "hosts, add target_session_attrs=primary.");
    }
    return true;
}

bool slot_check_usable(const struct slot *slot, struct error *err)
{
    if (!slot_check_exists(slot, err))
        return error_hint(err,
                          "Create it with \"pgcdc-slot create %s\". If it was dropped, or left "
                          "behind in a failover, run pgcdc-stream with --snapshot=when-needed, "
                          "which recreates it and resyncs the tables.",
                          slot->name);
    if (!slot->is_logical || strcmp(slot->plugin, "pgoutput") != 0) {
        error_set(err, STATUS_PERMANENT, "cannot read slot \"%s\": it is a %s slot", slot->name,
                  slot->is_logical ? slot->plugin : "physical");
        return error_hint(err,
                          "pgcdc reads pgoutput slots. Create one with \"pgcdc-slot create\".");
    }
    return slot_check_valid(slot, err);
}

bool slot_check_still_usable(const struct slot *slot, struct error *err)
{
    if (slot_check_exists(slot, err))
        return slot_check_usable(slot, err);
    return error_hint(err, "After pgcdc-cutover, remove this pipeline. After a failover, or if "
                           "the slot was dropped by mistake, run pgcdc-stream with "
                           "--snapshot=when-needed, which recreates it and resyncs the tables.");
}

bool slot_require(struct db *db, const char *name, struct slot *slot, struct error *err)
{
    return slot_read(db, name, slot, err) && slot_check_usable(slot, err);
}

static int64_t get_bytes_to_wal_end(const struct slot *slot, lsn_t lsn)
{
    if (lsn == LSN_NONE || slot->is_lost)
        return SLOT_UNKNOWN;
    return slot->wal_end > lsn ? (int64_t)(slot->wal_end - lsn) : 0;
}

int64_t slot_get_retained_bytes(const struct slot *slot)
{
    return get_bytes_to_wal_end(slot, slot->restart_lsn);
}

lsn_t slot_get_position(const struct slot *slot)
{
    return slot->is_logical ? slot->confirmed_lsn : slot->restart_lsn;
}

int64_t slot_get_lag_bytes(const struct slot *slot)
{
    return get_bytes_to_wal_end(slot, slot_get_position(slot));
}

void slot_add_create_sql(struct buf *sql, const char *name, enum slot_flags flags)
{
    buf_add_text(sql, "SELECT lsn FROM pg_catalog.pg_create_logical_replication_slot(");
    db_add_literal(sql, name);
    buf_printf(sql, ", 'pgoutput'%s%s)", flags & SLOT_TEMPORARY ? ", temporary => true" : "",
               flags & SLOT_FAILOVER ? ", failover => true" : "");
}

bool slot_add_create_error_hint(struct error *err)
{
    if (error_has_sqlstate(err, "42501"))
        return error_hint(err,
                          "The role may not use replication slots. \"pgcdc-slot check\" prints the "
                          "statement that allows it on this server.");
    if (error_has_sqlstate(err, "53400") && err->status == STATUS_PERMANENT)
        return error_hint(err, "Drop a slot that \"pgcdc-slot list\" shows to be unused, or raise "
                               "max_replication_slots and restart the server.");
    if (error_has_sqlstate(err, "55000"))
        return error_hint(err,
                          "The primary needs wal_level = logical. \"pgcdc-slot check\" says how to "
                          "set it on this server.");
    if (error_has_sqlstate(err, "0A000"))
        return error_hint(err, "A standby supports slots from PostgreSQL 16 on, but no failover "
                               "slots. Connect to the primary.");
    return false;
}

/*
 * Replaces the hint of slot_add_create_error_hint() with the fix for this server, if it can be
 * read.
 */
static void add_provider_hint(struct db *db, struct error *err)
{
    struct error ignored = {0};
    struct buf fix = {0};

    if (error_has_sqlstate(err, "42501")) {
        struct db_result *result =
            db_query_row(db, "SELECT " SQL_GRANT_REPLICATION("current_user"), DB_NO_ARGS, &ignored);

        if (result)
            buf_add_text(&fix, db_get_text(result, 0, 0));
        db_result_free(result);
    } else if (error_has_sqlstate(err, "55000")) {
        const struct provider *provider = provider_detect(db, &ignored);

        if (provider)
            provider_add_setting_fix(provider, &fix, "wal_level", "logical", true);
    }
    if (fix.len > 0)
        error_hint(err,
                   "\"pgcdc-slot check\" lists all that is missing. As an administrator of the "
                   "primary:\n  %s",
                   buf_get_text(&fix));
    buf_release(&fix);
    error_clear(&ignored);
}

bool slot_wait_for_capacity(struct db *db, int64_t *deadline_ms, struct error *err)
{
    if (!error_has_sqlstate(err, "53400"))
        return false;
    if (!*deadline_ms)
        *deadline_ms = clock_get_monotonic_ms() + CAPACITY_TIMEOUT_MS;
    for (bool is_first = true; clock_get_monotonic_ms() < *deadline_ms; is_first = false) {
        struct db_result *result = db_query_row(db, SQL_CAPACITY, DB_NO_ARGS, err);

        if (!result)
            return false;

        bool has_free_slot = db_get_bool(result, 0, 0);
        bool has_temporary_slot = db_get_bool(result, 0, 1);

        db_result_free(result);
        if (has_free_slot) {
            error_clear(err);
            return true;
        }
        if (!has_temporary_slot)
            return false;
        if (is_first)
            log_notice("waiting for another pgcdc process to drop its temporary slot");
        if (!wait_sleep(CAPACITY_POLL_MS, err))
            return false;
    }
    err->status = STATUS_RETRY;
    return error_hint(err, "Temporary slots of other pgcdc processes are in use. Try again, or "
                           "raise max_replication_slots.");
}

bool slot_create(struct db *db, const char *name, enum slot_flags flags, lsn_t *start_lsn,
                 struct error *err)
{
    struct buf sql = {0};
    int64_t deadline_ms = 0;
    struct db_result *result;

    slot_add_create_sql(&sql, name, flags);
    while (!(result = db_query_row(db, buf_get_text(&sql), DB_NO_ARGS, err)) &&
           slot_wait_for_capacity(db, &deadline_ms, err))
        continue;
    buf_release(&sql);
    if (!result) {
        slot_add_create_error_hint(err);
        add_provider_hint(db, err);
        return error_context(err, "could not create slot \"%s\"", name);
    }
    if (start_lsn)
        *start_lsn = db_get_lsn(result, 0, 0);
    db_result_free(result);
    return true;
}

bool slot_copy(struct db *db, const char *name, const char *copy_name, struct error *err)
{
    int64_t deadline_ms = 0;

    do {
        if (db_execute(db, "SELECT pg_copy_logical_replication_slot($1, $2, true)",
                       DB_ARGS(name, copy_name), err))
            return true;
    } while (slot_wait_for_capacity(db, &deadline_ms, err));
    slot_add_create_error_hint(err);
    return error_context(err, "could not copy slot \"%s\"", name);
}

bool slot_drop(struct db *db, const char *name, struct error *err)
{
    struct db_result *result =
        query_with_name(db, "SELECT pg_drop_replication_slot(", name, ")", err);

    if (!result)
        return error_context(err, "could not drop slot \"%s\"", name);
    db_result_free(result);
    return true;
}

bool slot_drop_when_inactive(struct db *db, const char *name, int64_t timeout_ms, struct error *err)
{
    int64_t deadline = clock_get_monotonic_ms() + timeout_ms;

    while (!slot_drop(db, name, err)) {
        if (!error_has_sqlstate(err, "55006") || clock_get_monotonic_ms() >= deadline)
            return false;
        error_clear(err);
        if (!wait_sleep(DROP_POLL_MS, err))
            return false;
    }
    return true;
}
