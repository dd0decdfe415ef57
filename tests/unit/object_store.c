/* Tests an object store: the empty location in argv[1], or else the directory "objects". */
#include "storage/object_store.h"

#include <stdlib.h>

#include "base/wait.h"
#include "check.h"

static struct object_store *store;
static struct error err;

#define CHECK_OK(call) CHECK((call) || !error_report(&err))

static bool append_entry(void *names, const struct object_entry *entry, struct error *unused)
{
    (void)unused;
    CHECK(llabs(clock_get_wall_ms() - entry->modified_ms) < 600000);
    buf_printf(names, "%s=%d;", entry->name, (int)entry->size);
    return true;
}

static void test_special_characters(void)
{
    static const char KEY[] = "a b/c+d&<é>%2F?#=~";
    struct buf bytes = {0};
    uint64_t size = 0;
    bool exists = true;

    CHECK_OK(object_store_get_size(store, KEY, &exists, &size, &err));
    CHECK(!exists);
    CHECK_OK(object_store_write(store, KEY, span_from_text("content"), &err));
    CHECK_OK(object_store_write(store, "a b/b b", (struct span){0}, &err));
    CHECK_OK(object_store_write(store, "a b/nested/x", (struct span){0}, &err));
    CHECK_OK(object_store_get_size(store, KEY, &exists, &size, &err));
    CHECK(exists && size == 7);
    CHECK_OK(object_store_read(store, KEY, (struct object_range){1, 2}, &bytes, NULL, &err));
    CHECK_OK(object_store_list(store, "a b", "", append_entry, &bytes, &err));
    CHECK_OK(object_store_list(store, "a b", "b b", append_entry, &bytes, &err));
    CHECK_OK(object_store_list(store, "absent", "", append_entry, &bytes, &err));
    CHECK_SPAN(buf_get_span(&bytes), "onb b=0;c+d&<é>%2F?#=~=7;c+d&<é>%2F?#=~=7;");
    CHECK_OK(object_store_delete(store, KEY, &err) && object_store_delete(store, KEY, &err));
    CHECK_OK(object_store_read(store, KEY, (struct object_range){0}, &bytes, &exists, &err));
    CHECK(!exists);
    buf_release(&bytes);
}

static void test_create_keeps_existing_object(void)
{
    struct buf bytes = {0};
    bool is_created = false;

    CHECK_OK(object_store_check_conditional_writes(store, &err));
    CHECK_OK(object_store_check_conditional_writes(store, &err));
    CHECK_OK(object_store_create(store, "commit", span_from_text("a"), &is_created, &err));
    CHECK(is_created);
    CHECK_OK(object_store_create(store, "commit", span_from_text("b"), &is_created, &err));
    CHECK(!is_created);
    CHECK_OK(object_store_read(store, "commit", (struct object_range){0}, &bytes, NULL, &err));
    CHECK_SPAN(buf_get_span(&bytes), "a");
    buf_release(&bytes);
}

static void test_large_object_appears_on_commit(void)
{
    struct object_writer *writer = object_writer_open(store, "large", &err);
    struct buf expected = {0};
    struct buf actual = {0};
    bool exists = true;

    for (uint64_t i = 0; expected.len < 17000000; i++)
        buf_add(&expected, &i, sizeof i);
    CHECK_OK(object_writer_append(writer, buf_get_span(&expected), &err));
    CHECK_OK(object_store_read(store, "large", (struct object_range){0}, &actual, &exists, &err));
    CHECK(!exists);
    CHECK_OK(object_writer_commit(writer, &err));
    object_writer_close(writer);
    CHECK_OK(object_store_read(store, "large", (struct object_range){0}, &actual, NULL, &err));
    CHECK(span_equal(buf_get_span(&actual), buf_get_span(&expected)));
    buf_release(&expected);
    buf_release(&actual);
}

static void test_listing_of_several_pages(void)
{
    struct buf expected = {0};
    struct buf actual = {0};

    for (int i = 0; i < 1002; i++) {
        char *key = mem_format("log/%04d", i);

        CHECK_OK(object_store_write(store, key, (struct span){0}, &err));
        if (i)
            buf_printf(&expected, "%04d=0;", i);
        free(key);
    }
    CHECK_OK(object_store_list(store, "log", "0000", append_entry, &actual, &err));
    CHECK(span_equal(buf_get_span(&actual), buf_get_span(&expected)));
    buf_release(&expected);
    buf_release(&actual);
}

static void test_keys_outside_root(void)
{
    static const char *const KEYS[] = {"", "/etc", "..", "a/../../b", "a//b", "a/", "./a"};

    for (size_t i = 0; i < COUNT_OF(KEYS); i++) {
        CHECK(!object_store_delete(store, KEYS[i], &err) && err.status == STATUS_PERMANENT);
        error_clear(&err);
    }
    CHECK(object_key_is_valid("a/.b/..c/..."));
}

int main(int argc, char **argv)
{
    struct object_store_options options = {.location = argc > 1 ? argv[1] : "objects",
                                           .timeout_ms = 20000};

    if (!(store = object_store_open(&options, &err)) || !object_store_delete(store, "absent", &err))
        return error_report(&err);
    test_special_characters();
    test_create_keeps_existing_object();
    test_large_object_appears_on_commit();
    test_keys_outside_root();
    /* Only S3 has pages. */
    if (argc > 1)
        test_listing_of_several_pages();
    object_store_close(store);
    return CHECK_STATUS();
}
