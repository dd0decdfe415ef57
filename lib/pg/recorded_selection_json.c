/* Parses and formats the JSON in which a publication's comment stores its recorded selection. */
#include "base/json_util.h"
#include "pg/recorded_selection.h"

static const char *const POLICY_NAMES[] = {
    [POLICY_NONE] = "none",
    [POLICY_EXCLUDE] = "exclude",
    [POLICY_INCLUDE] = "include",
    [POLICY_INCLUDE_KEYLESS] = "include-keyless",
};

static enum selection_policy parse_policy(const json_t *object)
{
    for (size_t i = 0; i < COUNT_OF(POLICY_NAMES); i++)
        if (json_text_equals(object, "policy", POLICY_NAMES[i]))
            return (enum selection_policy)i;
    return POLICY_NONE;
}

/* Parses an array of strings, which may be NULL. The items of `list` borrow from it. */
static bool parse_list(struct recorded_selection *recorded, const json_t *array,
                       struct text_list *list)
{
    list->count = json_array_size(array);
    list->items = arena_alloc(&recorded->arena, (list->count + 1) * sizeof *list->items);
    for (size_t i = 0; i < list->count; i++)
        if (!(list->items[i] = json_string_value(json_array_get(array, i))))
            return false;
    return !array || json_is_array(array);
}

static bool parse_rule(struct recorded_selection *recorded, const json_t *rule, struct error *err)
{
    struct selection options = {0};

    return parse_policy(rule) &&
           parse_list(recorded, json_object_get(rule, "table"), &options.tables) &&
           parse_list(recorded, json_object_get(rule, "exclude_table"), &options.excluded) &&
           parse_list(recorded, json_object_get(rule, "schema"), &options.schemas) &&
           recorded_selection_append_rule(recorded, &options, parse_policy(rule), err);
}

static bool parse_override(struct recorded_selection *recorded, const json_t *override)
{
    if (!json_get_text(override, "name") || !parse_policy(override))
        return false;
    recorded_selection_append_override(recorded, json_get_text(override, "name"),
                                       json_get_oid(override, "oid"), parse_policy(override));
    return true;
}

bool recorded_selection_parse(struct recorded_selection *recorded, const char *text,
                              struct error *err)
{
    json_t *doc = json_loads(text, 0, NULL);
    const json_t *rules = json_object_get(doc, "rules");
    const json_t *overrides = json_object_get(doc, "tables");
    bool ok = json_is_array(rules) && json_is_array(overrides);

    for (size_t i = 0; ok && i < json_array_size(rules); i++)
        ok = parse_rule(recorded, json_array_get(rules, i), err);
    for (size_t i = 0; ok && i < json_array_size(overrides); i++)
        ok = parse_override(recorded, json_array_get(overrides, i));
    recorded->sets_identity_full = json_get_flag(doc, "identity_full");
    json_decref(doc);
    if (ok)
        return true;
    error_set(err, STATUS_PERMANENT, "the selection in its comment is invalid");
    return error_hint(err, "Keep only the comment's first line, then record the selection again "
                           "with \"pgcdc-slot add\".");
}

/* Returns a new JSON array, or NULL for an empty list. */
static json_t *format_list(struct text_list list)
{
    json_t *array = list.count ? json_array() : NULL;

    for (size_t i = 0; i < list.count; i++)
        json_array_append_new(array, json_string(list.items[i]));
    return array;
}

char *recorded_selection_format(const struct recorded_selection *recorded)
{
    json_t *rules = json_array();
    json_t *overrides = json_array();
    struct buf text = {0};

    for (size_t i = 0; i < recorded->rule_count; i++) {
        const struct selection *options = &recorded->rules[i]->selection;

        json_array_append_new(rules, json_pack("{ss so* so* so*}", "policy",
                                               POLICY_NAMES[recorded->rules[i]->policy], "schema",
                                               format_list(options->schemas), "table",
                                               format_list(options->tables), "exclude_table",
                                               format_list(options->excluded)));
    }
    for (size_t i = 0; i < recorded->override_count; i++) {
        const struct table_override *override = recorded->overrides[i];

        if (override->policy)
            json_array_append_new(
                overrides, json_pack("{ss ss sI}", "policy", POLICY_NAMES[override->policy], "name",
                                     override->name, "oid", (json_int_t) override->oid));
    }

    json_t *doc = json_pack("{so so}", "rules", rules, "tables", overrides);
    if (recorded->sets_identity_full)
        json_object_set_new(doc, "identity_full", json_true());
    json_util_write(&text, doc);
    json_decref(doc);
    return buf_detach(&text);
}
