/* The directory for state that is kept between runs: $XDG_STATE_HOME/pgcdc. */
#ifndef PGCDC_BASE_STATE_DIRECTORY_H
#define PGCDC_BASE_STATE_DIRECTORY_H

#include "base/error.h"

/* Returns the path of the state file `name`, which the caller frees; NULL if the user has no home.
 */
char *state_directory_get_path(const char *name);
/* Creates the directories above `path`, private to the user. */
bool state_directory_create_parents(const char *path, struct error *err);

#endif
