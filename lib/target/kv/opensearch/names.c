/* Normalizes index names, document ids and field names. */
#include "target/kv/opensearch/names.h"

#include <locale.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

#include "types/text.h"

enum { MAX_ID_LENGTH = 512 };

char *opensearch_normalize_index_name(char *name)
{
    locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t previous_locale = uselocale(unicode);
    struct buf out = {0};
    wchar_t c;
    int len;

    if (strchr("_-+.", *name))
        buf_add_text(&out, "pg");
    for (const char *p = name; *p; p += len > 0 ? len : 1) {
        len = mbtowc(&c, p, MB_CUR_MAX);
        if (len <= 0 || c <= ' ' || wcschr(L"\\/*?\"<>|,#:", c))
            c = '_';
        out.len += (size_t)wctomb(buf_reserve(&out, MB_CUR_MAX), (wchar_t)towlower((wint_t)c));
    }
    uselocale(previous_locale);
    if (unicode)
        freelocale(unicode);
    free(name);
    return buf_detach(&out);
}

/* A key that looks like a hashed one is hashed too, so that no two keys get the same id. */
void opensearch_normalize_document_id(struct buf *key)
{
    static const char HASH_PREFIX[] = "sha256:";
    unsigned char digest[SHA256_DIGEST_LENGTH];
    bool looks_hashed = key->len == strlen(HASH_PREFIX) + 2 * sizeof digest &&
                        memcmp(key->data, HASH_PREFIX, strlen(HASH_PREFIX)) == 0;

    if (key->len && key->len <= MAX_ID_LENGTH && !looks_hashed)
        return;
    SHA256((const unsigned char *)buf_get_text(key), key->len, digest);
    key->len = 0;
    buf_add_text(key, HASH_PREFIX);
    text_add_hex(key, (struct span){(const char *)digest, sizeof digest});
}

static bool is_metadata_field(const char *name)
{
    static const char *const RESERVED_NAMES[] = {
        "_data_stream_timestamp",
        "_doc_count",
        "_field_names",
        "_id",
        "_ignored",
        "_index",
        "_nested_path",
        "_primary_term",
        "_routing",
        "_seq_no",
        "_source",
        "_version",
    };
    struct span root = {name, strcspn(name, ".")};

    for (size_t i = 0; i < COUNT_OF(RESERVED_NAMES); i++)
        if (span_equals_text(root, RESERVED_NAMES[i]))
            return true;
    return false;
}

/* The server reads "a.b" as the member b of an object a, which cannot be a column as well. */
static bool has_invalid_path(const struct table_schema *schema, const char *name)
{
    for (const char *part = name, *dot; (dot = strchr(part, '.')); part = dot + 1)
        if (part + strspn(part, " ") == dot ||
            table_schema_find_column(schema, (struct span){name, (size_t)(dot - name)}) >= 0)
            return true;
    return false;
}

static bool has_column_named(const struct column *columns, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(columns[i].name, name) == 0)
            return true;
    return false;
}

/* Returns a valid field name for `column_name` that none of `columns` has. The caller frees it. */
static char *choose_field_name(const struct column *columns, size_t count, const char *column_name)
{
    struct buf name = {0};

    buf_add_text(&name, is_metadata_field(column_name) ? "pg" : "");
    for (const char *p = column_name; *p; p++)
        buf_add_char(&name, *p == '.' ? '_' : *p);
    while (has_column_named(columns, count, buf_get_text(&name)))
        buf_add_char(&name, '_');
    return buf_detach(&name);
}

struct table_schema *opensearch_normalize_field_names(const struct table_schema *schema,
                                                      struct error *err)
{
    struct column *columns = table_schema_copy_columns(schema, 0);
    char **new_names = mem_alloc_zeroed(schema->column_count, sizeof *new_names);
    const char **key_names = mem_alloc_zeroed(schema->key_count, sizeof *key_names);
    struct table_schema draft = *schema;
    bool has_renamed = false;

    for (size_t i = 0; i < schema->column_count; i++) {
        const char *name = schema->columns[i].name;

        if (!is_metadata_field(name) && !has_invalid_path(schema, name))
            continue;
        columns[i].name = new_names[i] = choose_field_name(columns, schema->column_count, name);
        has_renamed = true;
    }
    for (size_t i = 0; i < schema->key_count; i++)
        key_names[i] = columns[schema->key[i]].name;
    draft.columns = columns;
    draft.key_names = (struct text_list){key_names, schema->key_count};

    struct table_schema *normalized =
        has_renamed ? table_schema_new(&draft, err) : table_schema_ref(schema);

    for (size_t i = 0; i < schema->column_count; i++)
        free(new_names[i]);
    free(key_names);
    free(new_names);
    free(columns);
    return normalized;
}
