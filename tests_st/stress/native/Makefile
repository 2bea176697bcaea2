# Builds and runs the native stress programs. Run it from the checkout's root, as the main Makefile does.
OUT := build/stress
HERE := tests_st/stress/native
CPU := custom_kernels/cpu
INCLUDE := custom_kernels/include
SEED ?= 1
# How many small, medium and large calls each kernel gets.
CALLS ?= 200 3 0

FLAGS := -std=c++17 -pthread -Wall -Wextra -Werror -ffp-contract=off -Icustom_kernels -I$(INCLUDE) -I$(HERE) -MMD -MP
RUNTIME := $(CPU)/runtime/config.cc $(CPU)/runtime/cpu_features.cc $(CPU)/runtime/parallel.cc
BASELINE := $(wildcard $(CPU)/*.cc $(CPU)/runtime/*.cc)
FAMILIES := $(shell ls -S $(CPU)/families/*.cc) # The slowest to compile come first.

# As in setup.py. The headers choose the instruction set by these flags.
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c
CPU_FLAGS := $(shell grep -m1 ^flags /proc/cpuinfo)
ISAS := portable $(filter avx2,$(CPU_FLAGS)) $(if $(filter avx512vl,$(CPU_FLAGS)),avx512)
# AddressSanitizer does not see AVX-512's masked accesses, and the portable path never streams.
QUICK_ISA := $(lastword $(filter-out avx512,$(ISAS)))

# Optimising the instrumented kernels would double the time that they take to compile.
ASAN := $(CXX) -O0 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
TSAN := $(CXX) -O1 -g1 -fsanitize=thread
ARM := aarch64-linux-gnu-g++
QEMU := qemu-aarch64

.PHONY: shim shim-arm quick full arm pool arm-tools
.SECONDARY:

quick: kernels-$(QUICK_ISA) outside-$(QUICK_ISA) pool shim
full: $(ISAS:%=kernels-%) $(ISAS:%=outside-%) pool shim

kernels-%: $(OUT)/asan-%/kernels
	MS_OPS_ISA=$* MS_OPS_NUM_THREADS=3 timeout 1200 $< $(SEED) $(CALLS)
	MS_OPS_ISA=$* timeout 60 $< overrun 2>&1 | grep -q AddressSanitizer # The control.

LIBRARIES := swish swish_sanitized probes plain other_abi empty truncated
outside-%: $(OUT)/asan/outside $(foreach name,$(LIBRARIES),$(OUT)/outside-%/lib$(name).so)
	MS_OPS_ISA=$* MS_OPS_NUM_THREADS=3 timeout 300 $< $(abspath $(OUT)/outside-$*) $(SEED)

# By default ThreadSanitizer ends a forked child that starts a thread.
pool: $(OUT)/tsan/pool
	MS_OPS_NUM_THREADS=4 TSAN_OPTIONS='halt_on_error=1 die_after_fork=0' timeout 300 $<
	TSAN_OPTIONS=halt_on_error=1 MS_OPS_NUM_THREADS=4 timeout 300 $< race 2>&1 | grep -q 'data race' # The control.

shim: $(OUT)/asan/shim
	timeout 60 $<

shim-arm: $(OUT)/arm/shim
	timeout 60 $(QEMU) $<

arm: $(OUT)/arm/kernels shim-arm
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
	$(ASAN) -pthread $^ -ldl -o $@

$(OUT)/asan/outside: $(call objects,plain,$(HERE)/outside.cc) $(call objects,asan,$(BASELINE))
	$(ASAN) -pthread $^ -ldl -o $@

# Outside libraries see the public headers alone, and link against nothing of ours.
HEADERS := $(shell find $(INCLUDE) -type f)
SWISH := examples/swish_kernel/swish.cc
SHARED := -shared -fPIC -Wall -Wextra -Werror

$(OUT)/outside-%/libswish.so: $(SWISH) $(HEADERS)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O2 $(SHARED) -I$(INCLUDE) $< -o $@

$(OUT)/outside-%/libswish_sanitized.so: $(SWISH) $(HEADERS)
	@mkdir -p $(@D)
	$(ASAN) -std=c++17 $(ISA_FLAGS_$*) $(SHARED) -I$(INCLUDE) $< -o $@

# With the other layout of std::string than the driver's, as a user's library has beside MindSpore.
$(OUT)/outside-%/libprobes.so: $(HERE)/outside/probes.cc $(HEADERS)
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -D_GLIBCXX_USE_CXX11_ABI=0 $(ISA_FLAGS_$*) $(SHARED) -I$(INCLUDE) $< -o $@

$(OUT)/outside-%/libplain.so: $(HERE)/outside/plain.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) -std=c99 $(SHARED) -I$(INCLUDE) $< -o $@

$(OUT)/outside-%/libother_abi.so: $(SWISH) $(HEADERS)
	@mkdir -p $(@D)
	cp -rT $(INCLUDE) $(@D)/other_abi
	sed -i 's/define MS_OPS_ABI_VERSION .*/define MS_OPS_ABI_VERSION 999/' $(@D)/other_abi/ms_ops/abi.h
	$(CXX) -std=c++17 $(SHARED) -I$(@D)/other_abi $< -o $@

$(OUT)/outside-%/libempty.so: $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(SHARED) -x c $(INCLUDE)/ms_ops/abi.h -o $@

$(OUT)/outside-%/libtruncated.so: $(OUT)/outside-%/libswish.so
	head -c 4096 $< >$@

$(OUT)/tsan/pool: $(call objects,tsan,$(HERE)/pool.cc $(RUNTIME))
	$(TSAN) -pthread $^ -o $@

$(OUT)/arm/kernels: $(call objects,arm,$(FAMILIES) $(HERE)/kernels.cc $(BASELINE))
	$(ARM) -static -pthread $^ -ldl -o $@

# The test answers the shim's look-ups in CANN itself.
SHIM := $(HERE)/shim.cc custom_kernels/ascend/call_shim.cc custom_kernels/ascend/recipe.cc
WRAP := -Wl,--wrap=dlopen,--wrap=dlsym

$(OUT)/asan/shim: $(call objects,asan,$(SHIM))
	$(ASAN) -pthread $(WRAP) $^ -o $@

$(OUT)/arm/shim: $(call objects,arm,$(SHIM))
	$(ARM) -static -pthread $(WRAP) $^ -o $@

-include $(shell find $(OUT) -name '*.d' 2>/dev/null)
