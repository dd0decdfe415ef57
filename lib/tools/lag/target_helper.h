/* Reads the progress of a target other than PostgreSQL, by running that target's program. */
#ifndef PGCDC_TOOLS_LAG_TARGET_HELPER_H
#define PGCDC_TOOLS_LAG_TARGET_HELPER_H

#include "apply/target_program.h"
#include "tools/target_state.h"

/* Zeroed for a PostgreSQL target. */
struct target_helper {
    const struct target_program *program;
    char *url;   /* without the password */
    char *label; /* without the user either */
    struct text_list options;
};

/*
 * Fills `helper` if `target` needs one. A password in `target` is overwritten there, and moves to
 * the environment variable that the program reads.
 */
bool target_helper_init(struct target_helper *helper, const char *target, struct error *err);
void target_helper_release(struct target_helper *helper);

/* Does what target_state_read_progress() does. Kills the program after `timeout_ms`. */
bool target_helper_read_progress(const struct target_helper *helper, struct db *source,
                                 int64_t timeout_ms, struct feed_progress_list *list,
                                 struct error *err);

#endif
