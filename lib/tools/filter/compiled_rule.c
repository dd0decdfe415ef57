#include "tools/filter/compiled_rule.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/identifier.h"
#include "types/text.h"

enum { MAX_NAME_BYTES = 63 };

static bool parse_new_name(struct compiled_rule *compiled, const struct filter_rule *rule,
                           struct error *err)
{
    const char *rest = rule->argument;

    compiled->new_name = identifier_parse(&rest, ".=,", IDENTIFIER_FOLD_CASE);
    if (compiled->new_name && *rest == '.') {
        rest++;
        compiled->new_nspname = compiled->new_name;
        compiled->new_name = identifier_parse(&rest, ".=,", IDENTIFIER_FOLD_CASE);
    }
    if (compiled->new_name && !*rest && strlen(compiled->new_name) <= MAX_NAME_BYTES &&
        (!compiled->new_nspname || strlen(compiled->new_nspname) <= MAX_NAME_BYTES))
        return true;
    error_set(err, STATUS_LOCAL, "invalid new name in %s", rule->label);
    return error_hint(err, "Write NAME or SCHEMA.NAME, each of at most %d bytes.", MAX_NAME_BYTES);
}

bool compiled_rule_init(struct compiled_rule *compiled, struct filter_rule *rule, struct error *err)
{
    *compiled = (struct compiled_rule){0};
    if (!text_is_utf8(span_from_text(rule->text)))
        return error_set(err, STATUS_LOCAL, "a --%s rule is not valid UTF-8",
                         rule_kind_get_option(rule->kind));
    if (rule->kind == RULE_RENAME)
        return parse_new_name(compiled, rule, err);
    if (rule->kind != RULE_WHERE)
        return !(rule->argument || rule->json_path) || mask_parse(&compiled->mask, rule, err);
    if (!condition_parse(&compiled->condition, rule->argument, err))
        return error_context(err, "invalid condition in %s", rule->label);
    rule->redacted_text = mem_format("%s: %s #%016" PRIx64, rule->selector,
                                     buf_get_text(&compiled->condition.redacted_text),
                                     compiled->condition.fingerprint);
    return true;
}

void compiled_rule_release(struct compiled_rule *compiled)
{
    mask_release(&compiled->mask);
    condition_release(&compiled->condition);
    free(compiled->new_nspname);
    free(compiled->new_name);
}
