/* Combines the columns and replica identity from the WAL with the catalog's root, key and types. */
#include "capture/stream/schema_builder.h"

#include <stdlib.h>

#include "types/text.h"

/*
 * Returns true if the names that replace %s lack a column of relation $1's replica identity, or a
 * partition key column of the root $2 or of another ancestor.
 */
#define SQL_IS_PARTIAL_KEY_FORMAT                                                                 \
    "SELECT EXISTS (SELECT FROM (SELECT partrelid, unnest(partattrs::int2[])"                     \
    "  FROM pg_partitioned_table WHERE partrelid = $2"                                            \
    "   OR partrelid IN (SELECT pg_partition_ancestors($1::oid))"                                 \
    "  UNION ALL SELECT indrelid, unnest((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index"      \
    "  WHERE indrelid = $1 AND indimmediate AND (indisprimary OR indisreplident)) k(oid, number)" \
    " LEFT JOIN pg_attribute a ON a.attrelid = k.oid AND a.attnum = k.number"                     \
    " WHERE NOT coalesce(attname IN (%s), false))"

/* Returns the index of the column `name` in `relation`, or -1. */
static int find_message_column(const struct relation_message *relation, const char *name)
{
    for (size_t i = 0; i < relation->column_count; i++)
        if (strcmp(relation->columns[i].name, name) == 0)
            return (int)i;
    return -1;
}

/*
 * Returns the indexes of the columns of `relation` in the order of `reference`, which may be NULL.
 * A partition may have another order than its root. If it has a column that `reference` lacks, its
 * own order is the best that is known.
 */
static size_t *get_column_order(const struct relation_message *relation,
                                const struct table_schema *reference, struct arena *arena)
{
    size_t *order = arena_alloc(arena, (relation->column_count + 1) * sizeof *order);
    size_t count = 0;

    for (size_t i = 0; reference && i < reference->column_count; i++) {
        int index = find_message_column(relation, reference->columns[i].name);

        if (index >= 0)
            order[count++] = (size_t)index;
    }
    for (size_t i = 0; count != relation->column_count && i < relation->column_count; i++)
        order[i] = i;
    return order;
}

/* Returns the columns of `relation` with their types, ordered like `reference`; NULL on failure. */
static struct column *resolve_columns(struct catalog *catalog,
                                      const struct relation_message *relation,
                                      const struct table_schema *reference, struct arena *arena,
                                      struct error *err)
{
    const size_t *order = get_column_order(relation, reference, arena);
    struct column *columns = arena_alloc(arena, (relation->column_count + 1) * sizeof *columns);

    for (size_t i = 0; i < relation->column_count; i++) {
        const struct relation_message_column *sent = &relation->columns[order[i]];
        struct catalog_wire_column wire_column = {sent->name, sent->type_oid, sent->typmod,
                                                  sent->type_nspname, sent->type_name};

        columns[i] = (struct column){0};
        if (!catalog_resolve_column(catalog, &wire_column, &columns[i], err))
            return NULL;
    }
    return columns;
}

/* Returns true if the replica identity is a primary key or an index, and not FULL or NOTHING. */
static bool has_key_identity(const struct relation_message *relation)
{
    return relation->replica_identity == REPLICA_IDENTITY_DEFAULT ||
           relation->replica_identity == REPLICA_IDENTITY_INDEX;
}

static struct text_list list_identity_columns(const struct relation_message *relation,
                                              struct arena *arena)
{
    struct text_list names = {arena_alloc(arena, (relation->column_count + 1) * sizeof(char *)), 0};

    for (size_t i = 0; has_key_identity(relation) && i < relation->column_count; i++)
        if (relation->columns[i].in_identity)
            names.items[names.count++] = relation->columns[i].name;
    return names;
}

/* Returns true if the replica identity of `relation` does not contradict the key of `table`. */
static bool is_catalog_key_consistent(const struct relation_message *relation,
                                      const struct table_schema *table, size_t identity_count)
{
    bool requires_identity =
        has_key_identity(relation) && (identity_count > 0 || !table_schema_is_partitioned(table));

    for (size_t i = 0; i < table->key_names.count; i++) {
        int index = find_message_column(relation, table->key_names.items[i]);

        if (index < 0 || (requires_identity && !relation->columns[index].in_identity))
            return false;
    }
    /* An identity index may have more columns than the primary key that it covers. */
    return identity_count == 0 || identity_count == table->key_names.count ||
           (relation->replica_identity == REPLICA_IDENTITY_INDEX &&
            table->replica_identity == REPLICA_IDENTITY_INDEX);
}

