/* Validates the command-line options that all sinks share. */
#include "apply/options.h"

#include "apply/policy.h"

void sink_options_validate(const struct sink_options *options)
{
    const char *conflict = apply_policy_find_conflict(options);

    if (conflict)
        cli_exit_with_usage_error("%s", conflict);
    if (cli_has_option("skip") && !options->skip)
        cli_exit_with_usage_error("--skip needs a commit_lsn above 0/0");
    if (options->skip_file && !options->skip)
        cli_exit_with_usage_error("--skip-file needs --skip");
    if (options->dead_letter_limit && !options->dead_letter_path)
        cli_exit_with_usage_error("--dead-letter-limit needs --dead-letter");
    if (options->name && !*options->name)
        cli_exit_with_usage_error("--name is empty");
}

int64_t sink_options_get_batch_size(const struct sink_options *options)
{
    return options->batch_size ? options->batch_size : 16 * MIB;
}
