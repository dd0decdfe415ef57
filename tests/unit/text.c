/* The JSON string loops, against jansson and against fixed cases. */
#include <ctype.h>
#include <stdlib.h>

#include "base/json_util.h"
#include "check.h"
#include "types/text.h"
#include "types/text_put.h"

/* In a block of its own size, so that a sanitizer sees a read past the end. */
static void check_string(struct span given)
{
    char *copy = memcpy(mem_alloc_zeroed(given.len, 1), given.data, given.len);
    struct span text = {copy, given.len};
    json_t *string = json_stringn(text.data, text.len);
    size_t plain = 0;

    while (plain < text.len && (signed char)copy[plain] >= ' ' && !strchr("\"\\", copy[plain]))
        plain++;
    CHECK(text_find_special(copy, copy + text.len) == copy + plain);
    CHECK(text_is_utf8(text) == (string != NULL));
    if (string) {
        struct buf out = {0};

        text_quote(&out, text);
        json_t *parsed = json_loadb(out.data, out.len, JSON_DECODE_ANY, NULL);
        CHECK(json_equal(parsed, string));

        char *ascii = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_ESCAPE_SLASH);
        out.len = 0;
        CHECK(text_unescape(&out, (struct span){ascii + 1, strlen(ascii) - 2}));
        CHECK(span_equal(buf_get_span(&out), text));
        free(ascii);
        json_decref(parsed);
        json_decref(string);
        buf_release(&out);
    }
    free(copy);
}

static void test_every_byte_at_every_offset(void)
{
    char text[40];

    for (int byte = 1; byte < 256; byte++) {
        for (size_t at = 0; at < sizeof text; at++) {
            memset(text, at % 2 ? '#' : ' ', sizeof text);
            text[at] = (char)byte;
            check_string((struct span){text, sizeof text});
            check_string((struct span){text, at + 1});
        }
    }
}

static void test_random_mixtures(void)
{
    static const char *const pieces[] = {"plain words", "a", "\"", "\\", "/", "\n", "\x1F", "\x7F",
                                         "é", "€", "😀", "\xF4\x8F\xBF\xBF",
                                         /* not UTF-8: overlong, a surrogate, too high, cut short */
                                         "\xC0\x80", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF",
                                         "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"};
    enum { VALID_PIECES = 12 };
    unsigned seed = 1;
    struct buf text = {0};

    for (int round = 1; round < 3000; round++) {
        unsigned choices = round % 4 ? VALID_PIECES : COUNT_OF(pieces);

        text.len = 0;
        for (int count = round % 500 == 1 ? 5000 : 1 + round % 90; count > 0; count--)
            buf_add_text(&text, pieces[(unsigned)rand_r(&seed) % choices]);
        check_string(buf_get_span(&text));
    }
    buf_release(&text);
}

static void test_bad_escapes(void)
{
    static const char *const bad[] = {"\\",      "\\x",     "\\u12",          "\\u12g4",
                                      "\\u0000", "\\ud800", "\\udc00\\udc00", "\\ud800\\u0041"};
    struct buf out = {0};

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK(!text_unescape(&out, span_from_text(bad[i])) && out.len == 0);
    buf_release(&out);
}

static void test_hex(void)
{
    char bytes[256];
    struct buf hex = {0};
    struct buf expected = {0};
    struct buf back = {0};

    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = (char)(i * 167);
        buf_printf(&expected, "%02x", (unsigned char)bytes[i]);
        hex.len = back.len = 0;
        text_add_hex(&hex, (struct span){bytes, i + 1});
        CHECK_SPAN(buf_get_span(&hex), buf_get_text(&expected));
        CHECK(text_decode_hex(&back, buf_get_span(&hex)));
        CHECK(span_equal(buf_get_span(&back), (struct span){bytes, i + 1}));
    }
    for (size_t byte = 0; byte < 256; byte++) {
        memcpy(hex.data, expected.data, expected.len);
        hex.data[byte] = (char)byte;
        CHECK(text_decode_hex(&back, buf_get_span(&hex)) == (isxdigit((int)byte) != 0));
    }
    CHECK(!text_decode_hex(&back, span_from_text("abc")));
    buf_release(&hex);
    buf_release(&expected);
    buf_release(&back);
}

static void test_base64(void)
{
    static const char *const pairs[][2] = {
        {"", ""}, {"a", "YQ=="}, {"ab", "YWI="}, {"\xFB\xFF\xFE", "+//+"}, {"abcd", "YWJjZA=="}};
    struct buf out = {0};

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        out.len = 0;
        text_add_base64(&out, span_from_text(pairs[i][0]));
        CHECK_SPAN(buf_get_span(&out), pairs[i][1]);
        out.len = 0;
        CHECK(text_decode_base64(&out, span_from_text(pairs[i][1])));
        CHECK_SPAN(buf_get_span(&out), pairs[i][0]);
    }
    CHECK(!text_decode_base64(&out, span_from_text("YQ=")));
    CHECK(!text_decode_base64(&out, span_from_text("Y===")));
    CHECK(!text_decode_base64(&out, span_from_text("Y Q=")));
    buf_release(&out);
}

static void test_numbers(void)
{
    char actual[24];
    char expected[24];

    for (uint64_t power = 1, digits = 1; digits <= 20; digits++, power *= 10) {
        for (uint64_t n = power - 1; n <= power + 1; n++) {
            snprintf(expected, sizeof expected, "%" PRIu64, n);
            CHECK_SPAN(((struct span){actual, (size_t)(put_u64(actual, n) - actual)}), expected);
        }
    }
    CHECK(text_is_number(span_from_text("-0")) && text_is_number(span_from_text("1.50e+05")));
    CHECK(!text_is_number(span_from_text("")) && !text_is_number(span_from_text("01")));
    CHECK(!text_is_number(span_from_text("1.")) && !text_is_number(span_from_text("1e")));
}

int main(void)
{
    test_every_byte_at_every_offset();
    test_random_mixtures();
    test_bad_escapes();
    test_hex();
    test_base64();
    test_numbers();
    return CHECK_STATUS();
}
