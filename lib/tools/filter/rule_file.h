/* Collects the rules of one filter from its command line and from files of rules. */
#ifndef PGCDC_TOOLS_FILTER_RULE_FILE_H
#define PGCDC_TOOLS_FILTER_RULE_FILE_H

#include "model/filter_rules.h"

/* Owns its lists and their strings. Starts zeroed. */
struct rule_collection {
    struct filter_spec spec;
    struct text_list passed_columns;
};

/* Adds the values of `spec` and of --pass. A --keep with a list of columns becomes one rule for
 * each. */
void rule_collection_add_options(struct rule_collection *collection, const struct filter_spec *spec,
                                 struct text_list passed_columns);
/* Adds the rules in `text`, the contents of a file. An invalid one, or none, is STATUS_LOCAL. */
bool rule_collection_add_file(struct rule_collection *collection, struct span text,
                              struct error *err);
void rule_collection_release(struct rule_collection *collection);

#endif
