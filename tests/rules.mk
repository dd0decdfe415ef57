# Tests, lint, demo, benchmark and fault campaign. Each target first installs the packages that it
# lacks, and builds in a second make, since the first has looked for libraries before that.

MAKEFLAGS += --no-print-directory
NEED = tests/support/need build
BUILD_NOW = $(MAKE) -s -j$(shell nproc)
SLOW_TESTS = $(wildcard tests/peers/*.bats tests/release/*.bats)
# These repeat the cases, copy large tables or restart servers. `make test` omits them.
LONG_TESTS = $(wildcard tests/migrations/cases-*.bats) \
	$(patsubst %,tests/migrations/%.bats,application continuity migrations partitions property) \
	$(patsubst %,tests/apply/%.bats,apply-restore chunked-copy restored-source table-swap) \
	$(patsubst %,tests/targets/%.bats,redis-many-tables redis-partitions) \
	$(patsubst %,tests/tools/%.bats,cutover verify-live) tests/capture/chunks.bats \
	$(patsubst %,tests/faults/%.bats,kill outage recovery)
# What depends most on the server's version: its catalog, slots and decoding.
VERSION_TESTS = $(wildcard tests/capture/*.bats tests/tools/slot*.bats tests/tools/verify*.bats) \
	$(patsubst %,tests/tools/%.bats,cutover lag schema) tests/apply/types.bats \
	$(patsubst %,tests/migrations/%.bats,cases cases-ddl continuity partitions)
# The longest files start first, so that no core is idle at the end.
FIRST_TESTS = $(patsubst %,tests/peers/targets-%.bats,opensearch clickhouse sqlite delta redis) \
	tests/release/install.bats tests/peers/upgrade.bats tests/targets/redis.bats tests/targets/sqlite.bats \
	tests/migrations/cases.bats tests/tools/cutover.bats
SERVER_TESTS = $(filter-out $(SLOW_TESTS),$(wildcard tests/*/*.bats))
TESTS = $(filter-out $(LONG_TESTS),$(SERVER_TESTS))
SANITIZE = -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
export PGCDC_BUILD = $(abspath $(BUILD))

.PHONY: tools test test-sanitized test-slow test-versions test-all lint demo bench torture soak

tools: $(patsubst tests/support/%.c,$(BUILD)/tools/%,$(wildcard tests/support/*.c))

$(BUILD)/tools/%: $(BUILD)/obj/tests/support/%.o $(BUILD)/libpgcdc.a
	@mkdir -p $(@D)
	$(call LINK)

test:
	@$(NEED) optional server test
	@$(NEED) extensions
	@$(BUILD_NOW) all unit tools
	@tests/support/run-suite $(foreach file,$(FIRST_TESTS),$(filter $(file),$(TESTS))) \
		$(filter-out $(FIRST_TESTS),$(TESTS))

test-sanitized:
	@$(NEED) sanitize
	@PGCDC_SANITIZED=1 $(MAKE) test BUILD=$(BUILD)/sanitized CC=clang \
		CFLAGS='$(SANITIZE)'

test-slow:
	@$(NEED) peers deb release
	@$(MAKE) test TESTS='$(SLOW_TESTS)'

# The newest server runs all tests, and doubles as the run under sanitizers.
test-versions:
	@dir=$$(tests/support/fetch-postgres 14) && PG_BINDIR=$$dir $(MAKE) test TESTS='$(VERSION_TESTS)'
	@dir=$$(tests/support/fetch-postgres 18) && PG_BINDIR=$$dir $(MAKE) test-sanitized TESTS='$(SERVER_TESTS)'

test-all:
	@$(MAKE) test TESTS='$(SERVER_TESTS)'
	@$(MAKE) test-versions
	@$(MAKE) test-slow

lint:
	@$(NEED) optional lint
	@tests/support/check-architecture
	@$(MAKE) lint-files

.PHONY: lint-files
lint-files: export COMPILE_FLAGS := $(subst ',,$(COMPILE_FLAGS))
lint-files:
	@tests/support/lint $(FILES)

demo:
	@$(NEED) server
	@$(BUILD_NOW) all
	@share/demo/run

bench:
	@$(NEED) server
	@$(NEED) bench
	@$(BUILD_NOW) all tools
	@tests/bench/run

torture soak:
	@$(NEED) server
	@$(BUILD_NOW) all tools $(BUILD)/tools/full_disk.so
	@tests/torture/$(@:torture=run)

$(BUILD)/tools/full_disk.so: tests/torture/full_disk.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE_FLAGS) $(CFLAGS) -shared -fPIC -o $@ $<
