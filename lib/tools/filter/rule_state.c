#include "tools/filter/rule_state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/state_directory.h"
#include "tools/filter/rule_state_json.h"

void rule_state_init(struct rule_state *state, const struct filter_rules *rules, const char *path)
{
    *state = (struct rule_state){.rules = rules,
                                 .path = path ? mem_copy_text(path)
                                              : state_directory_get_path("filter.ndjson"),
                                 .is_default_path = !path};
}

static void clear_facts(struct rule_state *state)
{
    while (state->excluded_count)
        buf_release(&state->excluded[--state->excluded_count].names);
    state->match_count = 0;
    map_clear(&state->match_set);
    free(state->system_id);
    free(state->database);
}

void rule_state_release(struct rule_state *state)
{
    clear_facts(state);
    free(state->excluded);
    free(state->path);
    free(state->matches);
    map_release(&state->match_set);
    buf_release(&state->unsaved_lines);
}

bool rule_state_has_match(const struct rule_state *state, struct rule_match match)
{
    return map_get(&state->match_set, MAP_KEY(match)) != NULL;
}

/* Returns false if `match` is known. */
static bool insert_match(struct rule_state *state, struct rule_match match)
{
    if (rule_state_has_match(state, match))
        return false;
    *map_put(&state->match_set, MAP_KEY(match)) = state;
    state->matches =
        mem_grow(state->matches, &state->match_capacity, state->match_count + 1, sizeof match);
    state->matches[state->match_count++] = match;
    return true;
}

/* Returns false if `rule` has this list of names already. */
static bool insert_excluded_columns(struct rule_state *state, const struct filter_rule *rule,
                                    struct text_list names)
{
    struct excluded_columns entry = {.rule = rule};

    for (size_t i = 0; i < names.count; i++)
        buf_add(&entry.names, names.items[i], strlen(names.items[i]) + 1);
    for (size_t i = 0; i < state->excluded_count; i++) {
        if (state->excluded[i].rule == rule &&
            span_equal(buf_get_span(&state->excluded[i].names), buf_get_span(&entry.names))) {
            buf_release(&entry.names);
            return false;
        }
    }
    state->excluded = mem_grow(state->excluded, &state->excluded_capacity,
                               state->excluded_count + 1, sizeof entry);
    state->excluded[state->excluded_count++] = entry;
    return true;
}

/* Returns true if `fact` adds to what is known about `rule`. */
static bool insert_fact(struct rule_state *state, const struct filter_rule *rule,
                        const struct rule_fact *fact)
{
    if (fact->kind == RULE_FACT_MATCH)
        return insert_match(state, (struct rule_match){rule, fact->oid, fact->number});
    if (fact->kind == RULE_FACT_EXCLUDED_COLUMNS)
        return fact->column_names.count && insert_excluded_columns(state, rule, fact->column_names);
    for (size_t i = 0; i < fact->table_count; i++)
        insert_match(state, (struct rule_match){rule, fact->table_oids[i], MATCH_BASELINE});
    /* The entry with oid 0 marks that the baseline exists, also if it is empty. */
    return insert_match(state, (struct rule_match){rule, 0, MATCH_BASELINE});
}

static enum rule_fact_scope get_scope(const struct filter_rule *rule)
{
    static const enum rule_fact_scope SCOPES[RULE_KINDS] = {
        [RULE_ONLY] = RULE_SCOPE_KEPT_TABLE,  [RULE_EXCLUDE] = RULE_SCOPE_EXCLUDED_TABLE,
        [RULE_KEEP] = RULE_SCOPE_KEPT_COLUMN, [RULE_WHERE] = RULE_SCOPE_CONDITION,
        [RULE_RENAME] = RULE_SCOPE_RENAME,
    };

    return filter_rule_protects_columns(rule) ? RULE_SCOPE_COLUMN : SCOPES[rule->kind];
}

/* Returns the text under which the facts of `rule` are stored. Masks share them, whatever method.
 */
static const char *get_stored_text(const struct filter_rule *rule)
{
    return rule->redacted_text ? rule->redacted_text : rule->selector;
}

/* Adds `fact` to the lines for the state file, under the current source. */
static void queue_fact(struct rule_state *state, struct rule_fact fact)
{
    fact.system_id = state->system_id;
    fact.database = state->database;
    if (state->system_id)
        rule_fact_write(&fact, &state->unsaved_lines);
}

static void record_fact(struct rule_state *state, const struct filter_rule *rule,
                        struct rule_fact fact)
{
    fact.scope = get_scope(rule);
    fact.rule_text = get_stored_text(rule);
    if (insert_fact(state, rule, &fact))
        queue_fact(state, fact);
}

