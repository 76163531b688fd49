# libFuzzer targets.  docs/fuzzing.md describes them.

FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_CC ?= clang
SECONDS_EACH ?= 600

# What each can do in about four seconds.  A count, unlike a time, repeats.
FUZZ_RUNS_request := 20000
FUZZ_RUNS_reply := 30000
FUZZ_RUNS_csv := 2500
FUZZ_RUNS_dump := 20000
FUZZ_RUNS_commands := 400
FUZZ_RUNS_log := 250
FUZZ_RUNS_pages := 250

# Up to eight edits, from the first run on.
FUZZ_LENGTH_log := -max_len=48 -len_control=0 -entropic=0
FUZZ_LENGTH_pages := $(FUZZ_LENGTH_log)

$(addprefix $(OUT)/fuzzers/,$(FUZZERS)): $(OUT)/fuzzers/%: $(OUT)/obj/tests/fuzz/%.o \
		$$(call layers_for,tests/fuzz/%.c)
	$(call LINK,-fsanitize=fuzzer $(SYSTEM_LIBS))

$(addprefix $(OUT)/fuzzers/,commands log pages): $(OUT)/obj/tests/fuzz/specimen/specimen.o \
	$$(SIM_MACHINE)

# Tracing comparisons would slow the core severalfold, and an edit cannot be guided by them.
build/fuzz/obj/server/core/%.o build/fuzz/obj/tests/sim/%.o: \
	EXTRA_CFLAGS := -fno-sanitize-coverage=trace-cmp

CHOSEN_FUZZERS = $(or $(ONLY),$(FUZZERS))

.PHONY: fuzzers fuzz fuzz-brief
fuzzers:
	@.ci/install-packages build fuzz
	@$(MAKE) $(PARALLEL) VARIANT=fuzz CC='$(FUZZ_CC)' \
		CFLAGS='-gline-tables-only -D__SANITIZE_ADDRESS__' \
		SANITIZE_fuzz='-fsanitize=fuzzer-no-link $(SANITIZE_asan)' \
		$(addprefix build/fuzz/fuzzers/,$(CHOSEN_FUZZERS))

# $(call FUZZ,name,corpus,options).  A failing input is saved as build/fuzz/NAME-crash-*.
define FUZZ
@mkdir -p $(2) && echo '  FUZZ $(1)' && build/fuzz/fuzzers/$(1) $(3) -timeout=60 \
	$(or $(FUZZ_LENGTH_$(1)),-max_len=4096) -artifact_prefix=build/fuzz/$(1)- $(2) $(wildcard tests/fuzz/seeds/$(1)) \
	2>build/fuzz/$(1).log || { tail -n 80 build/fuzz/$(1).log; exit 1; }

endef

fuzz-brief: fuzzers
	@$(RM) -r build/fuzz/brief
	$(foreach name,$(CHOSEN_FUZZERS),\
		$(call FUZZ,$(name),build/fuzz/brief/$(name),-seed=1 -reload=0 -runs=$(FUZZ_RUNS_$(name))))

fuzz: fuzzers
	$(foreach name,$(CHOSEN_FUZZERS),\
		$(call FUZZ,$(name),build/fuzz/corpus/$(name),-max_total_time=$(SECONDS_EACH)))
