#include <stddef.h>
#include <stdint.h>

// Every built kernel's header has these, so that a program may include several, from any version of Kiln.
#if !defined(KILN_LAUNCHER_VERSION)
#define KILN_LAUNCHER_VERSION 1

typedef enum kiln_status {
  KILN_OK = 0,
  KILN_BAD_ARGUMENT = 1,    // A tensor, a number or the workspace was refused. Nothing ran.
  KILN_UNKNOWN_DEVICE = 2,  // The kernel was not built for this GPU.
  KILN_DRIVER_FAILED = 3    // The driver is missing or too old, or one of its calls failed.
} kiln_status;

// A view of device memory. Strides count elements.
typedef struct kiln_tensor {
  const void* data;
  int32_t dtype;
  int32_t rank;
  int64_t sizes[6];
  int64_t strides[6];
} kiln_tensor;

#elif KILN_LAUNCHER_VERSION != 1
#error "These kernels have different versions of Kiln's C interface. Build them with one version of Kiln."
#endif

#define KILN_BOOL 1
#define KILN_INT8 2
#define KILN_UINT8 3
#define KILN_INT32 4
#define KILN_INT64 5
#define KILN_E4M3 6
#define KILN_E5M2 7
#define KILN_FP16 8
#define KILN_BF16 9
#define KILN_FP32 10
#define KILN_FP64 11
#define KILN_UINT32 12
