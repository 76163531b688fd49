# The simulator is the core's own objects, with tests/sim/machine in place of os/.

SIM_MACHINE := $(call objects,$(wildcard tests/sim/machine/*.c) \
	$(filter-out server/core/os/%,$(CORE_SOURCES)))

$(OUT)/tests/lock_model: $(call objects,tests/sim/locks/lock_model.c) $(SIM_MACHINE)
	$(call LINK,-fno-lto)

test-programs: $(OUT)/tests/lock_model
