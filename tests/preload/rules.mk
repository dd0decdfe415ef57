# The libraries that tests and benchmarks preload into a server. They take no CFLAGS, because a
# server cannot load a sanitizer's runtime.

tools: $(BUILD)/tools/slow_reads.so

$(BUILD)/tools/slow_reads.so: tests/preload/slow_reads.c
	@mkdir -p $(@D)
	$(CC) $(COMPILE_FLAGS) -O2 -shared -fPIC -o $@ $<
