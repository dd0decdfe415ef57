/* Converts between dates of the proleptic Gregorian calendar and counts of days. */
#ifndef PGCDC_TYPES_CALENDAR_H
#define PGCDC_TYPES_CALENDAR_H

#include "types/text_put.h"

enum {
    ERA_DAYS = 146097, /* in 400 years */
    /* Counting from 1 March puts the leap day last, and 750 eras back keeps all counts positive. */
    ERAS_BACK = 750,
    EPOCH_DAYS = 730425 + ERAS_BACK * ERA_DAYS,
};

struct date {
    int64_t year; /* 0 is 1 BC */
    unsigned month;
    unsigned day;
};

/* Returns the date `days` after 2000-01-01. */
static inline struct date date_from_days(int64_t days)
{
    uint64_t count = (uint64_t)(days + EPOCH_DAYS);
    unsigned of_era = (unsigned)(count % ERA_DAYS);
    unsigned year = (of_era - of_era / 1460 + of_era / 36524 - of_era / 146096) / 365;
    unsigned of_year = of_era - (365 * year + year / 4 - year / 100);
    unsigned month = (5 * of_year + 2) / 153;

    return (struct date){((int64_t)(count / ERA_DAYS) - ERAS_BACK) * 400 + year + (month >= 10),
                         month < 10 ? month + 3 : month - 9, of_year - (153 * month + 2) / 5 + 1};
}

/* Returns the days from 2000-01-01 to `d`. */
static inline int64_t date_to_days(struct date d)
{
    int64_t year = d.year - (d.month <= 2) + INT64_C(400) * ERAS_BACK;
    unsigned month = d.month > 2 ? d.month - 3 : d.month + 9;

    return 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + d.day - 1 -
           EPOCH_DAYS;
}

/* Writes YYYY-MM-DD, without the era. */
static inline char *put_date(char *to, struct date d)
{
    uint64_t year = (uint64_t)(d.year > 0 ? d.year : 1 - d.year);

    to = year > 9999
             ? put_u64(to, year)
             : put_two_digits(put_two_digits(to, (unsigned)year / 100), (unsigned)year % 100);
    *to++ = '-';
    to = put_two_digits(to, d.month);
    *to++ = '-';
    return put_two_digits(to, d.day);
}

#endif
