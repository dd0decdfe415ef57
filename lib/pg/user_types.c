/* Converts rows of pg_type into struct user_type. */
#include "pg/user_types.h"

#include <stdlib.h>

#include "pg/constraints.h"

/*
 * `used` has the types that each root is made of. Arrays and multiranges are left out of the
 * result, because the server creates them with their element type. So are the row types of tables,
 * and base types outside an extension, which no description could create.
 */
static const char SQL_USER_TYPES[] =
    "WITH RECURSIVE used(root, oid, depth) AS ("
    " SELECT oid, oid, 0 FROM unnest($1::oid[]) oid WHERE oid >= 16384 UNION"
    " SELECT u.root, part, u.depth + 1 FROM used u JOIN pg_type p ON p.oid = u.oid,"
    "  unnest(ARRAY[p.typbasetype, p.typelem] || ARRAY(SELECT atttypid FROM pg_attribute"
    "   WHERE attrelid = p.typrelid AND attnum > 0) || ARRAY(SELECT CASE p.oid WHEN rngtypid"
    "   THEN rngsubtype ELSE rngtypid END FROM pg_range WHERE p.oid IN (rngtypid, rngmultitypid)))"
    "  part WHERE part >= 16384)"
    "SELECT u.root, t.oid, t.typtype, n.nspname, t.typname, x.extname, x.nspname,"
    " ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),"
    " ARRAY(SELECT unnest(ARRAY[attname::text, attnum::text, format_type(atttypid, atttypmod),"
    "   atttypmod::text, nullif(attcollation, (SELECT typcollation FROM pg_type"
    "   WHERE oid = atttypid))::regcollation::text]) FROM (SELECT * FROM pg_attribute"
    "   WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) a),"
    " format_type(b.oid, t.typtypmod), t.typtypmod,"
    " nullif(coalesce(r.rngcollation, t.typcollation), b.typcollation)::regcollation::text,"
    " (SELECT format('%s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass"
    "  WHERE oid = r.rngsubopc AND NOT opcdefault),"
    " (SELECT proname FROM pg_proc WHERE oid = r.rngsubdiff AND oid < 16384),"
    " (SELECT nspname FROM pg_namespace WHERE oid = m.typnamespace), m.typname, t.typnotnull"
    " FROM (SELECT root, oid, max(depth) AS depth FROM used GROUP BY root, oid) u"
    " JOIN pg_type t ON t.oid = u.oid JOIN pg_namespace n ON n.oid = t.typnamespace"
    " LEFT JOIN pg_range r ON r.rngtypid = t.oid LEFT JOIN pg_type m ON m.oid = r.rngmultitypid"
    " LEFT JOIN pg_type b ON b.oid = coalesce(r.rngsubtype, t.typbasetype)"
    " LEFT JOIN LATERAL (SELECT extname, nspname FROM pg_depend d"
    "  JOIN pg_extension e ON e.oid = d.refobjid JOIN pg_namespace s ON s.oid = e.extnamespace"
    "  WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e' LIMIT 1) x"
    "  ON true"
    " WHERE t.typtype IN ('d', 'e', 'r') OR x.extname IS NOT NULL AND t.typarray <> 0"
    "  AND t.typtype <> 'm' OR (SELECT relkind FROM pg_class WHERE oid = t.typrelid) = 'c'"
    " ORDER BY u.root, u.depth DESC, n.nspname, t.typname";

enum {
    TYPE_ROOT,
    TYPE_OID,
    TYPE_KIND,
    TYPE_SCHEMA,
    TYPE_NAME,
    TYPE_EXTENSION,
    TYPE_EXTENSION_SCHEMA,
    TYPE_LABELS,
    TYPE_ATTRIBUTES, /* an array, in which each attribute's fields follow those of the previous */
    TYPE_BASE,
    TYPE_TYPMOD,
    TYPE_COLLATION,
    TYPE_OPCLASS,
    TYPE_SUBTYPE_DIFF,
    TYPE_MULTIRANGE_SCHEMA,
    TYPE_MULTIRANGE_NAME,
    TYPE_IS_NOT_NULL,
};

enum {
    ATTRIBUTE_NAME,
    ATTRIBUTE_NUMBER,
    ATTRIBUTE_TYPE,
    ATTRIBUTE_TYPMOD,
    ATTRIBUTE_COLLATION,
    ATTRIBUTE_FIELD_COUNT,
};

struct user_type_catalog {
    size_t reference_count;
    struct db_result *result;
    struct user_type *types; /* for each row of `result` */
    struct map first_types_by_root;
    struct constraint_catalog constraints;
    struct arena arena;
};

static void parse_attributes(struct user_type_catalog *catalog, int row, struct user_type *type)
{
    struct text_list fields = db_get_array(catalog->result, row, TYPE_ATTRIBUTES, &catalog->arena);
    size_t count = fields.count / ATTRIBUTE_FIELD_COUNT;
    struct type_attribute *attributes =
        arena_alloc(&catalog->arena, (count + 1) * sizeof *attributes);

    for (size_t i = 0; i < count; i++) {
        const char **field = fields.items + i * ATTRIBUTE_FIELD_COUNT;

        attributes[i] = (struct type_attribute){
            .name = field[ATTRIBUTE_NAME],
            .number = (int)strtol(field[ATTRIBUTE_NUMBER], NULL, 10),
            .type = field[ATTRIBUTE_TYPE],
            .typmod = (int32_t)strtol(field[ATTRIBUTE_TYPMOD], NULL, 10),
            .collation = field[ATTRIBUTE_COLLATION],
        };
    }
    type->attributes = attributes;
    type->attribute_count = count;
}

