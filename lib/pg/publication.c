/* Runs the SQL that reads and changes one publication and its comment. */
#include "pg/publication.h"

#include <stdlib.h>

/* Starts the comment of a managed publication. */
#define SLOTS_MARK "Created by pgcdc for slots: "
/* Starts the comment's second line. */
#define SELECTION_MARK "Selection: "

static const char SQL_READ[] =
    "SELECT " SQL_PUBLICATION_SLOTS " IS NOT NULL, puballtables, pubviaroot,"
    " pubupdate OR pubdelete, pubinsert AND pubupdate AND pubdelete AND pubtruncate,"
    " pg_has_role(pubowner, 'USAGE'), NOT pg_is_in_recovery()"
    " FROM pg_publication p WHERE pubname = $1";

static const char SQL_OMITTED_OPERATIONS[] =
    "SELECT concat_ws(', ', CASE WHEN NOT pubinsert THEN 'INSERT' END,"
    "  CASE WHEN NOT pubupdate THEN 'UPDATE' END, CASE WHEN NOT pubdelete THEN 'DELETE' END,"
    "  CASE WHEN NOT pubtruncate THEN 'TRUNCATE' END), quote_ident(pubname)"
    " FROM pg_publication WHERE pubname = $1"
    "  AND NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)";

static const char SQL_READ_SELECTION[] =
    "SELECT substring(obj_description(p.oid, 'pg_publication') FROM '\\n" SELECTION_MARK
    "([^\\n]*)')"
    " FROM pg_publication p WHERE pubname = $1 AND " SQL_PUBLICATION_SLOTS " IS NOT NULL";

static const char SQL_WRITE_SELECTION[] =
    "SELECT format('COMMENT ON PUBLICATION %I IS %L', pubname, '" SLOTS_MARK "' ||"
    "  array_to_string(" SQL_PUBLICATION_SLOTS ", ' ') || E'\\n" SELECTION_MARK "' || $2 ||"
    "  coalesce(substring(obj_description(p.oid, 'pg_publication') FROM '\\n" PREDECESSOR_MARK
    ".*$'), ''))"
    " FROM pg_publication p WHERE pubname = $1 AND " SQL_PUBLICATION_SLOTS " IS NOT NULL";

/*
 * SQL_KEYLESS_TABLES repeats the server's test: the identity's index must be valid and not
 * deferrable. From PostgreSQL 18, the identity must also have no generated column that the
 * publication $2 does not send. A column whose NOT NULL constraint is NOT VALID (18) may hold
 * nulls, so its index does not identify a row.
 */
#define HAS_NOT_VALID_COLUMN                                                     \
    "EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n'" \
    " AND NOT convalidated AND conkey && (indkey::int2[])[0:indnkeyatts - 1])"

static const char SQL_KEYLESS_TABLES[] =
    "SELECT format('ALTER TABLE %s %s;', c.oid::regclass, coalesce("
    "  (SELECT 'REPLICA IDENTITY ' ||"
    "    CASE WHEN indisprimary THEN 'DEFAULT' ELSE format('USING INDEX %I', x.relname) END"
    "   FROM pg_index i JOIN pg_class x ON x.oid = indexrelid"
    "   WHERE indrelid = c.oid AND indisunique AND indisvalid AND indimmediate"
    "    AND indpred IS NULL AND indexprs IS NULL AND NOT unsent && indkey::int2[]"
    "    AND NOT EXISTS (SELECT FROM pg_attribute"
    "     WHERE attrelid = c.oid AND attnum = ANY (indkey) AND NOT attnotnull)"
    "    AND NOT " HAS_NOT_VALID_COLUMN
    "   ORDER BY indisprimary DESC, indnkeyatts, x.relname LIMIT 1),"
    "  CASE unsent WHEN '{}' THEN 'REPLICA IDENTITY FULL' ELSE 'ADD row_id bigint GENERATED ALWAYS"
    " AS IDENTITY PRIMARY KEY, REPLICA IDENTITY DEFAULT' END)), c.oid::regclass, c.oid"
    " FROM pg_class c, LATERAL (SELECT ARRAY(SELECT attnum FROM pg_attribute"
    "  WHERE attrelid = c.oid AND NOT attisdropped AND (attgenerated = 'v' OR attgenerated = 's'"
    "   AND (SELECT to_jsonb(p) ->> 'pubgencols' = 'n' FROM pg_publication p WHERE pubname = $2)))"
    "  OFFSET 0) g(unsent)"
    " WHERE relkind = 'r' AND relpersistence = 'p' AND c.oid >= 16384"
    "  AND (relreplident <> 'f' OR unsent <> '{}')"
    "  AND ($1::oid[] IS NULL OR c.oid = ANY (ARRAY(" SQL_WITH_PARTITIONS ")))"
    "  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate"
    "   AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END"
    "   AND NOT unsent && indkey::int2[] AND NOT " HAS_NOT_VALID_COLUMN ")"
    " ORDER BY c.oid::regclass::text COLLATE \"C\"";

