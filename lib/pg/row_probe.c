/* Has the server write one query for each table to probe, and runs each in a savepoint. */
#include "pg/row_probe.h"

#include <stdlib.h>

/* The row version `alias` is one that a slot may not have decoded yet. */
#define IS_RECENT(alias)                                                              \
    "age(" alias ".xmin) <= (SELECT max(age(catalog_xmin)) FROM pg_replication_slots" \
    " WHERE database = current_database())"

#define IS_READABLE                                                      \
    "c.relkind = 'r' AND c.oid >= 16384 AND c.relpersistence = 'p' AND " \
    "has_table_privilege(c.oid, 'SELECT')"

/* Its query returns the xmin and the null columns of the oldest among the first rows. */
static const char SQL_SAMPLE_PROBES[] =
    "SELECT c.oid, format('SELECT xmin, array_remove(ARRAY[%s]::int4[], NULL) FROM"
    "  (SELECT xmin, * FROM ONLY %s WHERE tableoid = %s LIMIT 1000) t ORDER BY age(xmin) DESC "
    "LIMIT 1',"
    "  (SELECT string_agg(format('CASE num_nulls(%I) WHEN 1 THEN %s END', attname, attnum), ',')"
    "   FROM pg_attribute WHERE attrelid = coalesce(pg_partition_root(c.oid), c.oid)"
    "   AND attnum > 0 AND NOT attisdropped AND attgenerated = ''), c.oid::regclass, c.oid)"
    " FROM pg_class c WHERE c.relfilenode <> c.oid AND c.reltoastrelid <> 0 AND " IS_READABLE
    " AND " IS_RECENT("c") " ORDER BY age(c.xmin) LIMIT 200";

/*
 * Its query returns a row if the leaf has none from before its ATTACH. One transaction has created
 * and attached the leaf, so such a row has a command id between those two, unless a later command
 * has overwritten it and set xmax, or WAL replay has reset it to 0. It is enough to test the first
 * row, until VACUUM may have freed its place. Otherwise all rows are tested. If the first row is
 * gone, older rows may have been updated, which the stream reproduces only with a key and without
 * TOAST values.
 */
static const char SQL_ATTACH_PROBES[] =
    "SELECT c.oid, format('WITH r AS NOT MATERIALIZED (SELECT ctid = ''(0,1)'' AS"
    "  is_first, xmax <> 0 OR cmin::text::int8 BETWEEN %s + 1 AND %s"
    "   OR cmin::text = ''0'' AND xmin::text = %9$L AS may_be_old FROM ONLY %3$s)"
    "  SELECT WHERE pg_relation_filenode(%4$s) = %4$s AND %5$L::regclass = %4$s::oid AND CASE"
    "   WHEN %6$L AND EXISTS (SELECT FROM r WHERE is_first AND NOT may_be_old) THEN true"
    "   WHEN pg_relation_size(%4$s) > 32 * 1024 * 1024 THEN false"
    "   ELSE NOT EXISTS (SELECT FROM r WHERE may_be_old) AND (EXISTS (SELECT FROM r WHERE is_first)"
    "    OR %7$L AND coalesce(pg_relation_size(%8$s), 0) = 0) END',"
    "  s.cmin, i.cmin, c.oid::regclass, c.oid, c.oid::regclass, c.reltuples < 0,"
    "  EXISTS (SELECT FROM pg_index WHERE indrelid = i.inhparent AND indisprimary),"
    "  c.reltoastrelid, i.xmin)"
    " FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid"
    "  JOIN pg_class p ON p.oid = i.inhparent, LATERAL (SELECT xmin, cmin FROM pg_attribute"
    "   WHERE attrelid = c.oid AND attnum = -1 OFFSET 0) s"
    " WHERE c.relispartition AND NOT p.relispartition AND c.relfilenode = c.oid"
    "  AND s.xmin = i.xmin AND s.cmin::text::int8 < i.cmin::text::int8 AND " IS_READABLE
    "  AND NOT " SQL_IS_CREATED_AS_PARTITION
    "  AND " IS_RECENT("i") " ORDER BY age(i.xmin) LIMIT 200";

enum { PROBE_OID, PROBE_QUERY };

typedef void probe_result_fn(struct row_probes *probes, uint32_t oid,
                             const struct db_result *result);

static void record_sample(struct row_probes *probes, uint32_t oid, const struct db_result *result)
{
    struct text_list texts = db_get_array(result, 0, 1, &probes->arena);
    int *numbers = arena_alloc(&probes->arena, (texts.count + 1) * sizeof *numbers);
    struct row_sample *sample = arena_alloc(&probes->arena, sizeof *sample);

    for (size_t i = 0; i < texts.count; i++)
        numbers[i] = (int)strtol(texts.items[i], NULL, 10);
    *sample = (struct row_sample){db_get_oid(result, 0, 0), numbers, .null_count = texts.count};
    *map_put(&probes->samples_by_oid, MAP_KEY(oid)) = sample;
}

static void record_attached_empty(struct row_probes *probes, uint32_t oid,
                                  const struct db_result *result)
{
    (void)result;
    *map_put(&probes->attached_empty_oids, MAP_KEY(oid)) = probes;
}

/* Runs the probes that `list_sql` lists, and calls `on_row` for each that returns a row. */
static bool run_probes(struct row_probes *probes, struct db *db, const char *list_sql,
                       probe_result_fn *on_row, struct error *err)
{
    struct db_result *list = db_query(db, list_sql, DB_NO_ARGS, err);
    bool ok = list != NULL;

    for (int row = 0; ok && row < db_get_row_count(list); row++) {
        char *sql = mem_format(
            "SAVEPOINT probe; SET LOCAL statement_timeout = 500; SET LOCAL lock_timeout = 1; %s",
            db_get_text(list, row, PROBE_QUERY));
        struct error probe_error = {0};
        struct db_result *result = db_query(db, sql, DB_NO_ARGS, &probe_error);

        if (result && db_get_row_count(result))
            on_row(probes, db_get_oid(list, row, PROBE_OID), result);
        db_result_free(result);
        error_clear(&probe_error);
        free(sql);
        /* This releases the lock, and fails if the probe has lost the connection. */
        ok = db_execute(db, "ROLLBACK TO probe; RELEASE probe", DB_NO_ARGS, err);
    }
    db_result_free(list);
    return ok;
}

bool row_probes_run(struct row_probes *probes, struct db *db, struct error *err)
{
    return run_probes(probes, db, SQL_SAMPLE_PROBES, record_sample, err) &&
           run_probes(probes, db, SQL_ATTACH_PROBES, record_attached_empty, err);
}

void row_probes_release(struct row_probes *probes)
{
    map_release(&probes->samples_by_oid);
    map_release(&probes->attached_empty_oids);
    arena_release(&probes->arena);
}

const struct row_sample *row_probes_find_sample(const struct row_probes *probes, uint32_t oid)
{
    return map_get(&probes->samples_by_oid, MAP_KEY(oid));
}

bool row_probes_was_attached_empty(const struct row_probes *probes, uint32_t oid)
{
    return map_get(&probes->attached_empty_oids, MAP_KEY(oid)) != NULL;
}