/*
 * The WAL has the replica identity as of the change, and the catalog has the current primary key.
 * Returns the catalog's key unless the identity contradicts it, and otherwise the identity.
 */
static struct text_list choose_key(const struct relation_message *relation,
                                   const struct table_schema *table, struct arena *arena)
{
    struct text_list identity = list_identity_columns(relation, arena);

    return table && table->key_names.count > 0 &&
                   is_catalog_key_consistent(relation, table, identity.count)
               ? table->key_names
               : identity;
}

/*
 * If the catalog has no key, the identity may be a key that has been dropped since. Removes the key
 * from `draft` if it is instead unique only within its leaf, or has a column that is not published.
 */
static bool remove_partial_key(struct db *db, uint32_t relation_oid, struct table_schema *draft,
                               struct error *err)
{
    struct buf names = {0};

    for (size_t i = 0; i < draft->key_names.count; i++) {
        buf_add_text(&names, i ? ", " : "");
        db_add_literal(&names, draft->key_names.items[i]);
    }

    char *sql = mem_format(SQL_IS_PARTIAL_KEY_FORMAT, buf_get_text(&names));
    struct db_result *result = db_query_row(
        db, sql, DB_ARGS(db_format_oid(relation_oid).text, db_format_oid(draft->oid).text), err);
    bool ok = result != NULL;

    if (ok && db_get_bool(result, 0, 0))
        draft->key_names = (struct text_list){0};
    db_result_free(result);
    free(sql);
    buf_release(&names);
    return ok;
}

struct table_schema *schema_builder_build(struct catalog *catalog,
                                          const struct relation_message *relation,
                                          const struct table_schema *table,
                                          struct schema_transaction transaction, struct error *err)
{
    struct table_schema draft = table ? *table : (struct table_schema){.oid = relation->oid};
    bool is_leaf = draft.oid != relation->oid;
    struct arena arena = {0};

    if (!is_leaf) {
        draft.nspname = relation->nspname;
        draft.relname = relation->relname;
    }
    /* Rows that are published via the root are sent with the replica identity of their leaves. */
    if (is_leaf || !table || !table_schema_is_partitioned(table))
        draft.replica_identity = relation->replica_identity;
    draft.transaction = transaction;
    draft.key_names = choose_key(relation, table, &arena);
    draft.columns = resolve_columns(catalog, relation, is_leaf ? table : NULL, &arena, err);
    draft.column_count = relation->column_count;

    bool may_be_partial_key = table && table->key_names.count == 0 && draft.key_names.count > 0;
    bool ok = draft.columns &&
              (!may_be_partial_key || remove_partial_key(catalog->db, relation->oid, &draft, err));
    struct table_schema *schema = ok ? table_schema_new(&draft, err) : NULL;

    arena_release(&arena);
    return schema;
}

/* Adds `label` to the enum type of `column`. The catalog lacks a label that was renamed since. */
static void add_enum_label(struct column *column, const char *label, struct arena *arena)
{
    const struct enum_type *old_type = column->enum_type;

    if (!old_type || text_list_contains(old_type->labels, label) ||
        !text_is_utf8(span_from_text(label)))
        return;

    struct enum_type *type = arena_alloc(arena, sizeof *type);
    size_t count = old_type->labels.count;

    *type = *old_type;
    type->labels = (struct text_list){arena_alloc(arena, (count + 1) * sizeof(char *)), count + 1};
    for (size_t i = 0; i < count; i++)
        type->labels.items[i] = old_type->labels.items[i];
    type->labels.items[count] = label;
    column->enum_type = type;
}

struct table_schema *schema_builder_update_labels(struct catalog *catalog,
                                                  const struct relation_message *relation,
                                                  const struct table_schema *schema,
                                                  const struct enum_label_findings *findings,
                                                  struct error *err)
{
    struct arena arena = {0};
    struct column *columns = resolve_columns(catalog, relation, schema, &arena, err);
    struct table_schema draft = *schema;

    for (size_t i = 0; columns && i < findings->unknown_count; i++)
        add_enum_label(&columns[findings->unknown[i].column_index], findings->unknown[i].name,
                       &arena);
    draft.columns = columns;

    struct table_schema *updated = columns ? table_schema_new(&draft, err) : NULL;

    arena_release(&arena);
    return updated;
}
