/* Random identifiers. */
#ifndef PGCDC_BASE_RANDOM_H
#define PGCDC_BASE_RANDOM_H

/* Returns a random UUID as text. The caller frees it. */
char *random_format_uuid(void);

#endif
