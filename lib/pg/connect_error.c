/* Decides whether a retry can fix a failed connection attempt. An unknown failure is retryable. */
#include "pg/internal.h"

/*
 * Failures that have only a text: libpq's own, and PgBouncer's, which all have SQLSTATE 08P01.
 * PgBouncer is not translated, and neither is libpq in a program that does not set LC_MESSAGES.
 */
static const char *const INVALID_OPTION_PREFIXES[] = {
    "invalid ",         "definition of service ", "service file ", "syntax error in service file ",
    "could not match ",
};
static const char *const INVALID_OPTION_TEXTS[] = {"for connection option "};
static const char *const PERMANENT_TEXTS[] = {
    "no password supplied",
    "certificate verify failed",
    "does not match host name",
    "root certificate file ",
    "private key file ",
    "server does not support SSL",
    "channel binding",
    "authentication failed",
    "no such database",
    "no such user",
    "\" does not exist",
    "login rejected",
    "SSL required",
    "unsupported startup parameter",
};

/* libpq prints this between a server error's severity and the rest. */
#define SEVERITY_END ":  "

/*
 * The SQLSTATEs for authorization, a missing database, privileges, and a bad setting in `options`.
 */
static const char *const PERMANENT_SQLSTATES[] = {
    SEVERITY_END "28",    SEVERITY_END "3D000", SEVERITY_END "42",
    SEVERITY_END "22023", SEVERITY_END "55P02",
};
/*
 * The SQLSTATEs for too many connections, and for a server that is starting or stopping. They take
 * precedence, since libpq's next attempt, without TLS, may then get 28000.
 */
static const char *const TRANSIENT_SQLSTATES[] = {SEVERITY_END "53", SEVERITY_END "57"};

static bool has_any_substring(const char *text, const char *const *substrings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strstr(text, substrings[i]))
            return true;
    return false;
}

#define HAS_ANY_SUBSTRING(text, substrings) \
    has_any_substring(text, substrings, COUNT_OF(substrings))

static bool is_invalid_option(const char *message)
{
    for (size_t i = 0; i < COUNT_OF(INVALID_OPTION_PREFIXES); i++)
        if (strstr(message, INVALID_OPTION_PREFIXES[i]) == message)
            return true;
    return HAS_ANY_SUBSTRING(message, INVALID_OPTION_TEXTS);
}

/*
 * libpq shows the SQLSTATE of a rejected login only at a verbosity that cannot be set before the
 * first blocking attempt, so this function makes a second one.
 */
static bool has_permanent_sqlstate(PGconn *conn)
{
    PQsetErrorVerbosity(conn, PQERRORS_SQLSTATE);
    PQreset(conn);

    const char *sqlstates = PQerrorMessage(conn);

    return PQstatus(conn) != CONNECTION_OK && HAS_ANY_SUBSTRING(sqlstates, PERMANENT_SQLSTATES) &&
           !HAS_ANY_SUBSTRING(sqlstates, TRANSIENT_SQLSTATES);
}

bool db_set_pooler_replication_error(struct error *err)
{
    error_set(err, STATUS_PERMANENT, "cannot open a replication connection through this pooler");
    return error_hint(err, DIRECT_CONNECTION_HINT ".");
}

bool db_set_connect_error(struct db *db, struct error *err)
{
    db_set_error(db, NULL, err);
    if (strstr(err->message, "unsupported startup parameter: replication"))
        return db_set_pooler_replication_error(err);
    if (is_invalid_option(err->message)) {
        err->status = STATUS_LOCAL;
    } else if (HAS_ANY_SUBSTRING(err->message, PERMANENT_TEXTS) ||
               (strstr(err->message, SEVERITY_END) && has_permanent_sqlstate(db->conn))) {
        err->status = STATUS_PERMANENT;
        error_hint(err,
                   "Correct the connection parameters, or the server's roles and access "
                   "rules. %s",
                   db->password_command ? "The password came from the password command."
                                        : "A password belongs in ~/.pgpass or PGPASSFILE.");
    }
    return false;
}
