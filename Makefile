VERSION = 1.0.0
BUILD ?= build
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g

WARNINGS = -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla \
	-Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings
has = $(shell $(PKG_CONFIG) --exists $(1) && echo yes)

# The programs and the directories that need more libraries, each with their pkg-config names. One
# whose libraries are missing is not built.
lib/http.pkg = libcurl
lib/apply/etcd.pkg = libcurl
lib/storage.pkg = libcurl libcrypto
lib/parquet.pkg = $(lib/storage.pkg) libzstd
lib/target/clickhouse.pkg = libcurl
lib/target/delta.pkg = $(lib/parquet.pkg)
lib/target/sqlite.pkg = sqlite3
lib/target/kv/redis.pkg = hiredis libssl libcrypto
lib/target/kv/opensearch.pkg = libcurl libcrypto
lib/kafka.pkg = rdkafka \>= 1.9 libcurl
lib/tools/filter.pkg = libsodium
lib/tools/claim_check.pkg = $(lib/storage.pkg)
pgcdc-apply-clickhouse.pkg = $(lib/target/clickhouse.pkg)
pgcdc-apply-delta.pkg = $(lib/target/delta.pkg)
pgcdc-apply-sqlite.pkg = $(lib/target/sqlite.pkg)
pgcdc-apply-redis.pkg = $(lib/target/kv/redis.pkg)
pgcdc-apply-opensearch.pkg = $(lib/target/kv/opensearch.pkg)
pgcdc-kafka.pkg = $(lib/kafka.pkg)
pgcdc-filter.pkg = $(lib/tools/filter.pkg)
pgcdc-claim-check.pkg = $(lib/tools/claim_check.pkg)

OPTIONAL := $(basename $(filter %.pkg,$(.VARIABLES)))
MISSING := $(foreach p,$(OPTIONAL),$(if $(call has,$($(p).pkg)),,$(p)))
PROGRAMS := $(filter-out $(MISSING),$(patsubst cmd/%.c,%,$(wildcard cmd/*.c)))
PACKAGES := libpq jansson $(foreach p,$(filter-out $(MISSING),$(OPTIONAL)),$($(p).pkg))
LIB_SOURCES := $(filter-out $(addsuffix /%,$(MISSING) $(OMITTED_DIRECTORIES)), \
	$(wildcard lib/*/*.c lib/*/*/*.c lib/*/*/*/*.c))
UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/*.c))

PKG_CFLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags $(PACKAGES)))
COMPILE_FLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DPGCDC_VERSION='"$(VERSION)"' -Ilib \
	-pthread $(PKG_CFLAGS) $(WARNINGS) $(CPPFLAGS)
LINK = $(CC) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed -o $@ $^ \
	$(shell $(PKG_CONFIG) --libs libpq jansson $(1)) -lm $(LDLIBS)

.PHONY: all unit clean FORCE
.SECONDARY:

all: $(PROGRAMS:%=$(BUILD)/bin/%)

unit: $(UNIT_TESTS)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE_FLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# The set of sources changes when an optional library appears or a file is deleted. No timestamp
# shows that, so the archive also depends on this list, which is rewritten only when it differs.
$(BUILD)/sources.list: FORCE
	@mkdir -p $(@D)
	@echo $(LIB_SOURCES) | cmp -s - $@ || echo $(LIB_SOURCES) >$@

$(BUILD)/libpgcdc.a: $(LIB_SOURCES:%.c=$(BUILD)/obj/%.o) $(BUILD)/sources.list
	rm -f $@ && $(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/bin/%: $(BUILD)/obj/cmd/%.o $(BUILD)/libpgcdc.a
	@mkdir -p $(@D)
	$(call LINK,$($*.pkg))

# pgcdc-ack is built without libcurl too, and then refuses a state in etcd.
ifeq ($(filter lib/apply/etcd,$(MISSING)),)
$(BUILD)/obj/cmd/pgcdc-ack.o: COMPILE_FLAGS += -DHAVE_ETCD
$(BUILD)/bin/pgcdc-ack: pgcdc-ack.pkg = $(lib/apply/etcd.pkg)
endif
$(BUILD)/obj/cmd/pgcdc-ack.o: $(BUILD)/sources.list

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libpgcdc.a
	@mkdir -p $(@D)
	$(call LINK,$(PACKAGES))

clean:
	rm -rf $(BUILD)

include $(wildcard share/packaging/rules.mk tests/rules.mk tests/*/rules.mk)
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
