#include "tools/filter/row_condition.h"

#include <stdlib.h>

#include "tools/filter/instant.h"

/* SQL's AND is the minimum of these, and OR the maximum. */
enum truth { TRUTH_FALSE, TRUTH_NULL, TRUTH_TRUE };

/* The results that are possible, given that the line may lack values. */
struct truth_range {
    enum truth low;
    enum truth high;
};

enum operand_state { OPERAND_IS_UNKNOWN, OPERAND_IS_UNCHANGED, OPERAND_IS_NULL, OPERAND_IS_SET };

/* A literal; or a column, which all comparisons that read it as the same type share. */
struct bound_operand {
    const char *column_name; /* as in the rows; NULL for a constant */
    int number;
    size_t column_index;
    struct comparable_type type;
    uint64_t row_serial; /* of the row that `state` and `value` belong to */
    enum operand_state state;
    struct partition_value value;
};

struct row_condition {
    const struct condition *condition;
    struct table_schema *schema; /* a reference, or NULL */
    struct bound_operand *operands;
    size_t operand_count;
    size_t (*operand_indexes)[2]; /* by the index of a comparison */
    struct buf constant_bytes;
    uint64_t row_serial;
};

struct condition_binder {
    struct row_condition *bound;
    struct comparable_memory memory;
    struct error *err;
};

/* What a name in a condition refers to. */
struct column_reference {
    const struct column *column;
    const struct catalog_column *added; /* instead of `column`, if the rows are older than it */
};

/* The rows may be older than the catalog, whose name for a column has priority. */
static bool resolve_column(const struct condition_binder *binder, const char *name,
                           struct column_reference *reference)
{
    const struct table_schema *schema = binder->bound->schema;

    if (!schema)
        return true;

    const struct catalog_column *entry = table_catalog_find_column_by_name(schema->catalog, name);
    int index = table_schema_find_column(schema, span_from_text(name));

    for (size_t i = 0; entry && i < schema->column_count; i++)
        if (schema->columns[i].number == entry->number)
            index = (int)i;
    if (index >= 0) {
        reference->column = &schema->columns[index];
        return true;
    }
    reference->added = entry;
    if (entry && !entry->is_generated)
        return true;
    error_set(binder->err, STATUS_PERMANENT, "the rows have no column \"%s\"", name);
    return error_hint(binder->err, "Check the spelling. A name with capitals needs double quotes, "
                                   "and a string single quotes. If the column was renamed, give "
                                   "its new name.");
}

static struct comparable_type get_column_type(const struct column *column)
{
    return (struct comparable_type){column->is_array ? TYPE_OTHER : type_class_from_column(column),
                                    column->enum_type};
}

static bool is_ordering(const struct condition_node *node)
{
    return !(node->accepted_orders & ORDER_LESS) != !(node->accepted_orders & ORDER_GREATER);
}

/* Returns the type that the literals of `node` suggest, where no column has a known type. */
static enum type_class infer_type(const struct condition_node *node)
{
    const struct operand *literal = &node->operands[node->operands[0].kind == OPERAND_COLUMN];
    struct instant instant;

    if (literal->kind != OPERAND_STRING)
        return literal->kind == OPERAND_NUMBER ? TYPE_DECIMAL
               : literal->kind == OPERAND_BOOL ? TYPE_BOOL
                                               : TYPE_OTHER;
    return node->kind < CONDITION_LIKE && instant_parse(span_from_text(literal->text), &instant)
               ? TYPE_TIMESTAMPTZ
               : TYPE_TEXT;
}

static bool are_comparable(struct comparable_type a, struct comparable_type b)
{
    if (a.type == TYPE_ENUM && b.type == TYPE_ENUM)
        return enum_type_equals(a.enum_type, b.enum_type);
    return a.type == b.type || (type_class_is_time(a.type) && type_class_is_time(b.type));
}

