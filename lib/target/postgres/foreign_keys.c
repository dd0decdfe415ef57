/* Suspends the foreign keys of a swapped table, and validates them after they were restored. */
#include "target/postgres/foreign_keys.h"

#include "base/log.h"
#include "base/wait.h"
#include "target/postgres/constraint_migration.h"

enum { PASS_INTERVAL_MS = 5000, MAX_RETRY_DELAY_MS = 3600 * 1000, POLL_INTERVAL_MS = 20 };

/* The lock makes a concurrent process wait, instead of failing on the catalog's unique index. */
static const char CREATE_RECORDS[] =
    "SELECT pg_advisory_xact_lock(hashtextextended('pgcdc unvalidated_constraints', 0))"
    " WHERE to_regclass('" UNVALIDATED_CONSTRAINTS
    "') IS NULL; CREATE TABLE IF NOT EXISTS " UNVALIDATED_CONSTRAINTS
    " (relation regclass, name text, feed text NOT NULL, PRIMARY KEY (relation, name))";

static const char HAS_FOREIGN_KEYS[] =
    "SELECT FROM pg_constraint WHERE contype = 'f' AND $1::oid IN (conrelid, confrelid) LIMIT 1";

static const char HAS_RECORDS[] =
    "SELECT has_table_privilege(to_regclass('" UNVALIDATED_CONSTRAINTS "'), 'DELETE')";

/* A record stays while its constraint may be suspended. */
static const char LIST_VALIDATIONS[] =
    "WITH pending AS (SELECT relation, name FROM " UNVALIDATED_CONSTRAINTS " JOIN pg_constraint"
    "  ON conrelid = relation AND conname = name::name WHERE feed = $1 AND NOT convalidated),"
    " obsolete AS (DELETE FROM " UNVALIDATED_CONSTRAINTS
    " WHERE feed = $1 AND (relation, name) NOT IN"
    "  (TABLE pending) AND NOT EXISTS (SELECT FROM pgcdc.suspended_objects))"
    "SELECT format('ALTER TABLE %s VALIDATE CONSTRAINT %I', relation, name) FROM pending";

bool foreign_keys_suspend(const struct postgres_session *session, const struct bound_table *table,
                          struct error *err)
{
    struct db *db = session->connection->db;
    struct db_oid_text oid = db_format_oid(table->relation->oid);
    struct db_result *result = db_query(db, HAS_FOREIGN_KEYS, DB_ARGS(oid.text), err);
    bool has_foreign_keys = result && db_get_row_count(result);

    db_result_free(result);
    if (!has_foreign_keys || !db_execute(db, CREATE_RECORDS, DB_NO_ARGS, err))
        return !err->status;
    return constraints_suspend_foreign_keys(session->connection, table,
                                            postgres_store_get_feed_id(session->store), err);
}

static void free_task(struct foreign_key_validator *validator)
{
    if (validator->task)
        background_task_free(validator->task);
    validator->task = NULL;
}

void foreign_key_validator_release(struct foreign_key_validator *validator)
{
    free_task(validator);
    db_result_free(validator->statements);
    validator->statements = NULL;
}

/* Sets validator->statements, unless no swap has ever had a foreign key. */
static bool begin_pass(struct foreign_key_validator *validator, struct error *err)
{
    const struct postgres_session *session = validator->session;
    struct db *db = session->connection->db;
    struct db_result *result = db_query_row(db, HAS_RECORDS, DB_NO_ARGS, err);

    if (result && db_get_bool(result, 0, 0))
        validator->statements = db_query(db, LIST_VALIDATIONS,
                                         DB_ARGS(postgres_store_get_feed_id(session->store)), err);
    db_result_free(result);
    validator->next_row = 0;
    validator->next_pass_ms = clock_get_monotonic_ms() + PASS_INTERVAL_MS;
    return !err->status;
}

/* Frees the task if it has ended, or blocks another session. A rejection is only a warning. */
static bool poll_task(struct foreign_key_validator *validator, struct error *err)
{
    enum task_status status;

    if (!background_task_poll(validator->task, validator->session->connection->db, &status, err)) {
        if (!error_is_rejection(err))
            return false;
        log_warning("a foreign key stays NOT VALID until a later attempt: %s", err->message);
        error_clear(err);
        if (validator->retry_delay_ms < MAX_RETRY_DELAY_MS)
            validator->retry_delay_ms = 2 * validator->retry_delay_ms + PASS_INTERVAL_MS;
    } else if (status == TASK_RUNNING) {
        return true;
    }
    free_task(validator);
    validator->next_pass_ms =
        clock_get_monotonic_ms() + PASS_INTERVAL_MS + validator->retry_delay_ms;
    return true;
}

/* Starts the next validation of the pass if the last has ended, or ends the pass. */
static bool continue_pass(struct foreign_key_validator *validator, struct error *err)
{
    const struct postgres_session *session = validator->session;

    if (validator->task && !poll_task(validator, err))
        return false;
    if (validator->task || !validator->statements)
        return true;
    if (validator->next_row == db_get_row_count(validator->statements)) {
        foreign_key_validator_release(validator);
        return true;
    }

    const char *sql = db_get_text(validator->statements, validator->next_row++, 0);

    if (!background_task_open(session->connection, validator->options, sql, NULL, &validator->task,
                              err) ||
        !validator->task)
        return !err->status;
    log_verbose("%s", sql);
    background_task_add(validator->task, (struct fallback_statement){.sql = mem_copy_text(sql)});
    return background_task_start(validator->task, err);
}

static bool has_all_rows(const struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->table_count; i++) {
        const struct table_state *table = ledger->tables[i];

        if (!table->is_unpublished && (table->stale_reason || table->partitions.stale.count ||
                                       table->copy.phase != COPY_NONE))
            return false;
    }
    return true;
}

bool foreign_key_validator_advance(struct foreign_key_validator *validator,
                                   const struct ledger *ledger, struct error *err)
{
    if (!validator->statements && clock_get_monotonic_ms() < validator->next_pass_ms)
        return true;
    /* A task would wait for this transaction's locks, and not see its records. */
    if (validator->session->connection->holds_strong_lock || !has_all_rows(ledger)) {
        foreign_key_validator_release(validator);
        validator->next_pass_ms = clock_get_monotonic_ms() + PASS_INTERVAL_MS;
        return true;
    }
    return (validator->statements || begin_pass(validator, err)) && continue_pass(validator, err);
}

bool foreign_key_validator_finish(struct foreign_key_validator *validator, struct error *err)
{
    bool ok = true;

    while (ok && validator->task)
        ok = poll_task(validator, err) && wait_sleep(POLL_INTERVAL_MS, err);
    foreign_key_validator_release(validator);
    /* An input without a `start` line has not bound a feed. */
    if (!ok || !postgres_store_get_feed_id(validator->session->store))
        return ok;
    ok = begin_pass(validator, err);
    while (ok && validator->statements)
        ok = continue_pass(validator, err) &&
             (!validator->task || wait_sleep(POLL_INTERVAL_MS, err));
    return ok;
}
