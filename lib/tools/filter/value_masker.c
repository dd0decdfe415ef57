#include "tools/filter/value_masker.h"

#include <stdlib.h>

#include "format/scanner.h"
#include "types/text.h"

/* The scanner refuses deeper documents. One more level holds the array that wraps a document. */
enum { LEVEL_COUNT = SCAN_MAX_DEPTH + 2 };

/* Copies a JSON text to `out`, and replaces the values that `mask` selects. */
struct json_walk {
    struct value_masker *masker;
    const struct mask *mask;
    struct buf *out;
    const char *copied; /* the input has been copied or replaced up to here */
    struct error *err;
};

void value_masker_release(struct value_masker *masker)
{
    for (size_t i = 0; masker->levels && i < LEVEL_COUNT; i++)
        fields_release(&masker->levels[i]);
    free(masker->levels);
    format_masker_release(&masker->format);
    buf_release(&masker->unescaped);
    buf_release(&masker->masked);
    buf_release(&masker->documents[0]);
    buf_release(&masker->documents[1]);
}

/* Masks the digits of a number, but not its exponent. */
static void write_masked_number(struct value_masker *masker, struct span number, struct buf *out)
{
    size_t length = 0;

    while (length < number.len && (number.data[length] | ' ') != 'e')
        length++;
    format_mask_phone(&masker->format, (struct span){number.data, length}, out);
    buf_add(out, number.data + length, number.len - length);
}

static void write_replacement(struct value_masker *masker, const struct mask *mask,
                              struct value value, struct buf *out)
{
    if (mask->constant) {
        struct span constant = span_from_text(mask->constant);
        bool keeps_kind = value.kind == VALUE_NUMBER
                              ? text_is_number(constant)
                              : value.kind == VALUE_BOOL && (span_equals_text(constant, "true") ||
                                                             span_equals_text(constant, "false"));

        (keeps_kind ? buf_add_span : text_quote)(out, constant);
    } else if (!mask->format) {
        buf_add_text(out, "null");
    } else if (value.kind == VALUE_BOOL) {
        buf_add_text(out, "false");
    } else if (value.kind == VALUE_NUMBER) {
        write_masked_number(masker, value_json(value), out);
    } else {
        masker->masked.len = 0;
        buf_reserve(&masker->masked, value.len);
        mask->format(&masker->format, value_text(value, &masker->unescaped), &masker->masked);
        text_quote(out, buf_get_span(&masker->masked));
    }
}

static struct fields *get_level(struct value_masker *masker, size_t depth)
{
    if (!masker->levels)
        masker->levels = mem_alloc_zeroed(LEVEL_COUNT, sizeof *masker->levels);
    return &masker->levels[depth];
}

static bool is_index_step(const struct json_step *step)
{
    return step->kind == JSON_STEP_INDEX || step->kind == JSON_STEP_ANY_INDEX;
}

static bool step_selects(struct value_masker *masker, const struct json_step *step,
                         struct value name, size_t index)
{
    if (step->kind == JSON_STEP_KEY)
        return span_equals_text(value_text(name, &masker->unescaped), step->key);
    return step->kind != JSON_STEP_INDEX || step->index == index;
}

/*
 * Applies the path from `step_index` on to `value`. As in PostgreSQL's lax mode, a key applies to
 * each element of an array, and any other value counts as an array of itself.
 */
static bool walk_value(struct json_walk *walk, struct value value, size_t step_index, size_t depth)
{
    const struct mask *mask = walk->mask;
    bool is_container = value.kind == VALUE_ARRAY || value.kind == VALUE_OBJECT;

    for (; step_index < mask->step_count && value.kind != VALUE_ARRAY &&
           is_index_step(&mask->steps[step_index]);
         step_index++)
        if (mask->steps[step_index].index)
            return true;

    const struct json_step *step = step_index < mask->step_count ? &mask->steps[step_index] : NULL;

    if (!step && value_is_set(value) && (!is_container || !mask->format)) {
        buf_add(walk->out, walk->copied, (size_t)(value.data - walk->copied));
        walk->copied = value.data + value.len;
        write_replacement(walk->masker, mask, value, walk->out);
        return true;
    }
    if (!is_container)
        return true;

    struct fields *members = get_level(walk->masker, depth);
    bool takes_step = step && is_index_step(step) == (value.kind == VALUE_ARRAY);

    if (!fields_scan(members, value_json(value), walk->err))
        return false;
    for (size_t i = 0; i < members->count; i++)
        if ((!takes_step || step_selects(walk->masker, step, members->items[i].name, i)) &&
            !walk_value(walk, members->items[i].value, step_index + takes_step, depth + 1))
            return false;
    return true;
}

/* Appends `json`, which contains `value`, with `mask` applied to that value. */
static bool write_masked_json(struct value_masker *masker, const struct mask *mask,
                              struct span json, struct value value, struct buf *out,
                              struct error *err)
{
    struct json_walk walk = {masker, mask, out, json.data, err};

    if (!walk_value(&walk, value, 0, 1))
        return false;
    buf_add(out, walk.copied, (size_t)(json.data + json.len - walk.copied));
    return true;
}

/* The scanner reads only containers, so the document is wrapped in an array. */
static bool write_masked_document(struct value_masker *masker, const struct column_masks *masks,
                                  struct value value, struct buf *out, struct error *err)
{
    bool is_embedded = masks->is_embedded || value.kind != VALUE_STRING;
    struct fields *wrapper = get_level(masker, 0);
    struct buf *document = &masker->documents[0];

    document->len = 0;
    buf_add_char(document, '[');
    buf_add_span(document, is_embedded ? value_json(value) : value_text(value, &masker->unescaped));
    buf_add_char(document, ']');
    for (size_t i = 0; i < masks->count; i++) {
        struct buf *masked = &masker->documents[(i + 1) % 2];

        masked->len = 0;
        if (!fields_scan(wrapper, buf_get_span(document), err))
            return false;
        if (wrapper->count > 1)
            return error_set(err, STATUS_PERMANENT, "invalid JSON: more than one value");
        if (!wrapper->count)
            break;
        if (!write_masked_json(masker, masks->items[i], buf_get_span(document),
                               wrapper->items[0].value, masked, err))
            return false;
        document = masked;
    }
    (is_embedded ? buf_add_span : text_quote)(out,
                                              (struct span){document->data + 1, document->len - 2});
    return true;
}

bool value_masker_write(struct value_masker *masker, const struct column_masks *masks,
                        struct value value, struct buf *out, struct error *err)
{
    const struct mask *mask = masks->items[0];
    enum codec_kind kind = codec_get_kind(masks->codec);

    if (mask->rule->json_path || (mask->format && kind == CODEC_JSON))
        return write_masked_document(masker, masks, value, out, err);
    if (mask->constant) {
        struct value_style style = {.json = masks->is_embedded ? JSON_NESTED : JSON_AS_STRING};

        codec_text_to_json(masks->codec, span_from_text(mask->constant), &style, out);
        return true;
    }
    if (mask->format && kind == CODEC_ARRAY && value.kind != VALUE_ARRAY)
        return error_set(err, STATUS_PERMANENT, "the array has custom bounds");
    /* NaN and the infinities have no digits. */
    if (mask->format && masks->is_decimal && value.kind == VALUE_STRING &&
        value.data[value.len - 2] > '9') {
        buf_add_span(out, value_json(value));
        return true;
    }
    return write_masked_json(masker, mask, value_json(value), value, out, err);
}
