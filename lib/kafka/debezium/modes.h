/* The settings of Debezium's connector that select the encodings of column values. */
#ifndef PGCDC_KAFKA_DEBEZIUM_MODES_H
#define PGCDC_KAFKA_DEBEZIUM_MODES_H

/* The values of the options, in the order of the enums below. */
#define TIME_MODE_NAMES \
    "adaptive|adaptive_time_microseconds|connect|isostring|microseconds|nanoseconds"
#define BINARY_MODE_NAMES "bytes|base64|base64-url-safe|hex"
#define INTERVAL_MODE_NAMES "numeric|string"

/* Debezium's decimal.handling.mode, in the order of the values of --decimal. */
enum decimal_mode { DECIMAL_PRECISE = 1, DECIMAL_STRING, DECIMAL_DOUBLE };

/* Debezium's time.precision.mode. */
enum time_precision_mode {
    TIME_ADAPTIVE = 1,
    TIME_ADAPTIVE_TIME_MICROSECONDS,
    TIME_CONNECT,
    TIME_ISOSTRING,
    TIME_MICROSECONDS,
    TIME_NANOSECONDS,
};

/* Debezium's binary.handling.mode. */
enum binary_handling_mode { BINARY_BYTES = 1, BINARY_BASE64, BINARY_BASE64_URL_SAFE, BINARY_HEX };

/* Debezium's interval.handling.mode. */
enum interval_handling_mode { INTERVAL_NUMERIC = 1, INTERVAL_STRING };

/* A member is 0 if its option was not given, which selects the first mode. */
struct debezium_modes {
    int decimal;  /* enum decimal_mode */
    int time;     /* enum time_precision_mode */
    int binary;   /* enum binary_handling_mode */
    int interval; /* enum interval_handling_mode */
};

#endif
