# Builds and runs the native stress programs. Run it from the checkout's root, as the main Makefile does.
OUT := build/stress
HERE := tests_stress/native
CPU := custom_kernels/cpu
SEED ?= 1
# How many small, medium and large calls each kernel gets.
CALLS ?= 200 3 0

FLAGS := -std=c++17 -pthread -Wall -Wextra -Werror -ffp-contract=off -Icustom_kernels -I$(HERE) -MMD -MP
RUNTIME := $(CPU)/runtime/config.cc $(CPU)/runtime/parallel.cc
BASELINE := $(RUNTIME) $(CPU)/runtime/registry.cc $(filter-out %/mindspore_entry.cc,$(wildcard $(CPU)/*.cc))
FAMILIES := $(shell ls -S $(CPU)/families/*.cc) # The slowest to compile come first.

# As in setup.py.
ISA_FLAGS_avx2 := -DMS_OPS_AVX2 -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := -DMS_OPS_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c
CPU_FLAGS := $(shell grep -m1 ^flags /proc/cpuinfo)
ISAS := portable $(filter avx2,$(CPU_FLAGS)) $(if $(filter avx512vl,$(CPU_FLAGS)),avx512)
# AddressSanitizer does not see AVX-512's masked accesses, and the portable path never streams.
QUICK_ISA := $(lastword $(filter-out avx512,$(ISAS)))

# Optimising the instrumented kernels would double the time that they take to compile.
ASAN := $(CXX) -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
TSAN := $(CXX) -O1 -g1 -fsanitize=thread
ARM := aarch64-linux-gnu-g++
QEMU := qemu-aarch64

.PHONY: quick full arm pool arm-tools
.SECONDARY:

quick: kernels-$(QUICK_ISA) pool
full: $(ISAS:%=kernels-%) pool

kernels-%: $(OUT)/asan-%/kernels
	MS_OPS_ISA=$* MS_OPS_NUM_THREADS=3 timeout 1200 $< $(SEED) $(CALLS)
	MS_OPS_ISA=$* timeout 60 $< overrun 2>&1 | grep -q AddressSanitizer # The control.

# By default ThreadSanitizer ends a forked child that starts a thread.
pool: $(OUT)/tsan/pool
	MS_OPS_NUM_THREADS=4 TSAN_OPTIONS='halt_on_error=1 die_after_fork=0' timeout 300 $<
	TSAN_OPTIONS=halt_on_error=1 MS_OPS_NUM_THREADS=4 timeout 300 $< race 2>&1 | grep -q 'data race' # The control.

arm: $(OUT)/arm/kernels
	MS_OPS_ISA=portable MS_OPS_NUM_THREADS=3 timeout 1200 $(QEMU) $< $(SEED) $(CALLS)

arm-tools:
	@command -v $(ARM) >/dev/null || { echo "error: no $(ARM); install the package g++-aarch64-linux-gnu" >&2; exit 1; }
	@command -v $(QEMU) >/dev/null || { echo "error: no $(QEMU); install the package qemu-user" >&2; exit 1; }

objects = $(addprefix $(OUT)/$(1)/,$(2:.cc=.o))

# Arguments: a directory, its compiler, and what must be there first.
define compile
$(OUT)/$(1)/%.o: %.cc | $(3)
	@mkdir -p $$(@D)
	$(2) $(FLAGS) -c $$< -o $$@
endef

$(eval $(call compile,asan,$(ASAN)))
$(eval $(call compile,plain,$(CXX) -O1))
$(eval $(call compile,tsan,$(TSAN)))
$(eval $(call compile,arm,$(ARM) -O1,arm-tools))
$(foreach isa,$(ISAS),$(eval $(call compile,asan-$(isa),$(ASAN) $(ISA_FLAGS_$(isa)))))

# The driver is not under test, and is much quicker without instrumentation.
$(OUT)/asan-%/kernels: $(call objects,asan-%,$(FAMILIES)) $(call objects,plain,$(HERE)/kernels.cc) \
                       $(call objects,asan,$(BASELINE))
	$(ASAN) -pthread $^ -o $@

$(OUT)/tsan/pool: $(call objects,tsan,$(HERE)/pool.cc $(RUNTIME))
	$(TSAN) -pthread $^ -o $@

$(OUT)/arm/kernels: $(call objects,arm,$(FAMILIES) $(HERE)/kernels.cc $(BASELINE))
	$(ARM) -static -pthread $^ -o $@

-include $(shell find $(OUT) -name '*.d' 2>/dev/null)
