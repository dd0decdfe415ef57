/* Parses the bounds of leaf partitions, and compares them. */
#include "model/partition_bound.h"

#include <stdlib.h>

#include "base/units.h"

enum { MAX_KEY_COLUMNS = 32, MAX_LEVELS = 32 };

struct bound_parser {
    const char *next;
    struct arena *arena;
    struct buf path;
    struct buf token;
    struct buf values; /* an array of struct partition_value */
};

static bool consume_text(struct bound_parser *parser, const char *text)
{
    size_t length = strlen(text);
    bool is_match = strncmp(parser->next, text, length) == 0;

    parser->next += is_match ? length : 0;
    return is_match;
}

/* Removes the longest prefix of `characters` from the input, and returns it. */
static struct span consume_characters(struct bound_parser *parser, const char *characters)
{
    struct span run = {parser->next, strspn(parser->next, characters)};

    parser->next += run.len;
    return run;
}

/* Moves parser->token into the arena, and returns it. */
static const char *finish_token(struct bound_parser *parser)
{
    struct span terminated = {buf_get_text(&parser->token), parser->token.len + 1};

    parser->token.len = 0;
    return arena_copy(parser->arena, terminated).data;
}

/* Parses an element of an array literal. */
static bool parse_key_name(struct bound_parser *parser, const char **name)
{
    bool is_quoted = consume_text(parser, "\"");

    while (*parser->next && !strchr(is_quoted ? "\"" : ",}", *parser->next)) {
        parser->next += *parser->next == '\\' && parser->next[1];
        buf_add_char(&parser->token, *parser->next++);
    }
    *name = finish_token(parser);
    if (!is_quoted && strcmp(*name, "NULL") == 0)
        *name = NULL;
    return !is_quoted || consume_text(parser, "\"");
}

static bool parse_key(struct bound_parser *parser, struct bound_level *level)
{
    const char *names[MAX_KEY_COLUMNS];

    if (!consume_text(parser, "/{"))
        return false;
    do {
        if (level->key_count == MAX_KEY_COLUMNS ||
            !parse_key_name(parser, &names[level->key_count++]))
            return false;
    } while (consume_text(parser, ","));
    if (!consume_text(parser, "}"))
        return false;
    level->key_names = arena_alloc(parser->arena, level->key_count * sizeof *names);
    memcpy(level->key_names, names, level->key_count * sizeof *names);
    level->expressions.data = parser->next;
    while (*parser->next && strncmp(parser->next, " FOR VALUES ", strlen(" FOR VALUES ")) != 0 &&
           strncmp(parser->next, " DEFAULT", strlen(" DEFAULT")) != 0)
        parser->next++;
    level->expressions.len = (size_t)(parser->next - level->expressions.data);
    return true;
}

/* Appends the text of a string literal, a number or a boolean to parser->token. */
static bool parse_literal(struct bound_parser *parser)
{
    if (!consume_text(parser, "'")) {
        buf_add_span(&parser->token, consume_characters(parser, "0123456789.+-truefals"));
        return parser->token.len > 0;
    }
    while (*parser->next && (*parser->next != '\'' || parser->next[1] == '\'')) {
        parser->next += *parser->next == '\'';
        buf_add_char(&parser->token, *parser->next++);
    }
    return consume_text(parser, "'");
}

/* Appends the values up to a closing parenthesis to those of `level`. */
static bool parse_values(struct bound_parser *parser, struct bound_level *level)
{
    bool is_range = level->strategy == PARTITION_RANGE;

    do {
        struct partition_value value = {.kind = PARTITION_DATUM};

        if (is_range && consume_text(parser, "MINVALUE"))
            value.kind = PARTITION_MINVALUE;
        else if (is_range && consume_text(parser, "MAXVALUE"))
            value.kind = PARTITION_MAXVALUE;
        else if (!is_range && consume_text(parser, "NULL"))
            value.kind = PARTITION_NULL;
        else if (parse_literal(parser))
            value.text = finish_token(parser);
        else
            return false;
        buf_add(&parser->values, &value, sizeof value);
        level->value_count++;
    } while (consume_text(parser, ", "));
    return consume_text(parser, ")");
}

static bool parse_number(struct bound_parser *parser, const char *prefix, int64_t *number)
{
    return consume_text(parser, prefix) &&
           parse_i64(consume_characters(parser, "0123456789"), number);
}

