#include "tools/filter/alphabet.h"

#include "types/text.h"

enum { ROW_SIZE = 16, REPLACEMENT_CHARACTER = 0xFFFD };

/* The code points from `first` to `last`, in steps of `stride`. They are lower case or caseless. */
struct alphabet {
    uint32_t first;
    uint32_t last;
    uint8_t stride;
    int32_t upper_offset; /* 0 without upper case */
};

/* clang-format off */
static const struct alphabet ALPHABETS[] = {
    {'a', 'z', 1, -32}, {'0', '9', 1, 0},
    /* Latin */
    {0xE0, 0xF6, 1, -32}, {0xF8, 0xFE, 1, -32}, {0xFF, 0xFF, 1, 0x79}, {0x101, 0x12F, 2, -1},
    {0x133, 0x137, 2, -1}, {0x13A, 0x148, 2, -1}, {0x14B, 0x177, 2, -1}, {0x17A, 0x17E, 2, -1},
    {0x1A1, 0x1A5, 2, -1}, {0x1B0, 0x1B0, 1, -1}, {0x1CE, 0x1DC, 2, -1}, {0x1DF, 0x1EF, 2, -1},
    {0x1F9, 0x21F, 2, -1}, {0x1E01, 0x1E95, 2, -1}, {0x1EA1, 0x1EFF, 2, -1},
    /* Greek */
    {0x3AC, 0x3AC, 1, -38}, {0x3AD, 0x3AF, 1, -37}, {0x3B1, 0x3C1, 1, -32}, {0x3C3, 0x3CB, 1, -32},
    {0x3CC, 0x3CC, 1, -64}, {0x3CD, 0x3CE, 1, -63},
    /* Cyrillic and Armenian */
    {0x430, 0x44F, 1, -32}, {0x450, 0x45F, 1, -80}, {0x461, 0x481, 2, -1}, {0x48B, 0x4BF, 2, -1},
    {0x4D1, 0x52F, 2, -1}, {0x561, 0x586, 1, -48},
    /* Hebrew, Arabic, Devanagari and Thai */
    {0x5D0, 0x5EA, 1, 0}, {0x621, 0x63A, 1, 0}, {0x641, 0x64A, 1, 0}, {0x660, 0x669, 1, 0},
    {0x905, 0x939, 1, 0}, {0xE01, 0xE2E, 1, 0},
    /* Hiragana, katakana, ideographs, Hangul, and the full-width digits and letters */
    {0x3041, 0x3096, 1, 0}, {0x30A1, 0x30FA, 1, 0}, {0x4E00, 0x9FA5, 1, 0}, {0xAC00, 0xD7A3, 1, 0},
    {0xFF10, 0xFF19, 1, 0}, {0xFF41, 0xFF5A, 1, -32},
};
/* clang-format on */

static uint32_t consume_code_point(struct span *text)
{
    const unsigned char *bytes = (const unsigned char *)text->data;
    size_t length =
        bytes[0] < 0x80 ? 1 : text_get_character_length(text->data, text->data + text->len);
    uint32_t code_point = length == 1 ? bytes[0] : bytes[0] & (0x7FU >> length);

    for (size_t i = 1; i < length; i++)
        code_point = code_point << 6 | (bytes[i] & 0x3FU);
    if (!length) {
        code_point = REPLACEMENT_CHARACTER;
        length = 1;
    }
    *text = (struct span){text->data + length, text->len - length};
    return code_point;
}

static inline bool find_in_alphabet(const struct alphabet *alphabet, int32_t upper_offset,
                                    uint32_t code_point, struct character *character)
{
    uint32_t first = alphabet->first + (uint32_t)upper_offset;
    uint32_t width = alphabet->last - alphabet->first;
    unsigned shift = alphabet->stride - 1U;

    if (code_point - first > width || (code_point - first) & shift)
        return false;
    *character = (struct character){first, upper_offset, (uint16_t)((code_point - first) >> shift),
                                    (uint16_t)((width >> shift) + 1), alphabet->stride};
    return true;
}

/*
 * Returns true if the row of code points from `first` serves as an alphabet. That is so for the
 * caseless scripts that ALPHABETS lacks, but not for symbols, or for a row that it has in part.
 */
static bool is_alphabet_row(uint32_t first)
{
    if (first < 0x590 || (first >= 0x2000 && first < 0x2C00) ||
        (first >= 0x3000 && first < 0x3040) || (first >= 0xFE00 && first < 0xFE70) ||
        (first >= 0xFF00 && first < 0xFF60) || (first & 0xFFFF) == 0xFFF0)
        return false;
    for (size_t i = 0; i < COUNT_OF(ALPHABETS); i++)
        if (first <= ALPHABETS[i].last && first + ROW_SIZE > ALPHABETS[i].first)
            return false;
    return true;
}

struct character character_consume(struct span *text)
{
    uint32_t code_point = consume_code_point(text);
    size_t alphabet_count = code_point < 0x80 ? 2 : COUNT_OF(ALPHABETS);
    uint32_t row = code_point - code_point % ROW_SIZE;
    struct character character;

    for (size_t i = 0; i < alphabet_count; i++)
        if (find_in_alphabet(&ALPHABETS[i], 0, code_point, &character) ||
            find_in_alphabet(&ALPHABETS[i], ALPHABETS[i].upper_offset, code_point, &character))
            return character;
    if (is_alphabet_row(row))
        return (struct character){row, 0, (uint16_t)(code_point - row), ROW_SIZE, 1};
    return (struct character){code_point, 0, 0, 1, 1};
}

void character_write(struct character character, struct buf *out)
{
    uint32_t code_point = character.first + (uint32_t)character.index * character.stride;
    int trailing_count = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    uint32_t length_marker = trailing_count ? 0xFF80U >> trailing_count : 0;

    buf_add_char(out, (char)(length_marker | code_point >> 6 * trailing_count));
    while (trailing_count--)
        buf_add_char(out, (char)(0x80 | (code_point >> 6 * trailing_count & 0x3F)));
}

void alphabet_fold_case(struct span text, struct buf *out)
{
    while (text.len) {
        struct character character = character_consume(&text);

        character.first -= (uint32_t)character.upper_offset;
        character_write(character, out);
    }
}
