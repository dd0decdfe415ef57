/* The tests of text.c, on the loops that machines without SSE2 get. */
#define PGCDC_PORTABLE

#include "text.c"           /* NOLINT(bugprone-suspicious-include) */
#include "types/text.c"     /* NOLINT(bugprone-suspicious-include) */
#include "types/text_hex.c" /* NOLINT(bugprone-suspicious-include) */