void rule_state_add_match(struct rule_state *state, struct rule_match match)
{
    if (match.oid)
        record_fact(
            state, match.rule,
            (struct rule_fact){.kind = RULE_FACT_MATCH, .oid = match.oid, .number = match.number});
}

bool rule_state_add_baseline(struct rule_state *state, const struct filter_rule *rule,
                             struct table_identity_list tables)
{
    if (rule_state_has_match(state, (struct rule_match){rule, 0, MATCH_BASELINE}))
        return false;

    uint32_t *oids = mem_alloc_zeroed(tables.count, sizeof *oids);
    for (size_t i = 0; i < tables.count; i++)
        oids[i] = tables.items[i].oid;
    record_fact(state, rule,
                (struct rule_fact){
                    .kind = RULE_FACT_BASELINE, .table_oids = oids, .table_count = tables.count});
    free(oids);
    return true;
}

void rule_state_add_excluded_columns(struct rule_state *state, const struct filter_rule *rule,
                                     struct text_list names)
{
    record_fact(state, rule,
                (struct rule_fact){.kind = RULE_FACT_EXCLUDED_COLUMNS, .column_names = names});
}

struct rule_state_loader {
    struct rule_state *state;
    const char *old_system_id; /* before pg_upgrade; or NULL */
};

static void load_fact(void *context, const struct rule_fact *fact)
{
    const struct rule_state_loader *loader = context;
    struct rule_state *state = loader->state;
    bool is_upgraded = nullable_text_equals(fact->system_id, loader->old_system_id);

    if (strcmp(fact->database, state->database) != 0 ||
        (!is_upgraded && strcmp(fact->system_id, state->system_id) != 0))
        return;
    /* pg_upgrade keeps oids and column numbers, so the facts are saved under the new system id. */
    if (is_upgraded)
        queue_fact(state, *fact);
    for (size_t i = 0; i < state->rules->count; i++) {
        const struct filter_rule *rule = &state->rules->items[i];

        if (get_scope(rule) == fact->scope && strcmp(get_stored_text(rule), fact->rule_text) == 0)
            insert_fact(state, rule, fact);
    }
}

static bool read_state_file(struct rule_state_loader *loader, struct error *err)
{
    struct rule_state *state = loader->state;
    struct buf text = {0};

    if (!state->path)
        return error_set(err, STATUS_LOCAL,
                         "cannot store the filter's state: neither XDG_STATE_HOME nor HOME is set");

    bool ok =
        (access(state->path, F_OK) != 0 && errno == ENOENT) || file_read(state->path, &text, err);
    /* A full disk may have torn the last line. */
    if (text.len && text.data[text.len - 1] != '\n')
        buf_add_char(&state->unsaved_lines, '\n');
    for (const char *line = buf_get_text(&text); ok && line < text.data + text.len;) {
        size_t length = strcspn(line, "\n");

        rule_fact_parse((struct span){line, length}, load_fact, loader);
        line += length + 1;
    }
    buf_release(&text);
    return ok;
}

static bool add_state_file_hint(struct error *err)
{
    return error_hint(err, "Name a writable file with --state, and keep it between runs: the "
                           "filter needs it to notice that protected data was renamed or copied.");
}

bool rule_state_load(struct rule_state *state, const struct start_event *start, struct error *err)
{
    if (nullable_text_equals(state->system_id, start->system_id) &&
        nullable_text_equals(state->database, start->database))
        return true;
    clear_facts(state);
    state->system_id = mem_copy_text(start->system_id);
    state->database = mem_copy_text(start->database);
    return !state->rules->count ||
           read_state_file(&(struct rule_state_loader){state, start->upgrade.system_id}, err) ||
           add_state_file_hint(err);
}

static bool append_unsaved_lines(const struct rule_state *state, struct error *err)
{
    if (state->is_default_path && !state_directory_create_parents(state->path, err))
        return false;

    int fd = open(state->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, FILE_PRIVATE);
    if (fd < 0)
        return error_errno(err, "could not open file \"%s\"", state->path);

    bool ok = file_write(fd, buf_get_span(&state->unsaved_lines), state->path, err);
    close(fd);
    return ok;
}

bool rule_state_save(struct rule_state *state, struct error *err)
{
    bool ok =
        !state->unsaved_lines.len || append_unsaved_lines(state, err) || add_state_file_hint(err);

    state->unsaved_lines.len = 0;
    return ok;
}
