/* Tests the pgoutput decoder on byte literals that follow the protocol's documentation. */
#include "pg/pgoutput.h"

#include <stdlib.h>

#include "check.h"

#define BYTES(literal) ((struct span){literal, sizeof(literal) - 1})

static struct pgoutput_message message;

/*
 * Returns true if `bytes` decodes. Also checks that every proper prefix, and one extra byte, fails.
 */
static bool check_decode(struct span bytes)
{
    struct error err = {0};

    for (size_t len = 0; len <= bytes.len + 1; len++) {
        char *exact = mem_alloc_zeroed(len ? len : 1, 1);

        memcpy(exact, bytes.data, len < bytes.len ? len : bytes.len);
        CHECK(len == bytes.len || !pgoutput_decode(&message, (struct span){exact, len}, &err));
        free(exact);
    }

    bool ok = pgoutput_decode(&message, bytes, &err);
    CHECK(ok || err.status == STATUS_PERMANENT);
    error_clear(&err);
    return ok;
}

static struct span get_datum_span(struct pgoutput_datum datum)
{
    return (struct span){datum.data, datum.len};
}

static void test_transaction_messages(void)
{
    CHECK(check_decode(BYTES("B\0\0\0\1\0\0\0\2\0\0\0\0\0\0\x07\xd0\xff\xff\xff\xfe")));
    CHECK(message.kind == PGOUTPUT_BEGIN && message.lsn == 0x100000002 &&
          message.xid == 0xfffffffe);
    CHECK(message.commit_ms == 946684800002);
    CHECK(pgoutput_timestamp_from_unix_ms(message.commit_ms) == 2000);

    CHECK(check_decode(BYTES("C\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x40\0\0\0\0\0\0\0\0")));
    CHECK(message.kind == PGOUTPUT_COMMIT && message.lsn == 0x10 && message.end_lsn == 0x40);

    CHECK(check_decode(BYTES("O\0\0\0\0\0\0\0\1west\0")));
    CHECK_TEXT(message.name, "west");
}

static void test_relation_and_type_messages(void)
{
    CHECK(check_decode(BYTES("R\0\0\x40\0public\0t\0d\0\2"
                             "\1id\0\0\0\0\x17\xff\xff\xff\xff"
                             "\0v\0\0\0\x04\x13\0\0\0\x0e")));
    CHECK(message.oid == 0x4000 && message.identity == 'd' && message.column_count == 2);
    CHECK_TEXT(message.nspname, "public");
    CHECK_TEXT(message.columns[1].name, "v");
    CHECK(message.columns[0].in_identity && message.columns[0].type == 23 &&
          message.columns[0].typmod == -1);
    CHECK(!message.columns[1].in_identity && message.columns[1].type == 1043 &&
          message.columns[1].typmod == 14);

    CHECK(check_decode(BYTES("R\0\0\x40\0s\0empty\0n\0\0")));
    CHECK(message.column_count == 0);

    CHECK(check_decode(BYTES("Y\0\0\x40\1\0int4\0")));
    CHECK_TEXT(message.nspname, "pg_catalog");
}

static void test_row_messages(void)
{
    /* A table without columns, before any tuple array has been allocated. */
    CHECK(check_decode(BYTES("D\0\0\x40\0O\0\0")));
    CHECK(message.old_row.kind == TUPLE_OLD && message.old_row.count == 0);

    CHECK(check_decode(BYTES("I\0\0\x40\0N\0\4t\0\0\0\2hinub\0\0\0\0")));
    CHECK(message.old_row.kind == TUPLE_ABSENT && message.new_row.count == 4);
    CHECK_SPAN(get_datum_span(message.new_row.items[0]), "hi");
    CHECK(message.new_row.items[1].kind == DATUM_NULL &&
          message.new_row.items[2].kind == DATUM_UNCHANGED);
    CHECK(message.new_row.items[3].kind == DATUM_BINARY && message.new_row.items[3].len == 0);

    CHECK(check_decode(BYTES("U\0\0\x40\0K\0\1t\0\0\0\1xN\0\1t\0\0\0\1y")));
    CHECK(message.old_row.kind == TUPLE_KEY);
    CHECK_SPAN(get_datum_span(message.old_row.items[0]), "x");
    CHECK_SPAN(get_datum_span(message.new_row.items[0]), "y");

    CHECK(check_decode(BYTES("U\0\0\x40\0N\0\1n")));
    CHECK(message.old_row.kind == TUPLE_ABSENT);

    CHECK(check_decode(BYTES("D\0\0\x40\0O\0\1n")));
    CHECK(message.old_row.kind == TUPLE_OLD && message.new_row.kind == TUPLE_ABSENT);
}

static void test_truncate_and_logical_messages(void)
{
    CHECK(check_decode(BYTES("T\0\0\0\2\2\0\0\0\7\0\0\0\x09")));
    CHECK(message.oid_count == 2 && message.oids[1] == 9 && message.restart_identity &&
          !message.cascade);

    CHECK(check_decode(BYTES("M\1\0\0\0\0\0\0\0\5p\0\0\0\0\3a\0b")));
    CHECK(message.transactional && message.lsn == 5 && span_equal(message.content, BYTES("a\0b")));
}

static void test_invalid_messages(void)
{
    CHECK(!check_decode(BYTES("Z")));
    CHECK(!check_decode(BYTES("I\0\0\x40\0K\0\0")));
    CHECK(!check_decode(BYTES("D\0\0\x40\0N\0\0")));
    CHECK(!check_decode(BYTES("I\0\0\x40\0N\0\1?")));
    CHECK(!check_decode(BYTES("I\0\0\x40\0N\0\1t\xff\xff\xff\xff")));
    CHECK(!check_decode(BYTES("T\xff\xff\xff\xff\0")));
}

int main(void)
{
    test_transaction_messages();
    test_relation_and_type_messages();
    test_row_messages();
    test_truncate_and_logical_messages();
    test_invalid_messages();
    pgoutput_release(&message);
    return CHECK_STATUS();
}
