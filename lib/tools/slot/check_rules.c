/* The SQL of the rules of pgcdc-slot check. */
#include "tools/slot/check_rules.h"

#include "pg/provider.h"
#include "pg/publication.h"
#include "pg/roles.h"

/* clang-format off */
#define SETTING(name) "current_setting('" name "', true)"
#define SQL_TABLES "pg_class WHERE oid IN (" SQL_WITH_PARTITIONS ")"
#define SQL_SLOT "pg_replication_slots WHERE slot_name = $2"
#define SQL_HAS_STANDBY \
    "EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary)"

const struct check_rule CHECK_RULES[] = {
    {"wal_level", "error", true,
     "SELECT format('wal_level is %s, not logical', s), NULL, 'wal_level', 'logical'"
     " FROM " SETTING("wal_level") " s WHERE s <> 'logical'"},
    /* A snapshot needs a temporary slot and a walsender, in addition to those of the stream. */
    {"slots", "error", true,
     "SELECT format('%s of %s replication slots are free, and a pipeline needs %s more',"
     "  most - used, most, need), NULL, 'max_replication_slots', used + 10"
     " FROM (SELECT " SETTING("max_replication_slots") "::int most, count(*) used,"
     "  2 - count(*) FILTER (WHERE slot_name = $2) need FROM pg_replication_slots) s"
     " WHERE most - used < need"},
    {"senders", "error", true,
     "SELECT format('%s of %s WAL senders are free, and a pipeline needs %s more',"
     "  most - used, most, need), NULL, 'max_wal_senders', used + 10"
     " FROM (SELECT " SETTING("max_wal_senders") "::int most, count(*) used,"
     "  2 - (SELECT count(active_pid) FROM " SQL_SLOT ") need FROM pg_stat_replication) s"
     " WHERE most - used < need"},
    {"replication privilege", "error", false,
     "SELECT format('role %I may not use replication slots', rolname), "
     SQL_GRANT_REPLICATION("rolname")
     " FROM pg_roles r WHERE rolname = $3 AND r.oid NOT IN " SQL_SLOT_READERS},
    {"table privileges", "error", false,
     "SELECT DISTINCT format('role %I may not use schema %s', $3, relnamespace::regnamespace),"
     " format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, $3)"
     " FROM " SQL_TABLES " AND NOT has_schema_privilege($3::name, relnamespace, 'USAGE')"
     " UNION ALL SELECT format('role %I may not read table %s', $3, oid::regclass),"
     " format('GRANT SELECT ON %s TO %I;', oid::regclass, $3) FROM pg_class"
     " WHERE oid = ANY ($1) AND NOT has_any_column_privilege($3::name, oid, 'SELECT')"},
    {"row-level security", "error", false,
     "SELECT format('row-level security hides rows of %s from the snapshots of role %I',"
     "  c.oid::regclass, rolname), format('ALTER ROLE %I BYPASSRLS;', rolname)"
     " FROM pg_class c, pg_roles r WHERE c.oid = ANY ($1) AND relrowsecurity AND rolname = $3"
     "  AND NOT rolbypassrls AND NOT rolsuper"
     "  AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))"},
    {"WAL limit", "warning", false,
     "SELECT 'max_slot_wal_keep_size is unlimited, so a slot without a reader fills the disk',"
     " '-- or what the disk can spare', 'max_slot_wal_keep_size', '''50GB'''"
     " WHERE " SETTING("max_slot_wal_keep_size") " = '-1'"},
    {"idle timeout", "warning", false,
     "SELECT format('idle_replication_slot_timeout invalidates a slot that is unused for %s', s),"
     " NULL, 'idle_replication_slot_timeout', 0"
     " FROM " SETTING("idle_replication_slot_timeout") " s WHERE s <> '0'"},
    {"synchronous standbys", "warning", false,
     "SELECT format('synchronous_standby_names is %L, so the stream would count as a standby, and"
     " commits would wait for its sink', s), '-- name the real standbys',"
     " 'synchronous_standby_names', quote_literal(coalesce((SELECT"
     "  string_agg(quote_ident(application_name), ', ') FROM pg_stat_replication"
     "  JOIN pg_stat_activity USING (pid, application_name) WHERE datname IS NULL), ''))"
     " FROM " SETTING("synchronous_standby_names") " s WHERE strpos(s, '*') > 0"},
    {"standby", "error", false,
     "SELECT 'this server is a standby, and those take slots from PostgreSQL 16 on',"
     " '-- connect to the primary'"
     " WHERE pg_is_in_recovery() AND " SETTING("server_version_num") "::int < 160000"},
    {"standby feedback", "warning", false,
     "SELECT 'hot_standby_feedback is off, so a vacuum on the primary invalidates the slots here',"
     " NULL, 'hot_standby_feedback', 'on'"
     " WHERE pg_is_in_recovery() AND " SETTING("hot_standby_feedback") " = 'off'"},
    {"failover", "warning", false,
     "SELECT 'before PostgreSQL 17 a promoted standby does not inherit the slots',"
     " '-- run pgcdc-stream with --snapshot=when-needed, which resyncs after a failover',"
     " NULL, NULL WHERE " SETTING("synchronized_standby_slots") " IS NULL AND (" SQL_HAS_STANDBY
     "  OR EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid)"
     "   WHERE datname IS NULL))"
     " UNION ALL SELECT format('slot %s is no failover slot, so a promoted standby would lack it',"
     "  slot_name), format('ALTER_REPLICATION_SLOT %s (FAILOVER true); -- in psql with"
     " replication=database, while the stream is stopped', slot_name), NULL, NULL"
     " FROM pg_replication_slots s WHERE slot_name = $2 AND to_jsonb(s)->>'failover' = 'false'"
     "  AND NOT pg_is_in_recovery() AND " SQL_HAS_STANDBY
     " UNION ALL SELECT 'synchronized_standby_slots is empty, so a sink can get changes that a"
     " promoted standby lacks', NULL, 'synchronized_standby_slots',"
     "  quote_literal(string_agg(slot_name, ', '))"
     " FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary"
     "  AND " SETTING("synchronized_standby_slots") " = '' HAVING count(*) > 0"
     " UNION ALL SELECT 'sync_replication_slots is off, so this standby gets no failover slots',"
     " '-- and put dbname in primary_conninfo', 'sync_replication_slots', 'on'"
     " WHERE pg_is_in_recovery() AND " SETTING("sync_replication_slots") " = 'off'"
     " UNION ALL SELECT format('slot %s is not fully synced to this standby yet', slot_name),"
     " '-- let the pipeline confirm a few changes on the primary', NULL, NULL"
     " FROM " SQL_SLOT " AND temporary AND pg_is_in_recovery()"},
    {0},
};

const struct check_rule PUBLISHING_RULE = {
    "right to publish", "warning", false,
    "SELECT format('role %I may not create a publication', $3),"
    " format('GRANT CREATE ON DATABASE %I TO %I; -- or hand over pgcdc-slot create --print-sql',"
    "  current_database(), $3)"
    " WHERE NOT has_database_privilege($3::name, current_database(), 'CREATE')"
    " UNION ALL SELECT DISTINCT format('role %I may not publish the tables of %s', $3,"
    "  relowner::regrole), format('-- run pgcdc-slot create as %s, or hand over its --print-sql',"
    "  relowner::regrole)"
    " FROM pg_class WHERE oid = ANY ($1) AND NOT pg_has_role($3::name, relowner, 'USAGE')"};
/* clang-format on */
