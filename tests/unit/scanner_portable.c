/* The tests of scanner.c, on the loops that machines without SSE2 get. */
#define PGCDC_PORTABLE

#include "format/tokenizer.c" /* NOLINT(bugprone-suspicious-include) */
#include "scanner.c"          /* NOLINT(bugprone-suspicious-include) */
#include "types/text_skip.c"  /* NOLINT(bugprone-suspicious-include) */
