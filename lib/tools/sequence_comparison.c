#include "tools/sequence_comparison.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "pg/publication.h"

/* Each statement locks its sequences, and the server's lock table is limited. */
enum { SEQUENCES_PER_STATEMENT = 100 };

static const char SQL_SEQUENCES[] =
    "SELECT c.oid::regclass, n.nspname, c.relname, s.seqincrement < 0, s.seqcycle,"
    " has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),"
    " has_table_privilege(c.oid, 'UPDATE'), t.oid,"
    " coalesce(tn.nspname, n.nspname), coalesce(t.relname, c.relname), c.oid, s.seqmin, s.seqmax"
    " FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid"
    " JOIN pg_namespace n ON n.oid = c.relnamespace"
    " LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = c.oid"
    "  AND d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')"
    " LEFT JOIN pg_class t ON t.oid = coalesce(pg_partition_root(d.refobjid), d.refobjid)"
    " LEFT JOIN pg_namespace tn ON tn.oid = t.relnamespace"
    " WHERE (c.relpersistence = 'p' OR c.relpersistence = 'u' AND NOT pg_is_in_recovery())"
    "  AND n.nspname <> '" STATE_SCHEMA "' AND NOT " SQL_IS_INTERNAL_TABLE " ORDER BY 2, 3";

/* The result columns of SQL_SEQUENCES. */
enum {
    LISTED_NAME,
    LISTED_NSPNAME,
    LISTED_RELNAME,
    LISTED_IS_DESCENDING,
    LISTED_IS_CYCLIC,
    LISTED_IS_READABLE,
    LISTED_IS_WRITABLE,
    LISTED_OWNER_OID,
    LISTED_OWNER_NSPNAME,
    LISTED_OWNER_RELNAME,
    LISTED_OID,
    LISTED_MIN_VALUE,
    LISTED_MAX_VALUE,
};

static struct sequence_state parse_sequence(const struct db_result *list, int row)
{
    return (struct sequence_state){.name = db_get_text(list, row, LISTED_NAME),
                                   .is_readable = db_get_bool(list, row, LISTED_IS_READABLE),
                                   .is_writable = db_get_bool(list, row, LISTED_IS_WRITABLE),
                                   .min_value = db_get_int(list, row, LISTED_MIN_VALUE),
                                   .max_value = db_get_int(list, row, LISTED_MAX_VALUE)};
}

static bool is_in_scope(const struct sequence_scope *scope, const struct db_result *list, int row)
{
    uint32_t owner_oid = db_get_oid(list, row, LISTED_OWNER_OID);
    uint32_t oid = db_get_oid(list, row, LISTED_OID);

    if (scope->target_oids)
        return map_get(scope->target_oids, MAP_KEY(oid)) != NULL;
    return selection_matches(scope->selection, db_get_text(list, row, LISTED_OWNER_NSPNAME),
                             db_get_text(list, row, LISTED_OWNER_RELNAME)) &&
           (!owner_oid || !scope->tables ||
            catalog_snapshot_find_identity(scope->tables, owner_oid));
}

/* Returns the entry of `index` for the sequence in `row`, under its name or oid on the target. */
static void **get_index_entry(struct map *index, const struct sequence_scope *scope, bool is_source,
                              const struct db_result *list, int row)
{
    if (scope->target_oids) {
        uint32_t oid = db_get_oid(list, row, LISTED_OID);

        if (is_source)
            oid = *(const uint32_t *)map_get(scope->target_oids, MAP_KEY(oid));
        return map_put(index, MAP_KEY(oid));
    }

    const struct name_mapping *mapping = is_source ? scope->mapping : NULL;
    struct table_name name = name_mapping_map_table(mapping ? mapping : &(struct name_mapping){0},
                                                    db_get_text(list, row, LISTED_NSPNAME),
                                                    db_get_text(list, row, LISTED_RELNAME));
    char *label = identifier_format_qualified(name.nspname, name.relname);
    void **entry = map_put(index, span_from_text(label));

    free(label);
    table_name_release(&name);
    return entry;
}

static void pair_sequences(struct sequence_comparison *comparison,
                           const struct sequence_scope *scope)
{
    const struct db_result *sources = comparison->source_list;
    const struct db_result *targets = comparison->target_list;
    struct map pairs_by_target = {0};

    comparison->pairs =
        mem_alloc_zeroed((size_t)db_get_row_count(sources), sizeof *comparison->pairs);
    for (int row = 0; row < db_get_row_count(sources); row++) {
        if (!is_in_scope(scope, sources, row))
            continue;

        struct sequence_pair *pair = &comparison->pairs[comparison->count++];

        pair->source = parse_sequence(sources, row);
        pair->is_descending = db_get_bool(sources, row, LISTED_IS_DESCENDING);
        pair->is_cyclic = db_get_bool(sources, row, LISTED_IS_CYCLIC);
        *get_index_entry(&pairs_by_target, scope, true, sources, row) = pair;
    }
    for (int row = 0; row < db_get_row_count(targets); row++) {
        struct sequence_pair *pair = *get_index_entry(&pairs_by_target, scope, false, targets, row);

        if (pair)
            pair->target = parse_sequence(targets, row);
    }
    map_release(&pairs_by_target);
}

