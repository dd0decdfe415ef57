# libFuzzer on our own parsers, under ASan and UBSan: make fuzz [FUZZERS=scanner] [FUZZ_SECONDS=600]
# The corpus stays in the build directory, and so does the input of a finding.

FUZZERS = $(patsubst tests/fuzz/%.c,%,$(wildcard tests/fuzz/*.c))
FUZZ_SECONDS = 10
# Compiling these would take most of a short run, so only their parsers are linked.
UNFUZZED = lib/target lib/capture $(addprefix lib/tools/,cutover lag schema slot verify)
PARSER_OBJECTS = $(patsubst %,$(BUILD)/obj/lib/%.o,$(addprefix tools/schema/,sql_mapping object_kind restore_output) \
	$(addprefix target/delta/,log_state_json pending_write_json schema_json table_version) \
	$(addprefix target/clickhouse/,layout layout_json) \
	$(addprefix target/kv/,opensearch/response_json redis/memory state_json state_record write_set))

.PHONY: fuzz

fuzz:
	@$(NEED) optional sanitize
	@$(BUILD_NOW) BUILD=$(BUILD)/fuzz CC=clang CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' \
		OMITTED_DIRECTORIES='$(UNFUZZED)' $(FUZZERS:%=$(BUILD)/fuzz/fuzzers/%)
	@tests/fuzz/run $(BUILD)/fuzz $(FUZZ_SECONDS) $(FUZZERS)

$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.o $(PARSER_OBJECTS) $(BUILD)/libpgcdc.a
	@mkdir -p $(@D)
	$(call LINK,$(PACKAGES)) -fsanitize=fuzzer
