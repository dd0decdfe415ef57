#include "tools/filter/format_mask.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/units.h"
#include "tools/filter/alphabet.h"
#include "tools/filter/instant.h"
#include "tools/filter/permutation.h"
#include "types/calendar.h"
#include "types/text_put.h"

enum {
    MAX_TOP_LEVEL_DOMAIN_LENGTH = 6,
    DATE_LENGTH = sizeof "YYYY-MM-DD" - 1,
    DATE_BLOCK_DAYS = 128,
    MAX_INTEGER_DIGITS = 19,
    MIN_SHIFT_DAYS = 30,
    MAX_SHIFT_DAYS = 365,
};

/* The tweaks of the permutations differ in their high bits. */
#define TWEAK(domain, number) ((uint64_t)(domain) << 56 ^ (uint64_t)(number) << 32)
enum tweak_domain { TWEAK_NAME = 1, TWEAK_EMAIL_DOMAIN, TWEAK_PHONE, TWEAK_DATE };

void format_masker_release(struct format_masker *masker)
{
    free(masker->characters);
    free(masker->digits);
    buf_release(&masker->previous);
}

static struct span slice(struct span text, size_t start, size_t end)
{
    return (struct span){text.data + start, end - start};
}

/* Appends `text` with its letters and digits permuted. Returns a hash of them, without case. */
static uint64_t permute_text(struct format_masker *masker, uint64_t tweak, struct span text,
                             struct buf *out)
{
    masker->characters = mem_grow(masker->characters, &masker->character_capacity, text.len + 1,
                                  sizeof *masker->characters);
    masker->digits =
        mem_grow(masker->digits, &masker->digit_capacity, 2 * text.len + 1, sizeof *masker->digits);

    uint16_t *radices = masker->digits + text.len;
    struct mixed_radix_number number = {masker->digits, radices, 0};
    size_t character_count = 0;
    uint64_t hash = 0;

    while (text.len) {
        struct character character = character_consume(&text);

        masker->characters[character_count++] = character;
        if (character.radix > 1) {
            radices[number.count] = character.radix;
            number.digits[number.count++] = character.index;
        }
    }
    permutation_apply(masker->hasher, tweak, number);
    for (size_t i = 0, digit_index = 0; i < character_count; i++) {
        if (masker->characters[i].radix > 1) {
            masker->characters[i].index = number.digits[digit_index++];
            hash = hash * UINT64_C(0x100000001B3) + masker->characters[i].index + 1;
        }
        character_write(masker->characters[i], out);
    }
    return hash;
}

void format_mask_name(struct format_masker *masker, struct span text, struct buf *out)
{
    permute_text(masker, TWEAK(TWEAK_NAME, 0), text, out);
}

/* Returns the length of `domain` without its top-level domain. */
static size_t get_masked_domain_length(struct span domain)
{
    size_t end = domain.len;

    while (end && domain.data[end - 1] == ' ')
        end--;

    size_t start = end;
    while (start && isalpha((unsigned char)domain.data[start - 1]))
        start--;
    return start && domain.data[start - 1] == '.' && end - start <= MAX_TOP_LEVEL_DOMAIN_LENGTH
               ? start
               : domain.len;
}

void format_mask_email(struct format_masker *masker, struct span text, struct buf *out)
{
    const char *at_sign = text.len ? memrchr(text.data, '@', text.len) : NULL;

    if (!at_sign) {
        format_mask_name(masker, text, out);
        return;
    }

    struct span domain = slice(text, (size_t)(at_sign - text.data), text.len);
    size_t masked_length = get_masked_domain_length(domain);

    masker->previous.len = 0;

    /* With the domain as its tweak, a common local part looks different in each domain. */
    uint64_t tweak = permute_text(masker, TWEAK(TWEAK_EMAIL_DOMAIN, 0),
                                  slice(domain, 0, masked_length), &masker->previous);

    permute_text(masker, tweak, slice(text, 0, text.len - domain.len), out);
    buf_add_span(out, buf_get_span(&masker->previous));
    buf_add_span(out, slice(domain, masked_length, domain.len));
}