/* ONLY excludes inheritance children, which are separate tables; it never excludes partitions. */
static const char SQL_TABLE_LIST[] =
    "SELECT string_agg('ONLY ' || t::regclass, ', ' ORDER BY t::regclass::text COLLATE \"C\")"
    " FROM unnest($1::oid[]) t";

static const char SQL_REGISTER_SLOT[] =
    "SELECT format('COMMENT ON PUBLICATION %I IS %L', pubname,"
    "  '" SLOTS_MARK "' || array_to_string(slots || $2::text, ' ') ||"
    "  coalesce(substring(obj_description(p.oid, 'pg_publication') FROM '\\n.*$'), ''))"
    " FROM pg_publication p, " SQL_PUBLICATION_SLOTS " slots"
    " WHERE pubname = $1 AND $2 <> ALL (slots) AND pg_has_role(pubowner, 'USAGE')"
    "  AND NOT pg_is_in_recovery()";

bool publication_read(struct db *db, const char *name, struct publication *publication,
                      struct error *err)
{
    struct db_result *result = db_query(db, SQL_READ, DB_ARGS(name), err);

    *publication = (struct publication){0};
    if (!result)
        return false;
    if (db_get_row_count(result) > 0)
        *publication = (struct publication){
            .exists = true,
            .is_managed = db_get_bool(result, 0, 0),
            .has_all_tables = db_get_bool(result, 0, 1),
            .is_via_root = db_get_bool(result, 0, 2),
            .needs_identity = db_get_bool(result, 0, 3),
            .has_all_actions = db_get_bool(result, 0, 4),
            .is_owned = db_get_bool(result, 0, 5),
            .is_on_primary = db_get_bool(result, 0, 6),
        };
    db_result_free(result);
    return true;
}

bool publication_require(struct db *db, const char *name, struct publication *publication,
                         struct error *err)
{
    if (!publication_read(db, name, publication, err))
        return false;
    if (publication->exists)
        return true;
    error_set(err, STATUS_PERMANENT, "publication \"%s\" does not exist", name);
    return error_hint(err, "Name the slot's publication with --publication; psql's \\dRp lists "
                           "them. If it was dropped, drop the slot and create both again.");
}

bool publication_check_operations(struct db *db, const char *name, struct error *err)
{
    struct db_result *result = db_query(db, SQL_OMITTED_OPERATIONS, DB_ARGS(name), err);
    bool ok = result && db_get_row_count(result) == 0;

    if (result && !ok) {
        error_set(err, STATUS_PERMANENT, "publication \"%s\" does not publish %s", name,
                  db_get_text(result, 0, 0));
        error_detail(err, "A target would differ from the source without any error.");
        error_hint(err,
                   "If that is intended, add --allow-omitted-operations. Otherwise run this:\n"
                   "  ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate');",
                   db_get_text(result, 0, 1));
    }
    db_result_free(result);
    return ok;
}

