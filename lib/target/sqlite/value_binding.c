#include "target/sqlite/value_binding.h"

#include <math.h>
#include <stdlib.h>

#include "apply/values.h"
#include "base/units.h"
#include "types/text.h"
#include "types/type_oid.h"

enum { MAX_VALUE_IN_MESSAGE = 40 };

enum storage_class storage_class_from_column(const struct column *column)
{
    enum codec_kind kind = codec_get_kind(column->codec);

    return column->embedded                              ? AS_JSON
           : kind == CODEC_BOOL || kind == CODEC_INTEGER ? AS_INTEGER
           : kind == CODEC_FLOAT                         ? AS_REAL
           : column->base_oid == OID_BYTEA               ? AS_BLOB
                                                         : AS_TEXT;
}

const char *storage_class_get_type(enum storage_class storage)
{
    static const char *const types[] = {[AS_TEXT] = "TEXT",
                                        [AS_INTEGER] = "INTEGER",
                                        [AS_REAL] = "REAL",
                                        [AS_BLOB] = "BLOB",
                                        [AS_JSON] = "TEXT"};

    return types[storage];
}

struct value_binding value_binding_new(const struct target_table *table,
                                       const struct column *column, const char *declared_type)
{
    struct value_binding binding = {.storage = storage_class_from_column(column),
                                    .affinity = affinity_from_type(declared_type)};

    /* A TEXT column would keep only 15 digits of a bound double. */
    if (binding.storage == AS_REAL && binding.affinity == AFFINITY_TEXT)
        binding.storage = AS_TEXT;
    binding.is_number = binding.storage == AS_INTEGER || column->base_oid == OID_NUMERIC;
    if (binding.storage == AS_INTEGER
            ? binding.affinity == AFFINITY_REAL
            : (binding.storage == AS_TEXT || binding.storage == AS_JSON) &&
                  binding.affinity > AFFINITY_TEXT)
        binding.type_mismatch =
            mem_format("column \"%s\" of table %s has type %s on the source and %s on the target",
                       column->name, table->label, column->type, declared_type);
    return binding;
}

static bool check_affinity_keeps_value(struct sqlite_target *sqlite, struct value_binding binding,
                                       struct span text, struct error *err)
{
    struct span shown = {text.data,
                         text.len < MAX_VALUE_IN_MESSAGE ? text.len : MAX_VALUE_IN_MESSAGE};

    sqlite->scratch.len = 0;
    buf_add_span(&sqlite->scratch, text);
    if (affinity_keeps_value(binding.affinity, buf_get_text(&sqlite->scratch), binding.is_number))
        return true;
    error_set(err, STATUS_PERMANENT, "%s, which would %s %.*s", binding.type_mismatch,
              binding.is_number ? "round" : "alter the text", SPAN_ARGS(shown));
    return error_hint(err, "Declare that column as TEXT.");
}

static int bind_text(sqlite3_stmt *statement, int index, struct span text)
{
    return sqlite3_bind_text64(statement, index, text.len ? text.data : "", text.len, SQLITE_STATIC,
                               SQLITE_UTF8);
}

/* Binds a float. NaN is bound as text, because SQLite would store it as NULL. */
static int bind_real(struct sqlite_target *sqlite, sqlite3_stmt *statement, int index,
                     struct span text)
{
    char *end;

    sqlite->scratch.len = 0;
    buf_add_span(&sqlite->scratch, text);

    double number = strtod(buf_get_text(&sqlite->scratch), &end);
    return *end || !text.len || isnan(number) ? bind_text(statement, index, text)
                                              : sqlite3_bind_double(statement, index, number);
}

static int bind_blob(struct sqlite_target *sqlite, sqlite3_stmt *statement, int index,
                     struct span text)
{
    sqlite->scratch.len = 0;
    if (text.len < 2 || memcmp(text.data, "\\x", 2) != 0 ||
        !text_decode_hex(&sqlite->scratch, (struct span){text.data + 2, text.len - 2}))
        return bind_text(statement, index, text);
    return sqlite3_bind_blob64(statement, index, buf_get_text(&sqlite->scratch),
                               sqlite->scratch.len, SQLITE_TRANSIENT);
}

static struct span get_value_text(struct sqlite_target *sqlite, struct value value,
                                  enum storage_class storage)
{
    if (storage != AS_JSON && value.kind < VALUE_ARRAY)
        return value.escaped ? arena_copy(&sqlite->arena, value_text(value, &sqlite->scratch))
                             : value_text(value, NULL);
    sqlite->json.len = 0;
    value_append_canonical(&sqlite->json, value, &sqlite->scratch);
    return arena_copy(&sqlite->arena, buf_get_span(&sqlite->json));
}

bool sqlite_bind_value(struct sqlite_target *sqlite, sqlite3_stmt *statement, int index,
                       struct value_binding binding, struct value value, struct error *err)
{
    if (!value_is_set(value))
        return sqlite3_bind_null(statement, index) == SQLITE_OK || database_fail(&sqlite->db, err);

    struct span text = get_value_text(sqlite, value, binding.storage);
    int64_t integer = *value.data == 't';
    int code;

    if (binding.type_mismatch && !check_affinity_keeps_value(sqlite, binding, text, err))
        return false;
    if (binding.storage == AS_INTEGER && (value.kind == VALUE_BOOL || parse_i64(text, &integer)))
        code = sqlite3_bind_int64(statement, index, integer);
    else if (binding.storage == AS_REAL)
        code = bind_real(sqlite, statement, index, text);
    else if (binding.storage == AS_BLOB)
        code = bind_blob(sqlite, statement, index, text);
    else
        code = bind_text(statement, index, text);
    return code == SQLITE_OK || database_fail(&sqlite->db, err);
}

void sqlite_read_value(sqlite3_stmt *statement, int column, struct value_binding binding,
                       struct buf *out)
{
    int type = sqlite3_column_type(statement, column);

    if (type == SQLITE_NULL) {
        buf_add_text(out, "null");
    } else if (type == SQLITE_INTEGER) {
        buf_add_i64(out, sqlite3_column_int64(statement, column));
    } else if (type == SQLITE_FLOAT) {
        buf_printf(out, "\"%.17g\"", sqlite3_column_double(statement, column));
    } else {
        struct span bytes = {.data = sqlite3_column_blob(statement, column)};

        bytes.len = (size_t)sqlite3_column_bytes(statement, column);
        if (type == SQLITE_BLOB) {
            buf_add_text(out, "\"\\\\x");
            text_add_hex(out, bytes);
            buf_add_char(out, '"');
        } else if (binding.storage == AS_JSON) {
            buf_add_span(out, bytes);
        } else {
            text_quote(out, bytes.len ? bytes : span_from_text(""));
        }
    }
}
