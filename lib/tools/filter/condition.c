/* A recursive-descent parser with SQL's precedence. IN and BETWEEN become comparisons. */
#include "tools/filter/condition.h"

#include <ctype.h>

#include "tools/filter/hash.h"

enum { MAX_NESTING_DEPTH = 200, MAX_SHOWN_BYTES = 30 };

enum token_kind {
    TOKEN_END,
    TOKEN_INVALID,
    TOKEN_WORD, /* in lower case */
    TOKEN_QUOTED_NAME,
    TOKEN_STRING,
    TOKEN_NUMBER,
    TOKEN_SYMBOL,
};

struct condition_parser {
    struct condition *condition;
    const char *token_start;
    const char *rest; /* after the current token */
    enum token_kind token_kind;
    struct buf token;
    struct buf literals;
    int depth;
    struct error *err;
};

static const char DIGITS[] = "0123456789";

static bool is_word_character(char c)
{
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c & 0x80;
}

/* Reads a string or a name, in which a doubled quote stands for one. */
static enum token_kind read_quoted(const char **text, struct buf *token)
{
    char quote = *(*text)++;

    for (; **text; buf_add_char(token, *(*text)++))
        if (**text == quote && *++*text != quote)
            return quote == '"' ? TOKEN_QUOTED_NAME : TOKEN_STRING;
    return TOKEN_INVALID;
}

/* Returns the length of the number at `text`, or 0. */
static size_t measure_number(const char *text)
{
    const char *end = text + (*text == '-' || *text == '+');
    size_t digit_count = strspn(end, DIGITS);

    end += digit_count;
    if (*end == '.') {
        digit_count += strspn(end + 1, DIGITS);
        end += 1 + strspn(end + 1, DIGITS);
    }
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '-' || end[1] == '+');

        if (isdigit((unsigned char)*exponent))
            end = exponent + strspn(exponent, DIGITS);
    }
    return digit_count && !is_word_character(*end) ? (size_t)(end - text) : 0;
}

static enum token_kind read_token(const char **text, struct buf *token)
{
    static const char *const SYMBOLS[] = {"<=", ">=", "<>", "!=", "<", ">", "=", "(", ")", ","};
    size_t number_length = measure_number(*text);

    if (!**text)
        return TOKEN_END;
    if (**text == '\'' || **text == '"')
        return read_quoted(text, token);
    if (number_length) {
        buf_add(token, *text + (**text == '+'), number_length - (**text == '+'));
        *text += number_length;
        return TOKEN_NUMBER;
    }
    for (size_t i = 0; i < COUNT_OF(SYMBOLS); i++) {
        if (text_has_prefix(*text, SYMBOLS[i])) {
            buf_add_text(token, **text == '!' ? "<>" : SYMBOLS[i]);
            *text += strlen(SYMBOLS[i]);
            return TOKEN_SYMBOL;
        }
    }
    if (isdigit((unsigned char)**text))
        return TOKEN_INVALID;
    while (is_word_character(**text))
        buf_add_char(token, (char)tolower((unsigned char)*(*text)++));
    return token->len ? TOKEN_WORD : TOKEN_INVALID;
}

/* Reads the next token, and adds it to the normal form. */
static void advance(struct condition_parser *parser)
{
    struct buf *redacted = &parser->condition->redacted_text;

    parser->token_start = parser->rest += strspn(parser->rest, " \t\r\n");
    parser->token.len = 0;
    parser->token_kind = read_token(&parser->rest, &parser->token);

    const char *token = buf_get_text(&parser->token);

    if (redacted->len && parser->token_kind != TOKEN_END)
        buf_add_char(redacted, ' ');
    if (parser->token_kind == TOKEN_STRING || parser->token_kind == TOKEN_NUMBER) {
        buf_add_char(redacted, '?');
        buf_printf(&parser->literals, "%c%c%s", '\0',
                   parser->token_kind == TOKEN_STRING ? 's' : 'n', token);
    } else if (parser->token_kind == TOKEN_QUOTED_NAME) {
        buf_add_identifier(redacted, token);
    } else {
        buf_add_text(redacted, token);
    }
}

static bool is_at(const struct condition_parser *parser, const char *word)
{
    return (parser->token_kind == TOKEN_WORD || parser->token_kind == TOKEN_SYMBOL) &&
           span_equals_text(buf_get_span(&parser->token), word);
}

static bool accept_token(struct condition_parser *parser, const char *word)
{
    if (!is_at(parser, word))
        return false;
    advance(parser);
    return true;
}

static bool refuse_token(struct condition_parser *parser, const char *expected)
{
    if (*parser->token_start)
        error_set(parser->err, STATUS_LOCAL, "expected %s at \"%.*s\"", expected, MAX_SHOWN_BYTES,
                  parser->token_start);
    else
        error_set(parser->err, STATUS_LOCAL, "expected %s at the end", expected);
    return error_hint(
        parser->err,
        "A condition compares columns with literals or other columns. Strings take "
        "single quotes. Functions, casts, arithmetic and subqueries are not supported.");
}