bool publication_read_selection(struct db *db, const char *name, char **text, struct error *err)
{
    struct db_result *result = db_query(db, SQL_READ_SELECTION, DB_ARGS(name), err);

    if (!result)
        return false;
    *text = db_get_row_count(result) > 0 ? mem_copy_text(db_get_text(result, 0, 0)) : NULL;
    db_result_free(result);
    return true;
}

void table_oids_add_sql_array(struct buf *out, struct table_oids tables)
{
    char *text = db_format_oid_array(tables.items, tables.count);

    buf_add_text(out, text);
    free(text);
}

bool publication_find_keyless_tables(struct db *db, const char *name,
                                     const struct table_oids *tables,
                                     struct keyless_table_list *list, struct error *err)
{
    char *oid_array = tables ? db_format_oid_array(tables->items, tables->count) : NULL;
    struct db_result *result = db_query(db, SQL_KEYLESS_TABLES, DB_ARGS(oid_array, name), err);

    free(oid_array);
    *list = (struct keyless_table_list){.result = result};
    if (!result)
        return false;
    list->count = (size_t)db_get_row_count(result);
    list->items = mem_alloc_zeroed(list->count + 1, sizeof *list->items);
    for (int row = 0; row < db_get_row_count(result); row++)
        list->items[row] = (struct keyless_table){
            .fix_sql = db_get_text(result, row, 0),
            .name = db_get_text(result, row, 1),
            .oid = db_get_oid(result, row, 2),
        };
    return true;
}

void keyless_table_list_release(struct keyless_table_list *list)
{
    free(list->items);
    db_result_free(list->result);
    *list = (struct keyless_table_list){0};
}

bool publication_add_identity_sql(struct db *db, const char *name, const struct table_oids *tables,
                                  struct buf *sql, struct error *err)
{
    struct keyless_table_list keyless;

    if (!publication_find_keyless_tables(db, name, tables, &keyless, err))
        return false;
    for (size_t i = 0; i < keyless.count; i++)
        buf_printf(sql, "%s\n", keyless.items[i].fix_sql);
    keyless_table_list_release(&keyless);
    return true;
}

static bool set_keyless_error(const struct keyless_table_list *keyless, struct error *err)
{
    struct buf fix_sql = {0};

    for (size_t i = 0; i < keyless->count; i++)
        buf_printf(&fix_sql, "\n  %s", keyless->items[i].fix_sql);
    if (keyless->count == 1)
        error_set(err, STATUS_PERMANENT,
                  "cannot publish table %s: it has no usable replica identity",
                  keyless->items[0].name);
    else
        error_set(err, STATUS_PERMANENT,
                  "cannot publish %zu tables that have no usable replica identity", keyless->count);
    error_detail(err, "The application's own UPDATE and DELETE would fail.");
    error_hint(err, "Add a primary key, or run this:%s", buf_get_text(&fix_sql));
    buf_release(&fix_sql);
    return false;
}

bool publication_check_identity(struct db *db, const char *name, const struct table_oids *tables,
                                struct error *err)
{
    struct keyless_table_list keyless;
    bool ok = publication_find_keyless_tables(db, name, tables, &keyless, err) &&
              (keyless.count == 0 || set_keyless_error(&keyless, err));

    keyless_table_list_release(&keyless);
    return ok;
}

static bool add_alter_sql(struct db *db, const char *name, const char *action,
                          struct table_oids tables, struct buf *sql, struct error *err)
{
    struct buf oids = {0};

    table_oids_add_sql_array(&oids, tables);

    struct db_result *result = db_query(db, SQL_TABLE_LIST, DB_ARGS(buf_get_text(&oids)), err);
    buf_release(&oids);
    if (!result)
        return false;
    buf_add_text(sql, "ALTER PUBLICATION ");
    buf_add_identifier(sql, name);
    buf_printf(sql, " %s TABLE %s;\n", action, db_get_text(result, 0, 0));
    db_result_free(result);
    return true;
}