static struct user_type parse_user_type(struct user_type_catalog *catalog, int row)
{
    const struct db_result *result = catalog->result;
    char typtype = *db_get_text(result, row, TYPE_KIND);
    struct user_type type = {
        .nspname = db_get_text(result, row, TYPE_SCHEMA),
        .name = db_get_text(result, row, TYPE_NAME),
        .extension = db_get_text(result, row, TYPE_EXTENSION),
        .extension_nspname = db_get_text(result, row, TYPE_EXTENSION_SCHEMA),
        .typmod = -1,
    };

    if (type.extension) {
        type.kind = USER_TYPE_EXTENSION;
    } else if (typtype == 'e') {
        type.kind = USER_TYPE_ENUM;
        type.labels = db_get_array(result, row, TYPE_LABELS, &catalog->arena);
    } else if (typtype == 'c') {
        type.kind = USER_TYPE_COMPOSITE;
        parse_attributes(catalog, row, &type);
    } else {
        type.kind = typtype == 'd' ? USER_TYPE_DOMAIN : USER_TYPE_RANGE;
        type.base = db_get_text(result, row, TYPE_BASE);
        type.typmod = (int32_t)db_get_int(result, row, TYPE_TYPMOD);
        type.collation = db_get_text(result, row, TYPE_COLLATION);
        type.opclass = db_get_text(result, row, TYPE_OPCLASS);
        type.subtype_diff = db_get_text(result, row, TYPE_SUBTYPE_DIFF);
        type.multirange_nspname = db_get_text(result, row, TYPE_MULTIRANGE_SCHEMA);
        type.multirange_name = db_get_text(result, row, TYPE_MULTIRANGE_NAME);
        type.not_null = db_get_bool(result, row, TYPE_IS_NOT_NULL);
        type.constraints = constraint_catalog_find(
            &catalog->constraints, db_get_oid(result, row, TYPE_OID), &type.constraint_count);
    }
    return type;
}

static bool read_domain_constraints(struct user_type_catalog *catalog, struct db *db,
                                    struct error *err)
{
    int row_count = db_get_row_count(catalog->result);
    uint32_t *oids = mem_alloc_zeroed((size_t)row_count + 1, sizeof *oids);
    size_t count = 0;

    for (int row = 0; row < row_count; row++)
        if (*db_get_text(catalog->result, row, TYPE_KIND) == 'd')
            oids[count++] = db_get_oid(catalog->result, row, TYPE_OID);

    char *oid_array = db_format_oid_array(oids, count);
    bool ok = !count || constraint_catalog_read(&catalog->constraints, db, oid_array, err);

    free(oid_array);
    free(oids);
    return ok;
}

struct user_type_catalog *user_type_catalog_read(struct db *db, const char *oid_array,
                                                 struct error *err)
{
    struct user_type_catalog *catalog = user_type_catalog_ref(mem_alloc_zeroed(1, sizeof *catalog));

    catalog->result = db_query(db, SQL_USER_TYPES, DB_ARGS(oid_array), err);
    if (!catalog->result || !read_domain_constraints(catalog, db, err)) {
        user_type_catalog_unref(catalog);
        return NULL;
    }

    int row_count = db_get_row_count(catalog->result);

    catalog->types = mem_alloc_zeroed((size_t)row_count + 1, sizeof *catalog->types);
    for (int row = row_count - 1; row >= 0; row--) {
        uint32_t root = db_get_oid(catalog->result, row, TYPE_ROOT);

        catalog->types[row] = parse_user_type(catalog, row);
        *map_put(&catalog->first_types_by_root, MAP_KEY(root)) = &catalog->types[row];
    }
    return catalog;
}

const struct user_type *user_type_catalog_find(const struct user_type_catalog *catalog,
                                               uint32_t oid, size_t *count)
{
    const struct user_type *first = map_get(&catalog->first_types_by_root, MAP_KEY(oid));
    int row_count = db_get_row_count(catalog->result);

    *count = 0;
    for (int row = first ? (int)(first - catalog->types) : row_count;
         row < row_count && db_get_oid(catalog->result, row, TYPE_ROOT) == oid; row++)
        ++*count;
    return first;
}

struct user_type_catalog *user_type_catalog_ref(struct user_type_catalog *catalog)
{
    catalog->reference_count++;
    return catalog;
}

void user_type_catalog_unref(struct user_type_catalog *catalog)
{
    if (!catalog || --catalog->reference_count > 0)
        return;
    constraint_catalog_release(&catalog->constraints);
    map_release(&catalog->first_types_by_root);
    arena_release(&catalog->arena);
    db_result_free(catalog->result);
    free(catalog->types);
    free(catalog);
}
