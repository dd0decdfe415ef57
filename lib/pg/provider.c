/* Detects managed PostgreSQL services, and words configuration hints for them. */
#include "pg/provider.h"

struct provider {
    const char *location;       /* where settings are changed; NULL for ALTER SYSTEM */
    const char *wal_level_flag; /* the service's substitute for wal_level = logical; or NULL */
};

static const struct provider PROVIDERS[] = {
    {NULL, NULL},
    {"the RDS or Aurora parameter group", "rds.logical_replication = 1"},
    {"the Cloud SQL database flags", "cloudsql.logical_decoding = on"},
    {"the Azure server parameters", NULL},
    {"the Supabase project's Postgres configuration", NULL},
    {"the server's configuration file", NULL},
};

/* This query returns an index into PROVIDERS. */
static const char SQL_DETECT[] =
    "SELECT CASE"
    " WHEN coalesce(to_regrole('rds_replication'), to_regrole('rds_superuser')) IS NOT NULL THEN 1"
    " WHEN to_regrole('cloudsqlsuperuser') IS NOT NULL THEN 2"
    " WHEN to_regrole('azure_pg_admin') IS NOT NULL THEN 3"
    " WHEN to_regrole('supabase_admin') IS NOT NULL THEN 4"
    " WHEN current_setting('allow_alter_system', true) = 'off' THEN 5 ELSE 0 END";

const struct provider *provider_detect(struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_DETECT, DB_NO_ARGS, err);
    const struct provider *provider =
        result ? &PROVIDERS[(size_t)db_get_int(result, 0, 0) % COUNT_OF(PROVIDERS)] : NULL;

    db_result_free(result);
    return provider;
}

void provider_add_setting_fix(const struct provider *provider, struct buf *out, const char *name,
                              const char *value, bool needs_restart)
{
    if (!provider->location) {
        buf_printf(out, "ALTER SYSTEM SET %s = %s; %s", name, value,
                   needs_restart ? "-- then restart the server" : "SELECT pg_reload_conf();");
        return;
    }
    if (provider->wal_level_flag && strcmp(name, "wal_level") == 0)
        buf_printf(out, "-- set %s", provider->wal_level_flag);
    else
        buf_printf(out, "-- set %s = %s", name, value);
    buf_printf(out, " in %s%s", provider->location,
               needs_restart ? ", then restart the server" : "");
}
