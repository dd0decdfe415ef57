# shellcheck shell=bash
# Workloads as applications make them, each on one table "items". The code was not tuned to them.

# Jobs are inserted, started and deleted in small transactions.
setup_job_queue() {
  run_sql "$SRC" "CREATE TYPE job_state AS ENUM ('waiting', 'running');
    CREATE TABLE items (id bigint PRIMARY KEY, state job_state, arguments jsonb, started timestamptz)"
}
load_job_queue() {
  run_in_batches 60000 5 ", started AS (UPDATE items SET state = 'running', started = now() FROM batch WHERE id = g - 100),
    finished AS (DELETE FROM items USING batch WHERE id = g - 200)
    INSERT INTO items SELECT g, 'waiting', jsonb_build_object('user', g, 'mail', md5(g::text)) FROM batch"
}

# Counters change beside a TOAST value that does not.
setup_page_views() {
  run_sql "$SRC" "CREATE TABLE items (id int PRIMARY KEY, views int, body text)"
  run_in_batches 10000 1000 "INSERT INTO items SELECT g, 0, (SELECT string_agg($PIECE, ' ') $PIECES) FROM batch"
}
load_page_views() {
  run_in_batches 100000 10 "UPDATE items SET views = views + 1 FROM batch WHERE id = $(print_scattered_key 10000)"
}

# Rows with arrays and addresses go to 24 partitions in turn.
setup_time_series() {
  local hour
  run_sql "$SRC" "CREATE TABLE items (device text, hour int, at timestamptz, address inet, samples real[],
    PRIMARY KEY (device, hour, at)) PARTITION BY LIST (hour)"
  for hour in {0..23}; do echo "CREATE TABLE items_$hour PARTITION OF items FOR VALUES IN ($hour);"; done | run_sql "$SRC"
}
load_time_series() {
  run_in_batches 200000 50 "INSERT INTO items SELECT 'sensor-' || g % 997, g % 24, timestamptz '2026-01-01' + g * interval '1 s',
    inet '10.0.0.0' + g % 997, ARRAY[g / 3.0, g / 7.0, g % 100, 0.5] FROM batch"
}

# Text keys outside ASCII change.
setup_renamed_keys() {
  run_sql "$SRC" "CREATE TABLE items (path text PRIMARY KEY, title text, revision int)"
  run_in_batches 100000 10000 "INSERT INTO items SELECT '/статьи/' || md5(g::text), 'Заголовок \"' || g || '\"', 1 FROM batch"
}
load_renamed_keys() {
  run_in_batches 80000 20 "UPDATE items SET path = path || '/2', revision = 2 FROM batch WHERE path = '/статьи/' || md5(g::text)"
}

# A staging table is truncated and loaded again.
setup_reloads() { run_sql "$SRC" "CREATE TABLE items (id int PRIMARY KEY, day date, price money, label text)"; }
load_reloads() {
  seq -f "BEGIN; TRUNCATE items; INSERT INTO items SELECT g, current_date - g, g + %.0f, md5(g::text)
    FROM generate_series(1, 1000) g; COMMIT;" "$(scale_count 200)" | run_sql "$SRC"
}
