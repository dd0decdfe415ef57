# Copies that reach Redis in chunks, beside the stream.

load ../helpers/harness
load ../helpers/redis
load ../helpers/chunked_copy
CLUSTERS=src

export SINK='pgcdc-apply -d "$TARGET"'

count_big_keys() { run_redis_cli --scan --pattern 'public.big:*' | sort -u | wc -l; }
count_key_pages() { run_redis_cli hkeys pgcdc:notes | sed -n '/^copy:/p' | wc -l; }

@test "redis: a chunked copy keeps the old keys until its end, and writes only those that differ" {
  require_program pgcdc-apply-redis
  create_big_table
  sync_sink
  # A write removes the expiry.
  run_redis_cli expire public.big:99 3600
  run_redis_cli expire public.big:100 3600
  rewrite_big_table
  run_until_last_chunk
  assert_eq "$(count_big_keys)" 6000
  sync_sink
  target_is_equal
  assert_eq "$(run_redis_cli persist public.big:99) $(run_redis_cli persist public.big:100)" "1 0"
  assert_eq "$(count_key_pages)" 0
}

@test "redis: a chunked copy with --evict evicts the keys of deleted rows too" {
  require_program pgcdc-apply-redis
  SINK+=" --evict"
  create_big_table
  sync_sink
  run_redis_cli mset public.big:1 cached public.big:100 cached other cached
  rewrite_big_table
  sync_sink
  assert_eq "$(list_redis_keys)" other
}

@test "redis: a chunked copy survives kill -9 under load" {
  require_program pgcdc-apply-redis
  create_big_table
  sync_sink
  kill_during_resyncs 4 400
  target_is_equal
  assert_eq "$(count_key_pages)" 0
}