/* Reads the values of one side of `count` pairs in a single statement. */
static bool read_values(struct db *db, struct sequence_pair *pairs, size_t count, bool is_source,
                        struct error *err)
{
    struct buf sql = {0};

    for (size_t i = 0; i < count; i++)
        if (!sequence_pair_get_problem(&pairs[i]))
            buf_printf(&sql, "%sSELECT %zu, last_value, is_called FROM %s",
                       sql.len ? " UNION ALL " : "", i,
                       is_source ? pairs[i].source.name : pairs[i].target.name);
    if (!sql.len)
        return true;

    struct db_result *values = db_query(db, buf_get_text(&sql), DB_NO_ARGS, err);

    buf_release(&sql);
    if (!values)
        return error_context(err, "could not read the sequences of the %s",
                             is_source ? "source" : "target");
    for (int row = 0; row < db_get_row_count(values); row++) {
        struct sequence_pair *pair = &pairs[(size_t)db_get_int(values, row, 0) % count];
        struct sequence_state *state = is_source ? &pair->source : &pair->target;

        state->last_value = db_get_int(values, row, 1);
        state->is_called = db_get_bool(values, row, 2);
    }
    db_result_free(values);
    return true;
}

bool sequence_comparison_read(struct sequence_comparison *comparison, struct db *source,
                              struct db *target, const struct sequence_scope *scope,
                              struct error *err)
{
    sequence_comparison_release(comparison);
    if (!(comparison->source_list = db_query(source, SQL_SEQUENCES, DB_NO_ARGS, err)) ||
        !(comparison->target_list = db_query(target, SQL_SEQUENCES, DB_NO_ARGS, err)))
        return error_context(err, "could not list the sequences");
    pair_sequences(comparison, scope);
    for (size_t start = 0; start < comparison->count; start += SEQUENCES_PER_STATEMENT) {
        size_t count = comparison->count - start;

        count = count < SEQUENCES_PER_STATEMENT ? count : SEQUENCES_PER_STATEMENT;
        if (!read_values(source, &comparison->pairs[start], count, true, err) ||
            !read_values(target, &comparison->pairs[start], count, false, err))
            return false;
    }
    return true;
}

bool sequence_comparison_advance_target(const struct sequence_comparison *comparison,
                                        struct db *target, struct error *err)
{
    struct buf sql = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < comparison->count; i++) {
        const struct sequence_pair *pair = &comparison->pairs[i];

        if (sequence_pair_is_behind(pair)) {
            buf_add_text(&sql, sql.len ? ", setval(" : "SELECT setval(");
            db_add_literal(&sql, pair->target.name);
            buf_printf(&sql, ", '%" PRId64 "', %s)", pair->source.last_value,
                       pair->source.is_called ? "true" : "false");
        }
        if (sql.len && ((i + 1) % SEQUENCES_PER_STATEMENT == 0 || i + 1 == comparison->count)) {
            ok = db_execute(target, buf_get_text(&sql), DB_NO_ARGS, err);
            sql.len = 0;
        }
    }
    buf_release(&sql);
    return ok || error_context(err, "could not set the sequences of the target");
}

void sequence_comparison_release(struct sequence_comparison *comparison)
{
    free(comparison->pairs);
    db_result_free(comparison->source_list);
    db_result_free(comparison->target_list);
    *comparison = (struct sequence_comparison){0};
}

bool sequence_pair_is_behind(const struct sequence_pair *pair)
{
    const struct sequence_state *source = &pair->source;
    const struct sequence_state *target = &pair->target;

    if (sequence_pair_get_problem(pair))
        return false;
    if (source->last_value == target->last_value)
        return source->is_called && !target->is_called;
    /* The values of a cyclic sequence have no order. */
    return pair->is_cyclic || (target->last_value > source->last_value) == pair->is_descending;
}

const char *sequence_pair_get_problem(const struct sequence_pair *pair)
{
    if (!pair->target.name)
        return "is missing from the target";
    if (!pair->source.is_readable)
        return "cannot be read on the source without the SELECT privilege";
    return pair->target.is_readable ? NULL
                                    : "cannot be read on the target without the SELECT privilege";
}
