/* Checks of conditions that only a bug can violate. They are active in every build. */
#ifndef PGCDC_BASE_INVARIANT_H
#define PGCDC_BASE_INVARIANT_H

#define ASSERT(condition) ((condition) ? (void)0 : invariant_fail(#condition, __FILE__, __LINE__))

/* Prints the violated condition and aborts. */
_Noreturn void invariant_fail(const char *condition, const char *file, int line);

#endif
