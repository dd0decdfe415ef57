#include "tools/verify/result_json.h"

#include "tools/report_json.h"

static json_t *encode_identity(const struct table_schema *schema, struct text_list identity)
{
    json_t *object = json_object();

    for (size_t i = 0; i < identity.count; i++) {
        const struct column *column = &schema->columns[row_identity_get_column_index(schema, i)];
        const char *text = identity.items[i];
        int64_t number;

        json_object_set_new(object, column->name,
                            identity_value_parse_number(column, text, &number)
                                ? json_integer(number)
                            : text ? json_string(text)
                                   : json_null());
    }
    return object;
}

static json_t *encode_difference(const struct table_schema *schema,
                                 const struct listed_difference *difference)
{
    json_t *columns = difference->kind == ROW_DIFFERENT ? json_array() : NULL;

    for (size_t i = 0; i < difference->column_names.count; i++)
        json_array_append_new(columns, json_string(difference->column_names.items[i]));
    return json_pack("{ss so so* so*}", "kind", difference_kind_get_name(difference->kind), "key",
                     encode_identity(schema, difference->identity), "columns", columns, "count",
                     difference->row_count > 1 ? json_integer(difference->row_count) : NULL);
}

static json_t *encode_result(const struct table_result *result)
{
    json_t *object =
        json_pack("{ss ss ss ss*}", "schema", result->nspname, "table", result->relname, "result",
                  table_result_get_outcome(result), "problem", result->problem);
    json_t *differences = json_array();

    if (!result->problem) {
        json_object_set_new(object, "source_rows", json_integer(result->row_counts[SIDE_SOURCE]));
        json_object_set_new(object, "target_rows", json_integer(result->row_counts[SIDE_TARGET]));
        json_object_set_new(object, "pending", json_integer(result->pending_count));
        for (enum difference_kind kind = 0; kind < DIFFERENCE_KIND_COUNT; kind++)
            json_object_set_new(object, difference_kind_get_name(kind),
                                json_integer(result->difference_counts[kind]));
    }
    for (size_t i = 0; i < result->listed_count; i++)
        json_array_append_new(differences, encode_difference(result->schema, &result->listed[i]));
    json_object_set_new(object, "differences", differences);
    return object;
}

static json_t *encode_results(const struct table_result_list *results)
{
    json_t *array = json_array();

    for (size_t i = 0; i < results->count; i++)
        json_array_append_new(array, encode_result(&results->items[i]));
    return array;
}

static json_t *encode_sequences(const struct sequence_comparison *sequences, bool is_required)
{
    json_t *array = json_array();

    for (size_t i = 0; i < sequences->count; i++) {
        const struct sequence_pair *pair = &sequences->pairs[i];
        const char *problem = sequence_pair_get_problem(pair);

        if (!verify_sequences_is_reported(pair, is_required))
            continue;
        json_array_append_new(
            array, problem ? json_pack("{ss ss}", "name", pair->source.name, "problem", problem)
                           : json_pack("{ss sI sI}", "name", pair->source.name, "source_value",
                                       (json_int_t)pair->source.last_value, "target_value",
                                       (json_int_t)pair->target.last_value));
    }
    return array;
}

void result_json_print_report(bool is_equal, const struct table_result_list *results,
                              const struct table_result_list *after_repair,
                              const struct sequence_comparison *sequences, bool requires_sequences)
{
    report_json_print(json_pack("{sb so so* so}", "equal", is_equal, "tables",
                                encode_results(results), "after_repair",
                                after_repair ? encode_results(after_repair) : NULL, "sequences",
                                encode_sequences(sequences, requires_sequences)));
}
