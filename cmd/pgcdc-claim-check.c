/* pgcdc-claim-check: moves large values to S3 or a directory, and fetches them back. */
#include "base/metrics/reporter.h"
#include "base/units.h"
#include "format/line_reader.h"
#include "tools/claim_check/claim_check.h"

/* The second leaves room for a key and headers below the 1,000,000 bytes of Kafka's clients. */
enum { DEFAULT_THRESHOLD = 256 * KIB, DEFAULT_LINE_THRESHOLD = 900 * KIB };

static struct claim_check_options claim_check = {.threshold = DEFAULT_THRESHOLD,
                                                 .line_threshold = DEFAULT_LINE_THRESHOLD,
                                                 .max_line = DEFAULT_MAX_LINE};
static int readers;

static const struct cli_option options[] = {
    OPT_TEXT(0, "url", "URL", &claim_check.storage.location,
             "s3://BUCKET[/PREFIX], or a directory"),
    OPT_MAX_LINE(&claim_check.max_line),
    OPT_GROUP("Options of store"),
    OPT_SIZE(0, "threshold", &claim_check.threshold, "move each larger value (default: 256kB)"),
    OPT_SIZE(0, "line-threshold", &claim_check.line_threshold,
             "move more values of a longer line (default: 900kB)"),
    OPT_CHOICE(0, "readers", "owner|group|all", &readers,
               "who may read new files (default: owner)"),
    OPT_GROUP("Options of fetch"),
    OPT_CHOICE(0, "unresolved", "stop|pass", &claim_check.on_unresolved,
               "what to do with a bad reference (default: stop)"),
    OBJECT_STORE_OPTIONS(&claim_check.storage),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "moves large values to S3 or a directory, and fetches them back.",
    .usage = "store --url URL [OPTION]... < EVENTS\n"
             "fetch --url URL [OPTION]... < EVENTS",
    .preface = "Commands:\n"
               "  store  replace large values and payloads with references\n"
               "  fetch  replace references with their verified values\n",
    .epilogue = "Examples:\n"
                "  pgcdc-stream -S shop | pgcdc-claim-check store --url s3://bucket/shop |\n"
                "    pgcdc-kafka produce -b kafka:9092 --topic-prefix shop\n"
                "  pgcdc-kafka consume -b kafka:9092 --topic-prefix shop --group copy |\n"
                "    pgcdc-claim-check fetch --url s3://bucket/shop | pgcdc-apply --guard=row\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
    .takes_operands = true,
};

static void validate_options(const char *command, bool is_store)
{
    static const char *const STORE_OPTIONS[] = {"threshold", "line-threshold", "readers"};

    if (!is_store && strcmp(command, "fetch") != 0)
        cli_exit_with_usage_error("one command is needed: store or fetch");
    if (!claim_check.storage.location)
        cli_exit_with_usage_error("%s needs --url", command);
    for (size_t i = 0; i < COUNT_OF(STORE_OPTIONS); i++)
        if (!is_store && cli_has_option(STORE_OPTIONS[i]))
            cli_exit_with_usage_error("fetch does not take --%s", STORE_OPTIONS[i]);
    if (is_store && cli_has_option("unresolved"))
        cli_exit_with_usage_error("store does not take --unresolved");
}

int main(int argc, char **argv)
{
    static const mode_t FILE_MODES[] = {0600, 0600, 0640, 0644};
    struct text_list operands = cli_parse(&program, argc, argv);
    const char *command = operands.count == 1 ? operands.items[0] : "";
    bool is_store = strcmp(command, "store") == 0;
    struct error err = {0};

    validate_options(command, is_store);
    if (text_has_prefix(claim_check.storage.location, "file:///"))
        claim_check.storage.location += strlen("file://");
    if (!cli_has_option("line-threshold") && claim_check.threshold > claim_check.line_threshold)
        claim_check.line_threshold = INT64_MAX;
    claim_check.storage.file_mode = FILE_MODES[readers];
    return cli_finish((is_store ? claim_check_store : claim_check_fetch)(&claim_check, &err), &err);
}