static bool expect_token(struct condition_parser *parser, const char *word)
{
    char quoted[sizeof "\"distinct\""];

    snprintf(quoted, sizeof quoted, "\"%s\"", word);
    return accept_token(parser, word) || refuse_token(parser, quoted);
}

static bool is_at_reserved_word(const struct condition_parser *parser)
{
    static const char *const WORDS[] = {"and",
                                        "or",
                                        "not",
                                        "in",
                                        "is",
                                        "like",
                                        "ilike",
                                        "select",
                                        "where",
                                        "current_date",
                                        "current_timestamp",
                                        "localtimestamp",
                                        "current_user"};

    for (size_t i = 0; i < COUNT_OF(WORDS); i++)
        if (is_at(parser, WORDS[i]))
            return true;
    return false;
}

static bool parse_operand(struct condition_parser *parser, struct operand *operand)
{
    char next_character = parser->rest[strspn(parser->rest, " ")];

    /* The type of a literal comes from the other operand, so its prefix adds nothing. */
    if (next_character == '\'' &&
        (is_at(parser, "date") || is_at(parser, "timestamp") || is_at(parser, "timestamptz")))
        advance(parser);
    if (parser->token_kind < TOKEN_WORD || parser->token_kind == TOKEN_SYMBOL ||
        is_at_reserved_word(parser) || next_character == '(')
        return refuse_token(parser, "a column or a literal");
    operand->kind = parser->token_kind == TOKEN_STRING                ? OPERAND_STRING
                    : parser->token_kind == TOKEN_NUMBER              ? OPERAND_NUMBER
                    : is_at(parser, "null")                           ? OPERAND_NULL
                    : is_at(parser, "true") || is_at(parser, "false") ? OPERAND_BOOL
                                                                      : OPERAND_COLUMN;
    operand->text = arena_copy(&parser->condition->arena,
                               (struct span){parser->token.data, parser->token.len + 1})
                        .data;
    advance(parser);
    return true;
}

static struct condition_node *add_node(struct condition_parser *parser, enum condition_kind kind,
                                       struct condition_node *first_child)
{
    struct condition_node *node = arena_alloc(&parser->condition->arena, sizeof *node);

    *node = (struct condition_node){.kind = kind, .first_child = first_child};
    return node;
}

/* Returns NOT `node` if `is_negated`, else `node`, which may be NULL. */
static struct condition_node *negate_if(struct condition_parser *parser, bool is_negated,
                                        struct condition_node *node)
{
    return node && is_negated ? add_node(parser, CONDITION_NOT, node) : node;
}

static struct condition_node *add_comparison(struct condition_parser *parser,
                                             enum condition_kind kind, struct operand left,
                                             unsigned accepted_orders, struct operand right)
{
    struct condition_node *node = add_node(parser, kind, NULL);

    node->operands[0] = left;
    node->operands[1] = right;
    node->accepted_orders = accepted_orders;
    node->index = parser->condition->comparison_count++;
    return node;
}

/* Parses the second operand of a comparison. */
static struct condition_node *parse_comparison(struct condition_parser *parser,
                                               enum condition_kind kind, struct operand left,
                                               unsigned accepted_orders)
{
    struct operand right = {0};

    return parse_operand(parser, &right)
               ? add_comparison(parser, kind, left, accepted_orders, right)
               : NULL;
}

static struct condition_node *parse_in_list(struct condition_parser *parser, struct operand left)
{
    struct condition_node *list = add_node(parser, CONDITION_OR, NULL);
    struct condition_node **link = &list->first_child;

    if (!expect_token(parser, "("))
        return NULL;
    do {
        if (!(*link = parse_comparison(parser, CONDITION_COMPARE, left, ORDER_EQUAL)))
            return NULL;
        (*link)->is_list_item = link != &list->first_child || is_at(parser, ",");
        link = &(*link)->next_sibling;
    } while (accept_token(parser, ","));
    return expect_token(parser, ")") ? list : NULL;
}

static struct condition_node *parse_between(struct condition_parser *parser, struct operand left)
{
    struct condition_node *lower =
        parse_comparison(parser, CONDITION_COMPARE, left, ORDER_GREATER | ORDER_EQUAL);

    if (!lower || !expect_token(parser, "and"))
        return NULL;
    lower->next_sibling =
        parse_comparison(parser, CONDITION_COMPARE, left, ORDER_LESS | ORDER_EQUAL);
    return lower->next_sibling ? add_node(parser, CONDITION_AND, lower) : NULL;
}

static struct condition_node *parse_like(struct condition_parser *parser, struct operand left)
{
    enum condition_kind kind = is_at(parser, "like") ? CONDITION_LIKE : CONDITION_ILIKE;

    advance(parser);
    if (parser->token_kind == TOKEN_STRING)
        return parse_comparison(parser, kind, left, ORDER_EQUAL);
    refuse_token(parser, "a pattern in single quotes");
    return NULL;
}

