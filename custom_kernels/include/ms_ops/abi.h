/* The binary interface between ms_ops and a library of CPU kernels. It is plain C, and no exception may cross it, so a
 * library links against nothing of ours and may use any C++ runtime. C++ kernels include <ms_ops/kernel.h> instead. */
#ifndef MS_OPS_ABI_H_
#define MS_OPS_ABI_H_
#include <stdint.h>

#include "detail/target.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A library that was built for another version is refused. New members at the end of MsOpsCall need a new one too. */
#define MS_OPS_ABI_VERSION 1

enum {
  MS_OPS_ABSENT, /* An optional tensor that was left out. */
  MS_OPS_BOOL, MS_OPS_INT8, MS_OPS_INT16, MS_OPS_INT32, MS_OPS_INT64,
  MS_OPS_UINT8, MS_OPS_UINT16, MS_OPS_UINT32, MS_OPS_UINT64,
  MS_OPS_FLOAT16, MS_OPS_BFLOAT16, MS_OPS_FLOAT32, MS_OPS_FLOAT64, MS_OPS_COMPLEX64
};

/* What a kernel returns: it refuses bad arguments, and fails for any other reason. */
enum { MS_OPS_DONE, MS_OPS_REFUSED, MS_OPS_FAILED };

/* Dense and row-major. `data` is aligned to its element only, and may be null when there are no elements. */
typedef struct MsOpsTensor {
  void *data;
  int32_t dtype, rank;
  const int64_t *shape;
} MsOpsTensor;

/* An input or an output. Unless it is a list, `count` is 1. */
typedef struct MsOpsArgument {
  const char *name;
  const MsOpsTensor *tensors;
  int32_t count, is_list;
} MsOpsArgument;

/* Works on items [begin, end). A result other than 0 stops the loop. */
typedef int (*MsOpsRangeFunction)(void *context, int64_t begin, int64_t end);

/* Runs `function` on ranges that partition [0, count). Returns 0 unless the loop was stopped or could not start. */
typedef int (*MsOpsParallelFor)(int64_t count, int64_t bytes_per_item, MsOpsRangeFunction function, void *context);

/* All that it points to, or hands out, lives until the kernel returns. Any thread may call its functions. */
typedef struct MsOpsCall MsOpsCall;
struct MsOpsCall {
  const MsOpsArgument *inputs, *outputs; /* In the order of the kernel's interface. */
  int32_t input_count, output_count;

  /* Each reads a setting and returns null, or returns why it cannot. Integers can be read as doubles too. */
  const char *(*get_ints)(const MsOpsCall *call, const char *name, const int64_t **values, int64_t *count);
  const char *(*get_doubles)(const MsOpsCall *call, const char *name, const double **values, int64_t *count);
  const char *(*get_text)(const MsOpsCall *call, const char *name, const char **text);

  /* Copies the reason why the kernel is about to refuse or fail. */
  void (*set_error)(const MsOpsCall *call, const char *message);

  MsOpsParallelFor parallel_for;
};

/* The first three members are read from the file, so that a library that cannot run here is never loaded. */
typedef struct MsOpsKernel {
  uint32_t abi_version; /* First in every version. */
  uint32_t instruction_set;
  uint64_t cpu_features;
  const char *name, *interface;
  int (*run)(const MsOpsCall *call);
} MsOpsKernel;

/* Registers `int run(const MsOpsCall *)`. The interface is as for MS_OPS_KERNEL in <ms_ops/kernel.h>.
 * The linker gathers the entries into one array. They are constants, so loading a library runs no code that was
 * compiled for an instruction set the CPU may lack. The stated alignment stops the compiler from padding the array. */
#define MS_OPS_C_KERNEL(name, interface, run)                            \
  __attribute__((used, section("ms_ops_kernels"), aligned(8)))           \
  static const MsOpsKernel MS_OPS_JOIN(ms_ops_kernel_, __COUNTER__) = {  \
      MS_OPS_ABI_VERSION, MS_OPS_INSTRUCTION_SET, MS_OPS_CPU_FEATURES, name, interface, run}

/* The one symbol that a library exports: the two ends of that array, which the linker defines. */
typedef struct MsOpsKernelTable {
  const MsOpsKernel *begin, *end;
} MsOpsKernelTable;

__attribute__((weak, visibility("hidden"))) extern const MsOpsKernel __start_ms_ops_kernels[], __stop_ms_ops_kernels[];
__attribute__((weak, visibility("default"))) extern const MsOpsKernelTable ms_ops_kernel_table;
const MsOpsKernelTable ms_ops_kernel_table = {__start_ms_ops_kernels, __stop_ms_ops_kernels};

#ifdef __cplusplus
}
#endif
#endif