static bool parse_spec(struct bound_parser *parser, struct bound_level *level)
{
    if (consume_text(parser, " FOR VALUES FROM (")) {
        level->strategy = PARTITION_RANGE;
        return parse_values(parser, level) && level->value_count == level->key_count &&
               consume_text(parser, " TO (") && parse_values(parser, level) &&
               level->value_count == 2 * level->key_count;
    }
    if (consume_text(parser, " FOR VALUES IN (")) {
        level->strategy = PARTITION_LIST;
        return level->key_count == 1 && parse_values(parser, level);
    }
    if (consume_text(parser, " DEFAULT")) {
        level->strategy = PARTITION_DEFAULT;
        consume_characters(parser, " 0123456789abcdef");
        return true;
    }
    level->strategy = PARTITION_HASH;
    return parse_number(parser, " FOR VALUES WITH (modulus ", &level->modulus) &&
           parse_number(parser, ", remainder ", &level->remainder) && consume_text(parser, ")") &&
           level->remainder < level->modulus;
}

/* Appends the key of `level`, with every name quoted. */
static void add_key(struct buf *out, const struct bound_level *level)
{
    for (size_t i = 0; i < level->key_count; i++) {
        const char *name = level->key_names[i];

        buf_add_text(out, i ? "," : "/{");
        buf_add_text(out, name ? "\"" : "NULL");
        for (; name && *name; name++) {
            buf_add_text(out, *name == '"' || *name == '\\' ? "\\" : "");
            buf_add_char(out, *name);
        }
        buf_add_text(out, name ? "\"" : "");
    }
    buf_add_char(out, '}');
    buf_add_span(out, level->expressions);
}

static void add_spec(struct buf *out, const struct bound_level *level)
{
    buf_add_span(out, level->spec.len ? level->spec : span_from_text(" DEFAULT"));
}

static bool parse_level(struct bound_parser *parser, struct bound_level *level)
{
    *level = (struct bound_level){0};
    parser->values.len = 0;
    if (!parse_key(parser, level))
        return false;
    level->spec.data = parser->next;
    if (!parse_spec(parser, level))
        return false;
    if (level->strategy != PARTITION_DEFAULT)
        level->spec.len = (size_t)(parser->next - level->spec.data);
    if (level->value_count) {
        level->values = arena_alloc(parser->arena, parser->values.len);
        memcpy(level->values, parser->values.data, parser->values.len);
    }
    add_key(&parser->path, level);

    size_t key_path_length = parser->path.len;

    add_spec(&parser->path, level);
    level->path = arena_copy(parser->arena, buf_get_span(&parser->path));
    level->key_path = (struct span){level->path.data, key_path_length};
    return true;
}

static bool supports_strategy(const struct table_catalog *catalog, enum partition_type type,
                              enum partition_strategy strategy)
{
    switch (type) {
    case PARTITION_TYPE_UNSUPPORTED:
        return false;
    case PARTITION_TYPE_TEXT:
        return strategy != PARTITION_RANGE || catalog->has_bytewise_bounds;
    case PARTITION_TYPE_NUMERIC:
        return strategy != PARTITION_HASH;
    case PARTITION_TYPE_ENUM:
        return strategy == PARTITION_LIST || strategy == PARTITION_DEFAULT;
    default:
        return true;
    }
}

/* Resolves the key columns of `level` and converts its values. Returns false if it cannot. */
static bool resolve_level(struct bound_level *level, const struct table_schema *schema,
                          struct arena *arena)
{
    if (!schema->catalog || !schema->catalog->has_standard_bounds)
        return false;
    level->key_indexes = arena_alloc(arena, level->key_count * sizeof *level->key_indexes);
    for (size_t i = 0; i < level->key_count; i++) {
        const char *name = level->key_names[i];
        int index = name ? table_schema_find_column(schema, span_from_text(name)) : -1;

        if (index < 0 ||
            !supports_strategy(schema->catalog, partition_type_from_column(&schema->columns[index]),
                               level->strategy))
            return false;
        level->key_indexes[i] = (size_t)index;
    }
    for (size_t i = 0; i < level->value_count; i++) {
        const struct column *column = &schema->columns[level->key_indexes[i % level->key_count]];

        if (level->values[i].text &&
            !partition_value_convert_text(&level->values[i], column, arena))
            return false;
    }
    return true;
}

struct leaf_bound leaf_bound_parse(const char *text, const struct table_schema *schema,
                                   struct arena *arena)
{
    struct bound_parser parser = {.next = text ? text : "", .arena = arena};
    struct bound_level levels[MAX_LEVELS];
    struct leaf_bound bound = {.is_evaluable = true};
    bool ok;

