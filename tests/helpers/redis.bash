# shellcheck shell=bash
# A Redis for the whole file, emptied for each test.

source "$ROOT/tests/helpers/targets.bash"
source "$ROOT/tests/helpers/services.bash"

EXPECTED_REFUSALS=$DOCUMENT_REFUSALS

run_redis_cli() { redis-cli -h "${REDIS%:*}" -p "${REDIS#*:}" "$@"; }
list_redis_keys() { run_redis_cli --scan | sed '/^pgcdc:/d' | sort | paste -sd ' '; }
target_clear() { run_redis_cli flushall >/dev/null; }

# The rows of a table that the source no longer has stay, and do not count.
target_is_equal() {
  list_source_documents >rows.source || return
  run_redis_cli --raw eval "local found = {}
    for _, key in ipairs(redis.call('keys', '*')) do
      for _, name in ipairs(cjson.decode(ARGV[1])) do
        if key:sub(1, #name + 1) == name .. ':' then
          found[#found + 1] = '[' .. cjson.encode(name) .. ',' .. redis.call('get', key) .. ']'
        end
      end
    end
    return found" 0 "$(list_source_tables)" | jq -cS . | sort | diff rows.source - | cut -c1-200
}

setup_file() {
  harness_setup_file
  REDIS=$(service_start redis)
  export REDIS TARGET=redis://$REDIS
}

teardown_file() {
  service_stop redis
  harness_teardown_file
}

setup() {
  harness_setup
  unset REDISCLI_AUTH
  run_redis_cli config set maxmemory 0 maxmemory-policy noeviction proto-max-bulk-len 512mb \
    client-query-buffer-limit 1gb appendonly yes >/dev/null
  run_redis_cli config resetstat >/dev/null
  target_clear
}
