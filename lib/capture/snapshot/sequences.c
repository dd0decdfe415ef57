#include "capture/snapshot/sequences.h"

/* Lists each sequence with each column that owns it or uses it in a default, or else with nulls. */
static const char SQL_SEQUENCES[] =
    "SELECT n.nspname, c.relname, c.oid, u.oid, a.attname FROM pg_class c"
    " JOIN pg_namespace n ON n.oid = c.relnamespace LEFT JOIN LATERAL ("
    "  SELECT refobjid, refobjsubid, 1 FROM pg_depend WHERE classid = 'pg_class'::regclass"
    "   AND objid = c.oid AND refclassid = 'pg_class'::regclass AND deptype IN ('a', 'i')"
    "  UNION ALL SELECT adrelid, adnum, 2 FROM pg_depend d JOIN pg_attrdef f ON f.oid = d.objid"
    "   WHERE d.classid = 'pg_attrdef'::regclass AND d.refclassid = 'pg_class'::regclass"
    "    AND d.refobjid = c.oid) u(oid, number, rank) ON true"
    " LEFT JOIN pg_attribute a ON a.attrelid = u.oid AND a.attnum = u.number"
    " WHERE c.relkind = 'S' AND (c.relpersistence = 'p'"
    "  OR c.relpersistence = 'u' AND NOT pg_is_in_recovery()) ORDER BY 1, 2, u.rank, 4";

enum { SEQUENCE_SCHEMA, SEQUENCE_NAME, SEQUENCE_OID, SEQUENCE_TABLE, SEQUENCE_COLUMN };

/* Reads the value of `sequence`, whose other members are set, and writes the event. */
static bool write_sequence(struct db *db, struct sequence_event sequence,
                           struct event_output *output, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, "SELECT last_value, is_called FROM ");
    buf_add_qualified(&sql, sequence.nspname, sequence.name);

    struct db_result *result = db_query_row(db, buf_get_text(&sql), DB_NO_ARGS, err);

    buf_release(&sql);
    if (!result) {
        if (error_has_sqlstate(err, "42501"))
            error_hint(err, "The role needs GRANT SELECT ON ALL SEQUENCES IN SCHEMA %s.",
                       sequence.nspname);
        return error_context(err, "could not read sequence %s.%s", sequence.nspname, sequence.name);
    }
    sequence.value = db_get_text(result, 0, 0);
    sequence.is_called = db_get_bool(result, 0, 1);
    event_output_add_event(output, &(struct event){EVENT_SEQUENCE, .sequence = sequence});
    db_result_free(result);
    return true;
}

bool sequences_write_values(struct db *db, const struct catalog_snapshot *tables,
                            const struct selection *selection, struct event_output *output,
                            struct error *err)
{
    struct db_result *result = db_query(db, SQL_SEQUENCES, DB_NO_ARGS, err);
    uint32_t last_written_oid = 0;
    bool ok = result != NULL;

    for (int row = 0; ok && row < db_get_row_count(result); row++) {
        uint32_t oid = db_get_oid(result, row, SEQUENCE_OID);
        uint32_t table_oid = db_get_oid(result, row, SEQUENCE_TABLE);
        const struct table_schema *table = catalog_snapshot_find_table(tables, table_oid);
        struct sequence_event sequence = {.nspname = db_get_text(result, row, SEQUENCE_SCHEMA),
                                          .name = db_get_text(result, row, SEQUENCE_NAME)};
        bool is_selected = table_oid
                               ? table != NULL
                               : selection_matches(selection, sequence.nspname, sequence.name);

        if (oid == last_written_oid || !is_selected)
            continue;
        if (table)
            sequence.owner =
                (struct sequence_owner){table->nspname, table->relname,
                                        .column = db_get_text(result, row, SEQUENCE_COLUMN)};
        last_written_oid = oid;
        ok = write_sequence(db, sequence, output, err);
    }
    db_result_free(result);
    return ok;
}