/* Returns why `node` cannot compare operands of `types` as PostgreSQL would; or NULL. */
static const char *find_type_problem(const struct condition_node *node,
                                     const struct comparable_type types[2])
{
    enum type_class type = types[0].type;

    if (node->operands[0].kind == OPERAND_NULL || node->operands[1].kind == OPERAND_NULL)
        return NULL;
    if (!are_comparable(types[0], types[1]))
        return "the columns have different types";
    if (type == TYPE_OTHER || type == TYPE_JSON)
        return "its type supports only IS NULL and IS NOT NULL";
    if (node->kind >= CONDITION_LIKE && !type_class_is_text(type))
        return "LIKE needs text";
    if (is_ordering(node) && type_class_is_text(type))
        return "the order of text depends on a collation; use =, IN or LIKE";
    for (size_t i = 0; i < 2; i++) {
        if (node->operands[i].kind == OPERAND_BOOL && type != TYPE_BOOL)
            return "it is not a boolean";
        if (node->operands[i].kind == OPERAND_NUMBER && (type < TYPE_DECIMAL || type > TYPE_FLOAT8))
            return "it is not a number, so the literal needs single quotes";
    }
    return NULL;
}

static size_t add_operand(struct row_condition *bound, struct bound_operand operand)
{
    for (size_t i = 0; operand.column_name && i < bound->operand_count; i++)
        if (nullable_text_equals(bound->operands[i].column_name, operand.column_name) &&
            bound->operands[i].type.type == operand.type.type)
            return i;
    bound->operands[bound->operand_count] = operand;
    return bound->operand_count++;
}

/* Sets the value of the constant `operand` from `text`, which is NULL for SQL's NULL. */
static bool bind_constant(struct condition_binder *binder, const char *text,
                          struct bound_operand *operand)
{
    operand->state = text ? OPERAND_IS_SET : OPERAND_IS_NULL;
    return !text ||
           comparable_parse(&operand->value, operand->type, span_from_text(text), &binder->memory);
}

static bool bind_operand(struct condition_binder *binder, const struct condition_node *node,
                         size_t side, struct column_reference reference,
                         struct comparable_type type)
{
    const struct operand *operand = &node->operands[side];
    struct bound_operand bound = {.type = type};
    bool ok = true;

    /* PostgreSQL widens a real for the comparison with a single unquoted number. */
    if (type.type == TYPE_FLOAT4 && operand->kind == OPERAND_NUMBER && !node->is_list_item)
        bound.type.type = TYPE_FLOAT8;
    if (node->kind >= CONDITION_LIKE)
        bound.type.type =
            node->kind == CONDITION_ILIKE || type.type == TYPE_CITEXT ? TYPE_CITEXT : TYPE_TEXT;
    if (operand->kind != OPERAND_COLUMN) {
        ok = bind_constant(binder, operand->kind == OPERAND_NULL ? NULL : operand->text, &bound);
    } else if (reference.added) {
        bound.number = reference.added->number;
        if (!bind_constant(binder, reference.added->fill, &bound))
            bound.state = OPERAND_IS_UNKNOWN;
    } else if (reference.column) {
        bound.column_name = reference.column->name;
        bound.number = reference.column->number;
        bound.column_index = (size_t)(reference.column - binder->bound->schema->columns);
    } else {
        bound.column_name = operand->text;
    }
    binder->bound->operand_indexes[node->index][side] = add_operand(binder->bound, bound);
    return ok;
}

static bool bind_comparison(struct condition_binder *binder, const struct condition_node *node)
{
    struct column_reference references[2] = {0};
    struct comparable_type types[2];

    for (size_t side = 0; side < 2; side++)
        if (node->operands[side].kind == OPERAND_COLUMN &&
            !resolve_column(binder, node->operands[side].text, &references[side]))
            return false;

    size_t typed_side = !references[0].column && node->operands[1].kind == OPERAND_COLUMN;
    const struct column *typed_column = references[typed_side].column;

    for (size_t side = 0; side < 2; side++) {
        const struct column *column =
            references[side].column ? references[side].column : typed_column;

        types[side] =
            column ? get_column_type(column) : (struct comparable_type){infer_type(node), NULL};
    }

    const char *problem = find_type_problem(node, types);

    if (!problem && (!bind_operand(binder, node, 0, references[0], types[0]) ||
                     !bind_operand(binder, node, 1, references[1], types[1])))
        problem = "the literal is not a value of its type";
    return !problem ||
           error_set(binder->err, STATUS_PERMANENT,
                     "cannot compare \"%s\" of type %s with \"%s\": %s",
                     node->operands[typed_side].text, typed_column ? typed_column->type : "unknown",
                     node->operands[!typed_side].text, problem);
}

static bool bind_node(struct condition_binder *binder, const struct condition_node *node)
{
    for (const struct condition_node *child = node->first_child; child; child = child->next_sibling)
        if (!bind_node(binder, child))
            return false;
    return node->first_child || bind_comparison(binder, node);
}