/* Returns how many limits of integer types `text` exceeds, or 0 if it is not an integer. */
static int count_exceeded_limits(struct span text)
{
    static const uint64_t LIMITS[] = {INT16_MAX, INT32_MAX, UINT64_C(1) << 53, INT64_MAX};
    bool is_negative = text.len && text.data[0] == '-';
    uint64_t magnitude;
    int count = 0;

    while (text.len && text.data[text.len - 1] == ' ')
        text.len--;
    if (text.len - is_negative > MAX_INTEGER_DIGITS ||
        !parse_u64(slice(text, is_negative, text.len), &magnitude))
        return 0;
    for (size_t i = 0; i < COUNT_OF(LIMITS); i++)
        count += magnitude > LIMITS[i] + is_negative;
    return count;
}

/* Returns the length of the prefix that a phone mask keeps. It never has a letter or the last
 * digit. */
static size_t get_phone_prefix_length(struct span text)
{
    size_t length = 0;
    bool has_significant_digit = false;

    for (size_t i = 0;
         i < text.len && !isalpha((unsigned char)text.data[i]) && !(text.data[i] & 0x80); i++) {
        if (!isdigit((unsigned char)text.data[i]))
            continue;
        length = i;
        if (has_significant_digit)
            break;
        has_significant_digit = text.data[i] != '0';
    }
    return length;
}

void format_mask_phone(struct format_masker *masker, struct span text, struct buf *out)
{
    size_t prefix_length = get_phone_prefix_length(text);
    int exceeded_count = count_exceeded_limits(text);
    struct span rest = slice(text, prefix_length, text.len);
    size_t start = out->len;
    unsigned last_kept_digit = 0;

    for (size_t i = 0; i < prefix_length; i++)
        if (isdigit((unsigned char)text.data[i]))
            last_kept_digit = (unsigned char)text.data[i];
    buf_add_span(out, slice(text, 0, prefix_length));
    /* Cycle walking: repeating a permutation until it returns to a subset permutes that subset. */
    for (;;) {
        permute_text(masker, TWEAK(TWEAK_PHONE, last_kept_digit), rest, out);
        if (count_exceeded_limits(slice(buf_get_span(out), start, out->len)) == exceeded_count)
            return;
        masker->previous.len = 0;
        buf_add_span(&masker->previous, slice(buf_get_span(out), start + prefix_length, out->len));
        rest = buf_get_span(&masker->previous);
        out->len = start + prefix_length;
    }
}

/* Maps each block of days onto the block before it, so that a past date stays in the past. */
static int64_t permute_days(const struct hasher *hasher, int64_t days)
{
    static const uint16_t RADICES[] = {16, DATE_BLOCK_DAYS / 16};
    int64_t offset = (days % DATE_BLOCK_DAYS + DATE_BLOCK_DAYS) % DATE_BLOCK_DAYS;
    uint16_t digits[] = {(uint16_t)(offset % 16), (uint16_t)(offset / 16)};

    permutation_apply(hasher, TWEAK(TWEAK_DATE, (days - offset) & 0xFFFFFF),
                      (struct mixed_radix_number){digits, RADICES, COUNT_OF(RADICES)});
    return days - offset - DATE_BLOCK_DAYS + digits[0] + INT64_C(16) * digits[1];
}

static int64_t shift_days(const struct hasher *hasher, int64_t days)
{
    return days - MIN_SHIFT_DAYS -
           (int64_t)(hasher_get_short_hash(hasher, span_from_text("shift")) %
                     (MAX_SHIFT_DAYS - MIN_SHIFT_DAYS + 1));
}

/* Infinities and the years outside 1000 to 9999 are placeholders, and stay as they are. */
static void move_date(struct format_masker *masker, struct span text,
                      int64_t (*map_days)(const struct hasher *, int64_t), struct buf *out)
{
    struct instant instant;

    if (!instant_parse(text, &instant)) {
        format_mask_name(masker, text, out);
    } else if (instant.local_days < date_to_days((struct date){1000, 1, 1}) ||
               text.data[4] != '-') {
        buf_add_span(out, text);
    } else {
        buf_set_end(out, put_date(buf_reserve(out, DATE_LENGTH),
                                  date_from_days(map_days(masker->hasher, instant.local_days))));
        buf_add_span(out, slice(text, DATE_LENGTH, text.len));
    }
}

void format_mask_date(struct format_masker *masker, struct span text, struct buf *out)
{
    move_date(masker, text, permute_days, out);
}

void format_mask_shift(struct format_masker *masker, struct span text, struct buf *out)
{
    move_date(masker, text, shift_days, out);
}
