/* Whatever pgcdc-filter and pgcdc-outbox read, they write only lines that a sink can scan. */
#include "base/file.h"
#include "format/line_reader.h"
#include "fuzz.h"
#include "tools/filter/filter.h"
#include "tools/outbox/outbox.h"

#define LIST(...)                                                                             \
    {                                                                                         \
        (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *) \
    }

static void check_output(void)
{
    struct change change = {0};
    struct error err = {0};
    struct buf output = {0};

    REQUIRE(file_read("/dev/stdout", &output, &err));
    for (struct span rest = buf_get_span(&output); rest.len;)
        REQUIRE(change_scan(&change, next_line(&rest), &err));
    change_release(&change);
    buf_release(&output);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct filter_options filter = {
        .rules.rules = {[RULE_HASH] = LIST("users.id", "users.tags"),
                        [RULE_MASK] = LIST("users.name"),
                        [RULE_DROP] = LIST("users.email")},
        .rules.excluded_ops = LIST("t"),
        .key_file = "/proc/self/comm",
        .state_file = "/dev/null",
        .max_line = DEFAULT_MAX_LINE,
    };
    struct outbox_options outbox = {
        .route = {"to.{name}", "id", "email", "tags", LIST("name:who"), "dead", size % 2},
        .max_line = DEFAULT_MAX_LINE,
    };
    struct error err = {0};

    for (int round = 0; round < 2; round++) {
        redirect_to_memory_file(STDIN_FILENO, (struct span){data, size});
        redirect_to_memory_file(STDOUT_FILENO, span_from_text(""));
        REQUIRE((round ? outbox_run(&outbox, &err) : filter_run(&filter, &err)) || err.status);
        error_clear(&err);
        check_output();
    }
    return 0;
}