/* Moves the bytes of the constants out of the binder's arena, whose blocks are too large to keep.
 */
static void keep_constant_bytes(struct row_condition *bound)
{
    size_t offset = 0;

    for (size_t i = 0; i < bound->operand_count; i++)
        buf_add_span(&bound->constant_bytes, bound->operands[i].value.bytes);
    for (size_t i = 0; i < bound->operand_count; i++) {
        bound->operands[i].value.bytes.data = bound->constant_bytes.data + offset;
        offset += bound->operands[i].value.bytes.len;
    }
}

struct row_condition *row_condition_new(const struct condition *condition,
                                        const struct table_schema *schema, struct error *err)
{
    struct row_condition *bound = mem_alloc_zeroed(1, sizeof *bound);
    struct condition_binder binder = {.bound = bound, .err = err};

    bound->condition = condition;
    bound->schema = table_schema_ref(schema);
    bound->operands = mem_alloc_zeroed(2 * condition->comparison_count, sizeof *bound->operands);
    bound->operand_indexes =
        mem_alloc_zeroed(condition->comparison_count, sizeof *bound->operand_indexes);

    bool ok = bind_node(&binder, condition->root);

    keep_constant_bytes(bound);
    comparable_memory_release(&binder.memory);
    if (ok)
        return bound;
    row_condition_free(bound);
    return NULL;
}

void row_condition_free(struct row_condition *bound)
{
    table_schema_unref(bound->schema);
    buf_release(&bound->constant_bytes);
    free(bound->operands);
    free(bound->operand_indexes);
    free(bound);
}

bool row_condition_uses_column(const struct row_condition *bound, int number)
{
    for (size_t i = 0; number && i < bound->operand_count; i++)
        if (bound->operands[i].number == number)
            return true;
    return false;
}

struct row_evaluation {
    struct row_condition *bound;
    const struct row_values *values;
    struct condition_scratch *scratch;
};

static struct value find_value(const struct row_evaluation *evaluation,
                               const struct bound_operand *operand)
{
    const struct fields *rows[] = {evaluation->values->row, evaluation->values->key};
    struct span name = span_from_text(operand->column_name);

    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct fields *row = rows[i];

        /* A whole row has its members in the order of the columns. */
        for (size_t attempt = 0; attempt < row->count; attempt++) {
            const struct field *field = &row->items[(operand->column_index + attempt) % row->count];

            if (span_equal(value_text(field->name, &evaluation->scratch->unescaped), name))
                return field->value;
        }
    }
    return (struct value){0};
}

static bool is_unchanged(const struct row_evaluation *evaluation, const char *column_name)
{
    const struct fields *names = evaluation->values->unchanged;

    for (size_t i = 0; i < names->count; i++)
        if (span_equals_text(value_text(names->items[i].value, &evaluation->scratch->unescaped),
                             column_name))
            return true;
    return false;
}

static const struct bound_operand *load_operand(const struct row_evaluation *evaluation,
                                                size_t index)
{
    struct bound_operand *operand = &evaluation->bound->operands[index];
    struct condition_scratch *scratch = evaluation->scratch;

    if (!operand->column_name || operand->row_serial == evaluation->bound->row_serial)
        return operand;

    struct value value = find_value(evaluation, operand);

    operand->row_serial = evaluation->bound->row_serial;
    operand->state = value.kind == VALUE_NULL ? OPERAND_IS_NULL : OPERAND_IS_UNKNOWN;
    if (value.kind == VALUE_ABSENT && is_unchanged(evaluation, operand->column_name))
        operand->state = OPERAND_IS_UNCHANGED;
    if (value_is_set(value) &&
        comparable_parse(&operand->value, operand->type, value_text(value, &scratch->unescaped),
                         &scratch->memory))
        operand->state = OPERAND_IS_SET;
    return operand;
}

static size_t skip_character(struct span text, size_t index)
{
    do
        index++;
    while (index < text.len && (text.data[index] & 0xC0) == 0x80);
    return index;
}