bool publication_add_tables_sql(struct db *db, const char *name, struct table_oids tables,
                                struct buf *sql, struct error *err)
{
    return tables.count == 0 || add_alter_sql(db, name, "ADD", tables, sql, err);
}

void publication_add_create_sql(const struct db *db, const char *name, const char *slot,
                                const char *selection, struct buf *sql)
{
    buf_add_text(sql, "CREATE PUBLICATION ");
    buf_add_identifier(sql, name);
    buf_add_text(sql, " WITH (publish_via_partition_root = false");
    /*
     * Without this option, UPDATE fails on a table whose replica identity includes a generated
     * column, as FULL does.
     */
    if (db_get_server_version(db) >= 180000)
        buf_add_text(sql, ", publish_generated_columns = stored");
    buf_add_text(sql, ");\nCOMMENT ON PUBLICATION ");
    buf_add_identifier(sql, name);
    buf_add_text(sql, " IS ");

    char *comment = mem_format(SLOTS_MARK "%s\n" SELECTION_MARK "%s", slot, selection);
    db_add_literal(sql, comment);
    free(comment);
    buf_add_text(sql, ";\n");
}

/* Adds a hint and the context "could not VERB publication" to `err`. Returns false. */
static bool add_error_context(const char *verb, const char *name, struct error *err)
{
    if (error_has_sqlstate(err, "42501"))
        error_hint(
            err,
            "This requires a role that owns the publication and its tables, and has CREATE "
            "on the database. \"pgcdc-slot create --print-sql\" prints the SQL for such a role.");
    if (error_has_sqlstate(err, "25006")) {
        err->status = STATUS_PERMANENT;
        error_hint(err, "Publications are changed on the primary. For a slot on a standby, create "
                        "one there and name it with --publication.");
    }
    return error_context(err, "could not %s publication \"%s\"", verb, name);
}

bool publication_create(struct db *db, const char *name, const char *slot, const char *selection,
                        struct error *err)
{
    struct buf sql = {0};

    publication_add_create_sql(db, name, slot, selection, &sql);

    bool ok = db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err);
    buf_release(&sql);
    return ok || add_error_context("create", name, err);
}

bool publication_write_selection(struct db *db, const char *name, const char *selection,
                                 struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_WRITE_SELECTION, DB_ARGS(name, selection), err);
    bool ok = result && db_execute(db, db_get_text(result, 0, 0), DB_NO_ARGS, err);

    db_result_free(result);
    return ok || add_error_context("change", name, err);
}

static bool alter_table_list(struct db *db, const char *name, const char *action,
                             struct table_oids tables, struct error *err)
{
    struct buf sql = {0};
    bool ok = tables.count == 0 || (add_alter_sql(db, name, action, tables, &sql, err) &&
                                    db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err));

    buf_release(&sql);
    return ok || add_error_context("change", name, err);
}

bool publication_add_tables(struct db *db, const char *name, struct table_oids tables,
                            struct error *err)
{
    return alter_table_list(db, name, "ADD", tables, err);
}

bool publication_remove_tables(struct db *db, const char *name, struct table_oids tables,
                               struct error *err)
{
    return alter_table_list(db, name, "DROP", tables, err);
}

bool publication_drop(struct db *db, const char *name, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, "DROP PUBLICATION IF EXISTS ");
    buf_add_identifier(&sql, name);

    bool ok = db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err);
    buf_release(&sql);
    return ok || add_error_context("drop", name, err);
}

bool publication_register_slot(struct db *db, const char *name, const char *slot, struct error *err)
{
    struct db_result *result = db_query(db, SQL_REGISTER_SLOT, DB_ARGS(name, slot), err);
    bool ok = result && (db_get_row_count(result) == 0 ||
                         db_execute(db, db_get_text(result, 0, 0), DB_NO_ARGS, err));

    db_result_free(result);
    return ok;
}
