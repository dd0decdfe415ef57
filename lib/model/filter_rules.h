/* The rules of one pgcdc-filter, and the tables and columns that they match. */
#ifndef PGCDC_MODEL_FILTER_RULES_H
#define PGCDC_MODEL_FILTER_RULES_H

#include "base/arena.h"
#include "base/cli.h"
#include "base/table_pattern.h"

/* Up to RULE_DROP, a later kind hides more of a column than an earlier one. */
enum rule_kind {
    RULE_NONE,
    RULE_MASK_PATH,   /* --mask with a JSON path; a spec lists it under RULE_MASK */
    RULE_MASK_FORMAT, /* --mask with a method that keeps values distinct; listed there too */
    RULE_HASH,
    RULE_MASK, /* --mask with one replacement for all values */
    RULE_DROP,
    RULE_ONLY,
    RULE_EXCLUDE,
    RULE_KEEP,
    RULE_WHERE,
    RULE_RENAME,
    RULE_KINDS
};

#define MASK_METHOD_NULL "null"
#define MASK_CONSTANT_PREFIX "constant:"

/* The option values of one filter: from its command line, or an entry of `filters` in a line. */
struct filter_spec {
    struct text_list rules[RULE_KINDS];
    struct text_list only_ops; /* never in a line, which lists the complement */
    struct text_list excluded_ops;
    const char *wire_layout; /* see model/table_schema.h */
};

/* The filters that a stream has passed, in pipeline order. */
struct filter_list {
    const struct filter_spec *items;
    size_t count;
};

struct filter_rule {
    enum rule_kind kind;
    const char *text;
    char *label;    /* for messages: the option with its value */
    char *selector; /* `text` without the JSON path and the argument */
    char *table_pattern;
    const char *column_pattern; /* NULL in a rule for whole tables */
    char *json_path;            /* of RULE_MASK_PATH, from its dollar sign on */
    const char *argument;       /* a mask method, a condition or a new name; or NULL */
    /* If set, it replaces `text` in the `start` event, where a literal must not appear. */
    char *redacted_text;
    struct table_pattern tables;
    struct table_pattern columns;
    /* Of --rename A.B=C, which also applies to table B of schema A. Else zeroed. */
    struct table_pattern qualified_table;
    bool is_new;  /* no earlier run has used it on this source */
    bool matched; /* it has matched a table in this run */
    bool warned;  /* the warning that it no longer matches was logged */
};

struct filter_rules {
    struct filter_rule *items;
    size_t count;
    bool has[RULE_KINDS];
    bool drops_op[128]; /* indexed by the operation's letter */
};

/* A table under its name in a line, and under the name that the producer lists for it. */
struct filter_table {
    const char *nspname;
    const char *relname;
    const char *listed_nspname; /* NULL if it is not listed */
    const char *listed_relname;
};

/* Parses `spec`, whose strings `rules` borrows. An invalid rule is STATUS_LOCAL. Release the rules
 * in either case. */
bool filter_rules_parse(struct filter_rules *rules, const struct filter_spec *spec,
                        struct error *err);
/* Returns the entry for the `filters` of a `start` event. Its lists are allocated in `arena`. */
struct filter_spec filter_rules_to_spec(const struct filter_rules *rules, struct arena *arena);
void filter_rules_release(struct filter_rules *rules);
/* Returns true if there is no rule and no operation is dropped. */
bool filter_rules_is_empty(const struct filter_rules *rules);
/* Returns true if the --table and --exclude-table rules let `table` pass. */
bool filter_rules_keep_table(const struct filter_rules *rules, const struct filter_table *table);
/* Returns true if the target keeps rows that the source has deleted or truncated. */
bool filter_rules_retain_rows(const struct filter_rules *rules);

/* Returns the long option, without dashes, that gives rules of `kind`. RULE_NONE is --pass. */
const char *rule_kind_get_option(enum rule_kind kind);
/* Parses `text`, the value of the option of `kind`, except for its argument. `rule` borrows it. */
bool filter_rule_parse(struct filter_rule *rule, enum rule_kind kind, const char *text,
                       struct error *err);
void filter_rule_release(struct filter_rule *rule);
/* Returns true if `rule` matches either name of `table`. */
bool filter_rule_matches_table(const struct filter_rule *rule, const struct filter_table *table);
/* Returns true if `rule` drops, masks or hashes the columns that it matches. */
bool filter_rule_protects_columns(const struct filter_rule *rule);
/* Returns true if `rule` is a --rename of `table` itself, and not of one of its columns. */
bool filter_rule_renames_table(const struct filter_rule *rule, const struct filter_table *table);
/* Returns true if `rule` has a column pattern that matches `name`, which may be NULL. */
bool filter_rule_matches_column(const struct filter_rule *rule, const char *name);
/* Returns true if `rule` provably matches every table and column that `other` matches. */
bool filter_rule_includes(const struct filter_rule *rule, const struct filter_rule *other);

/* Returns a deep copy of `list`, which filter_list_release() frees and zeroes. */
struct filter_list filter_list_copy(struct filter_list list);
void filter_list_release(struct filter_list *list);
/* Returns true if the lists have equal entries in the same order. */
bool filter_list_equals(struct filter_list a, struct filter_list b);

#endif