/* A mismatch need only go back to the last percent sign, which then takes one more character. */
static bool matches_like_pattern(struct span text, struct span pattern)
{
    size_t text_index = 0;
    size_t pattern_index = 0;
    size_t retry_text_index = 0;
    size_t retry_pattern_index = 0;

    while (text_index < text.len) {
        int symbol = pattern_index < pattern.len ? pattern.data[pattern_index] : 0;
        size_t literal_index = pattern_index + (symbol == '\\');

        if (symbol == '%') {
            retry_pattern_index = ++pattern_index;
            retry_text_index = text_index;
        } else if (symbol == '_') {
            pattern_index++;
            text_index = skip_character(text, text_index);
        } else if (literal_index < pattern.len &&
                   pattern.data[literal_index] == text.data[text_index]) {
            pattern_index = literal_index + 1;
            text_index++;
        } else if (retry_pattern_index) {
            pattern_index = retry_pattern_index;
            text_index = retry_text_index = skip_character(text, retry_text_index);
        } else {
            return false;
        }
    }
    while (pattern_index < pattern.len && pattern.data[pattern_index] == '%')
        pattern_index++;
    return pattern_index == pattern.len;
}

static enum truth compare_operands(const struct condition_node *node,
                                   const struct bound_operand *left,
                                   const struct bound_operand *right)
{
    bool holds;

    if (left->state == OPERAND_IS_NULL || right->state == OPERAND_IS_NULL) {
        if (node->kind != CONDITION_NOT_DISTINCT)
            return TRUTH_NULL;
        holds = left->state == right->state;
    } else if (node->kind >= CONDITION_LIKE) {
        holds = matches_like_pattern(left->value.bytes, right->value.bytes);
    } else {
        int order = partition_value_compare(&left->value, &right->value, 1);

        holds = node->accepted_orders & (order < 0 ? ORDER_LESS
                                         : order   ? ORDER_GREATER
                                                   : ORDER_EQUAL);
    }
    return holds ? TRUTH_TRUE : TRUTH_FALSE;
}

static struct truth_range evaluate_comparison(const struct row_evaluation *evaluation,
                                              const struct condition_node *node)
{
    const size_t *indexes = evaluation->bound->operand_indexes[node->index];
    const struct bound_operand *left = load_operand(evaluation, indexes[0]);
    const struct bound_operand *right = load_operand(evaluation, indexes[1]);
    bool has_null = left->state == OPERAND_IS_NULL || right->state == OPERAND_IS_NULL;
    enum operand_state least_known = left->state < right->state ? left->state : right->state;

    if (least_known == OPERAND_IS_UNKNOWN || (least_known == OPERAND_IS_UNCHANGED && !has_null))
        return (struct truth_range){TRUTH_FALSE, TRUTH_TRUE};

    enum truth truth = compare_operands(node, left, right);
    return (struct truth_range){truth, truth};
}

static enum truth combine_truths(enum condition_kind kind, enum truth a, enum truth b)
{
    return (a < b) == (kind == CONDITION_AND) ? a : b;
}

static struct truth_range evaluate_node(const struct row_evaluation *evaluation,
                                        const struct condition_node *node)
{
    const struct condition_node *child = node->first_child;

    if (!child)
        return evaluate_comparison(evaluation, node);

    struct truth_range range = evaluate_node(evaluation, child);

    if (node->kind == CONDITION_NOT)
        return (struct truth_range){TRUTH_TRUE - range.high, TRUTH_TRUE - range.low};
    if (node->kind == CONDITION_IS_TRUE)
        return (struct truth_range){range.low == TRUTH_TRUE ? TRUTH_TRUE : TRUTH_FALSE,
                                    range.high == TRUTH_TRUE ? TRUTH_TRUE : TRUTH_FALSE};
    while ((child = child->next_sibling) &&
           (node->kind == CONDITION_AND ? range.high != TRUTH_FALSE : range.low != TRUTH_TRUE)) {
        struct truth_range other = evaluate_node(evaluation, child);

        range = (struct truth_range){combine_truths(node->kind, range.low, other.low),
                                     combine_truths(node->kind, range.high, other.high)};
    }
    return range;
}

enum row_match row_condition_evaluate(struct row_condition *bound, const struct row_values *values,
                                      struct condition_scratch *scratch)
{
    arena_reset(&scratch->memory.arena);
    bound->row_serial++;

    struct truth_range range =
        evaluate_node(&(struct row_evaluation){bound, values, scratch}, bound->condition->root);

    return range.low == TRUTH_TRUE    ? ROW_INCLUDED
           : range.high == TRUTH_TRUE ? ROW_UNDECIDED
                                      : ROW_EXCLUDED;
}

void condition_scratch_release(struct condition_scratch *scratch)
{
    comparable_memory_release(&scratch->memory);
    buf_release(&scratch->unescaped);
}
