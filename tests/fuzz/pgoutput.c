/* Checks that the pgoutput decoder returns only pointers into its input. */
#include "pg/pgoutput.h"
#include "fuzz.h"

static void check_tuple(const struct pgoutput_tuple *tuple, struct span message)
{
    for (size_t i = 0; tuple->kind != TUPLE_ABSENT && i < tuple->count; i++) {
        const struct pgoutput_datum *datum = &tuple->items[i];

        REQUIRE(!datum->len || (datum->data >= message.data &&
                                datum->data + datum->len <= message.data + message.len));
    }
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct span message = {data, size};
    struct pgoutput_message decoded = {0};
    struct error err = {0};

    if (pgoutput_decode(&decoded, message, &err)) {
        check_tuple(&decoded.old_row, message);
        check_tuple(&decoded.new_row, message);
        REQUIRE(!decoded.name || strlen(decoded.name) < size);
        REQUIRE(decoded.content.len < size);
        for (size_t i = 0; i < decoded.column_count; i++)
            REQUIRE(strlen(decoded.columns[i].name) < size);
    }
    error_clear(&err);
    pgoutput_release(&decoded);
    return 0;
}