    do {
        ok = bound.level_count < MAX_LEVELS && parse_level(&parser, &levels[bound.level_count++]);
    } while (ok && *parser.next);
    buf_release(&parser.path);
    buf_release(&parser.token);
    buf_release(&parser.values);
    if (!ok)
        return (struct leaf_bound){0};
    bound.levels = arena_alloc(arena, bound.level_count * sizeof *levels);
    for (size_t i = 0; i < bound.level_count; i++) {
        levels[i].is_evaluable = resolve_level(&levels[i], schema, arena);
        bound.levels[i] = levels[i];
        bound.is_evaluable &= levels[i].is_evaluable;
    }
    return bound;
}

bool leaf_bound_has_default(const struct leaf_bound *bound)
{
    for (size_t i = 0; i < bound->level_count; i++)
        if (bound->levels[i].strategy == PARTITION_DEFAULT)
            return true;
    return false;
}

static const char *get_new_column_name(const char *name, const struct table_schema *old_schema,
                                       const struct table_schema *new_schema)
{
    const struct catalog_column *old_column =
        name ? table_catalog_find_column_by_name(old_schema->catalog, name) : NULL;
    const struct catalog_column *new_column =
        old_column ? table_catalog_find_column(new_schema->catalog, old_column->number) : NULL;

    return new_column ? new_column->name : name;
}

char *leaf_bound_rename_columns(const char *text, const struct table_schema *old_schema,
                                const struct table_schema *new_schema)
{
    struct arena arena = {0};
    struct leaf_bound bound = leaf_bound_parse(text, old_schema, &arena);
    struct buf renamed = {0};

    for (size_t i = 0; i < bound.level_count; i++) {
        struct bound_level *level = &bound.levels[i];

        for (size_t k = 0; k < level->key_count; k++)
            level->key_names[k] = get_new_column_name(level->key_names[k], old_schema, new_schema);
        add_key(&renamed, level);
        add_spec(&renamed, level);
    }
    arena_release(&arena);
    return bound.level_count ? buf_detach(&renamed) : NULL;
}

static bool has_same_texts(const struct partition_value *a, const struct partition_value *b,
                           size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (a[i].kind != b[i].kind || !nullable_text_equals(a[i].text, b[i].text))
            return false;
    return true;
}

bool bound_level_has_value(const struct bound_level *level, const struct partition_value *value)
{
    for (size_t i = 0; i < level->value_count; i++)
        if (has_same_texts(&level->values[i], value, 1) ||
            (level->is_evaluable && partition_value_compare(&level->values[i], value, 1) == 0))
            return true;
    return false;
}

static bool has_same_key(const struct bound_level *a, const struct bound_level *b)
{
    return span_equal(a->expressions, b->expressions) &&
           text_list_equals((struct text_list){a->key_names, a->key_count},
                            (struct text_list){b->key_names, b->key_count});
}

static int64_t get_common_divisor(int64_t a, int64_t b)
{
    while (b) {
        int64_t remainder = a % b;

        a = b;
        b = remainder;
    }
    return a;
}

/* `a` and `b` have the same key and strategy. */
static bool has_level_overlap(const struct bound_level *a, const struct bound_level *b)
{
    size_t count = a->key_count;

    switch (a->strategy) {
    case PARTITION_RANGE:
        if (!a->is_evaluable || !b->is_evaluable)
            return has_same_texts(a->values, b->values, count) ||
                   has_same_texts(a->values + count, b->values + count, count);
        return partition_value_compare(a->values, b->values + count, count) < 0 &&
               partition_value_compare(b->values, a->values + count, count) < 0;
    case PARTITION_LIST:
        for (size_t i = 0; i < a->value_count; i++)
            if (bound_level_has_value(b, &a->values[i]))
                return true;
        return false;
    case PARTITION_HASH:
        return (a->remainder - b->remainder) % get_common_divisor(a->modulus, b->modulus) == 0;
    default:
        return true;
    }
}

enum bound_overlap leaf_bound_get_overlap(const struct leaf_bound *former,
                                          const struct leaf_bound *current)
{
    enum bound_overlap overlap = BOUNDS_OVERLAP;

    for (size_t i = 0; i < former->level_count && i < current->level_count; i++) {
        const struct bound_level *a = &former->levels[i];
        const struct bound_level *b = &current->levels[i];

        if (!has_same_key(a, b))
            break;
        if (a->strategy == b->strategy && !has_level_overlap(a, b))
            return BOUNDS_DISJOINT;
        if (a->strategy != b->strategy && b->strategy == PARTITION_DEFAULT &&
            span_equal(a->key_path, b->key_path))
            overlap = BOUNDS_OVERLAP_BY_DEFAULT;
    }
    return overlap;
}
