/* What each rule has matched, by oid and column number, in this run and in earlier ones. Names
 * alone cannot show that a protected column was renamed and another took its name. The state file
 * has one line for each fact and only grows, so filters can share it without a lock. */
#ifndef PGCDC_TOOLS_FILTER_RULE_STATE_H
#define PGCDC_TOOLS_FILTER_RULE_STATE_H

#include "base/map.h"
#include "model/event.h"

/* The values of rule_match.number that are not column numbers. */
enum {
    MATCH_TABLE = 0,
    MATCH_KEPT_PARTITION = -1, /* a partition of a table that --table keeps */
    MATCH_BASELINE = -2,       /* the table existed when the rule was first used */
    MATCH_KEPT_COLUMN = -3,    /* minus the number of a column that --keep has named */
};

struct rule_match {
    const struct filter_rule *rule;
    uint32_t oid;
    int number;
};

/* The column names of a table that --exclude-table or --where has matched, or that --keep omits. */
struct excluded_columns {
    const struct filter_rule *rule;
    struct buf names; /* each ends with a NUL */
};

struct rule_state {
    const struct filter_rules *rules;
    char *path;           /* NULL if there is no default location */
    bool is_default_path; /* its parent directories are created if they are missing */
    char *system_id;      /* of the source that the facts belong to; NULL before a `start` event */
    char *database;
    struct rule_match *matches;
    size_t match_count;
    size_t match_capacity;
    struct map match_set;
    struct excluded_columns *excluded;
    size_t excluded_count;
    size_t excluded_capacity;
    struct buf unsaved_lines;
};

/* Borrows `rules`. A NULL `path` means the default file. */
void rule_state_init(struct rule_state *state, const struct filter_rules *rules, const char *path);
void rule_state_release(struct rule_state *state);

/* Loads the facts of the source that `start` names, unless they are loaded already. */
bool rule_state_load(struct rule_state *state, const struct start_event *start, struct error *err);
/* Records `match`, unless it is known or has no oid. */
void rule_state_add_match(struct rule_state *state, struct rule_match match);
/* Returns true if `match` is recorded. */
bool rule_state_has_match(const struct rule_state *state, struct rule_match match);
/* Records `tables` as the baseline of `rule`. Returns false if the rule has one already. */
bool rule_state_add_baseline(struct rule_state *state, const struct filter_rule *rule,
                             struct table_identity_list tables);
/* Records the names of the columns of one table whose values `rule` withholds. */
void rule_state_add_excluded_columns(struct rule_state *state, const struct filter_rule *rule,
                                     struct text_list names);
/* Appends the new facts to the state file. */
bool rule_state_save(struct rule_state *state, struct error *err);

#endif
