/* Renders the options of a connection as a libpq service file. */
#include "pg/client_environment.h"

#include "pg/internal.h"

static bool is_overridden(const char *keyword)
{
    static const char *const KEYWORDS[] = {"host",     "hostaddr", "port",       "password",
                                           "passfile", "service",  "servicefile"};

    for (size_t i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (strcmp(KEYWORDS[i], keyword) == 0)
            return true;
    return false;
}

static void add_option(struct buf *out, const char *keyword, const char *value)
{
    if (value && *value)
        buf_printf(out, "%s=%s\n", keyword, value);
}

void db_add_service_file(const struct db *db, struct buf *out)
{
    PQconninfoOption *options = PQconninfo(db->conn);

    if (!options)
        mem_exit_out_of_memory();
    buf_add_text(out, "[" CLIENT_SERVICE_NAME "]\n");
    add_option(out, "host", PQhost(db->conn));
    add_option(out, "hostaddr", PQhostaddr(db->conn));
    add_option(out, "port", PQport(db->conn));
    /* The program's libpq may be older, and reject an option that only has its default here. */
    for (const PQconninfoOption *option = options; option->keyword; option++)
        if (option->val && !is_overridden(option->keyword) &&
            (!option->compiled || strcmp(option->val, option->compiled) != 0))
            add_option(out, option->keyword, option->val);
    PQconninfoFree(options);
}
