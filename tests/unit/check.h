/* Assertions for the unit tests. A failure is printed and counted, and the test goes on. */
#ifndef PGCDC_TESTS_CHECK_H
#define PGCDC_TESTS_CHECK_H

#include "base/buf.h"

static int check_failure_count;

static inline void check_condition(bool is_true, const char *condition, const char *file, int line)
{
    if (!is_true) {
        fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
        check_failure_count++;
    }
}

static inline void check_text(struct span actual, const char *expected, const char *file, int line)
{
    if (!span_equals_text(actual, expected)) {
        fprintf(stderr, "%s:%d: got %.*s, expected %s\n", file, line, SPAN_ARGS(actual), expected);
        check_failure_count++;
    }
}

#define CHECK(condition) check_condition(condition, #condition, __FILE__, __LINE__)
#define CHECK_SPAN(actual, expected) check_text(actual, expected, __FILE__, __LINE__)
#define CHECK_TEXT(actual, expected) CHECK_SPAN(span_from_text(actual), expected)
/* What main() returns. */
#define CHECK_STATUS() (check_failure_count != 0)

#endif