static struct condition_node *add_boolean_operand(struct condition_parser *parser,
                                                  struct operand operand)
{
    return add_comparison(parser, CONDITION_COMPARE, operand, ORDER_EQUAL,
                          (struct operand){OPERAND_BOOL, "true"});
}

/* Parses what follows IS. Its subject is `node`, or `operand` if that is NULL. */
static struct condition_node *parse_is(struct condition_parser *parser, struct condition_node *node,
                                       struct operand operand)
{
    bool is_negated = accept_token(parser, "not");
    bool is_false = is_at(parser, "false");

    if (accept_token(parser, "true") || accept_token(parser, "false")) {
        node = negate_if(parser, is_false, node ? node : add_boolean_operand(parser, operand));
        return negate_if(parser, is_negated, add_node(parser, CONDITION_IS_TRUE, node));
    }
    if (!node && is_at(parser, "null"))
        return negate_if(parser, is_negated,
                         parse_comparison(parser, CONDITION_NOT_DISTINCT, operand, ORDER_EQUAL));
    if (!node && accept_token(parser, "distinct"))
        return expect_token(parser, "from")
                   ? negate_if(
                         parser, !is_negated,
                         parse_comparison(parser, CONDITION_NOT_DISTINCT, operand, ORDER_EQUAL))
                   : NULL;
    refuse_token(parser, node ? "TRUE or FALSE" : "NULL, TRUE, FALSE or DISTINCT FROM");
    return NULL;
}

/* Parses the operator and the other operands that may follow `left`. */
static struct condition_node *parse_predicate(struct condition_parser *parser, struct operand left)
{
    const char *symbol = parser->token_kind == TOKEN_SYMBOL ? buf_get_text(&parser->token) : "";
    unsigned orders = (strchr(symbol, '<') ? ORDER_LESS : 0) |
                      (strchr(symbol, '=') ? ORDER_EQUAL : 0) |
                      (strchr(symbol, '>') ? ORDER_GREATER : 0);

    if (orders) {
        advance(parser);
        return parse_comparison(parser, CONDITION_COMPARE, left, orders);
    }
    if (accept_token(parser, "is"))
        return parse_is(parser, NULL, left);

    bool is_negated = accept_token(parser, "not");

    if (accept_token(parser, "in"))
        return negate_if(parser, is_negated, parse_in_list(parser, left));
    if (accept_token(parser, "between"))
        return negate_if(parser, is_negated, parse_between(parser, left));
    if (is_at(parser, "like") || is_at(parser, "ilike"))
        return negate_if(parser, is_negated, parse_like(parser, left));
    if (!is_negated)
        return add_boolean_operand(parser, left);
    refuse_token(parser, "IN, BETWEEN, LIKE or ILIKE");
    return NULL;
}

static struct condition_node *parse_chain(struct condition_parser *parser,
                                          enum condition_kind kind);

static struct condition_node *parse_factor(struct condition_parser *parser)
{
    struct condition_node *node = NULL;
    struct operand left = {0};

    if (++parser->depth > MAX_NESTING_DEPTH) {
        error_set(parser->err, STATUS_LOCAL, "more than %d levels of nesting", MAX_NESTING_DEPTH);
    } else if (accept_token(parser, "not")) {
        node = negate_if(parser, true, parse_factor(parser));
    } else if (accept_token(parser, "(")) {
        node = parse_chain(parser, CONDITION_OR);
        node = node && expect_token(parser, ")") ? node : NULL;
    } else if (parse_operand(parser, &left)) {
        node = parse_predicate(parser, left);
    }
    parser->depth--;
    return node && accept_token(parser, "is") ? parse_is(parser, node, left) : node;
}

/* Parses terms that OR joins, or factors that AND joins. */
static struct condition_node *parse_chain(struct condition_parser *parser, enum condition_kind kind)
{
    struct condition_node *first = NULL;
    struct condition_node **link = &first;

    do {
        *link = kind == CONDITION_OR ? parse_chain(parser, CONDITION_AND) : parse_factor(parser);
        if (!*link)
            return NULL;
        link = &(*link)->next_sibling;
    } while (accept_token(parser, kind == CONDITION_OR ? "or" : "and"));
    return first->next_sibling ? add_node(parser, kind, first) : first;
}

bool condition_parse(struct condition *condition, const char *text, struct error *err)
{
    struct condition_parser parser = {.condition = condition, .rest = text, .err = err};

    *condition = (struct condition){0};
    advance(&parser);
    condition->root = parse_chain(&parser, CONDITION_OR);

    bool ok =
        condition->root && (parser.token_kind == TOKEN_END || refuse_token(&parser, "AND or OR"));

    buf_add_span(&parser.literals, buf_get_span(&condition->redacted_text));
    condition->fingerprint = fingerprint_from_text(buf_get_span(&parser.literals));
    buf_release(&parser.literals);
    buf_release(&parser.token);
    return ok;
}

void condition_release(struct condition *condition)
{
    buf_release(&condition->redacted_text);
    arena_release(&condition->arena);
}
