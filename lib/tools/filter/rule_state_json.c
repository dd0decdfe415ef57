#include "tools/filter/rule_state_json.h"

#include <stdlib.h>

#include "base/json_util.h"

static const char *const SCOPE_KEYS[RULE_SCOPES] = {"column", "table", "excluded",
                                                    "keep",   "where", "rename"};

void rule_fact_parse(struct span line, rule_fact_fn *on_fact, void *context)
{
    json_t *doc = json_loadb(line.data, line.len, 0, NULL);
    const json_t *source = json_object_get(doc, "source");
    const json_t *baseline = json_object_get(doc, "baseline");
    const json_t *columns = json_object_get(doc, "columns");
    uint32_t *oids = mem_alloc_zeroed(json_array_size(baseline), sizeof *oids);
    struct rule_fact fact = {
        .system_id = json_string_value(json_array_get(source, 0)),
        .database = json_string_value(json_array_get(source, 1)),
        .kind = baseline  ? RULE_FACT_BASELINE
                : columns ? RULE_FACT_EXCLUDED_COLUMNS
                          : RULE_FACT_MATCH,
        .oid = json_get_oid(doc, "oid"),
        .number = (int16_t)json_get_int(doc, "number"),
        .table_oids = oids,
        .table_count = json_array_size(baseline),
        .column_names.items = mem_alloc_zeroed(json_array_size(columns), sizeof(char *)),
    };

    for (size_t i = 0; i < fact.table_count; i++)
        oids[i] = (uint32_t)json_integer_value(json_array_get(baseline, i));
    for (size_t i = 0; i < json_array_size(columns); i++)
        if (json_is_string(json_array_get(columns, i)))
            fact.column_names.items[fact.column_names.count++] =
                json_string_value(json_array_get(columns, i));
    for (fact.scope = 0; fact.system_id && fact.database && fact.scope < RULE_SCOPES; fact.scope++)
        if ((fact.rule_text = json_get_text(doc, SCOPE_KEYS[fact.scope])))
            on_fact(context, &fact);
    free(fact.column_names.items);
    free(oids);
    json_decref(doc);
}

void rule_fact_write(const struct rule_fact *fact, struct buf *out)
{
    json_t *doc = json_pack("{s[ss] ss}", "source", fact->system_id, fact->database,
                            SCOPE_KEYS[fact->scope], fact->rule_text);

    if (fact->kind == RULE_FACT_MATCH) {
        json_object_set_new(doc, "oid", json_integer(fact->oid));
        json_object_set_new(doc, "number", json_integer(fact->number));
    } else {
        json_t *values = json_array();

        for (size_t i = 0; i < fact->table_count; i++)
            json_array_append_new(values, json_integer(fact->table_oids[i]));
        for (size_t i = 0; i < fact->column_names.count; i++)
            json_array_append_new(values, json_string(fact->column_names.items[i]));
        json_object_set_new(doc, fact->kind == RULE_FACT_BASELINE ? "baseline" : "columns", values);
    }
    json_util_write_line(out, doc);
}
