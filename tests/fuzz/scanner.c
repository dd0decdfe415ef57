/* The line scanner must accept the same texts as jansson, and find the same members. */
#include "../unit/oracle.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct span line = {data, size};
    struct fields fields = {0};
    struct change change = {0};
    struct error err = {0};

    REQUIRE(oracle_agrees(&fields, line));
    /* The second scan uses the name lengths that the first one recorded. */
    bool is_accepted = change_scan(&change, line, &err);
    REQUIRE(change_scan(&change, line, &err) == is_accepted);
    REQUIRE(!is_accepted || change.kind == LINE_BLANK || change.members.count == fields.count);
    error_clear(&err);
    change_release(&change);
    fields_release(&fields);
    return 0;
}
