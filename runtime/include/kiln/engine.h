// Runs the engines that `kiln build MODEL.onnx` writes, from C or C++. Link libkiln_engine, which needs only
// the NVIDIA driver. Any number of threads may use one engine at once.
#pragma once

// NOLINTBEGIN: this is C.
#include "kiln/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct kiln_engine kiln_engine;

// Loads the file onto the GPU of the thread's current context, or else onto GPU 0. A file that is no whole
// engine gives KILN_BAD_ARGUMENT, and one for another GPU gives KILN_UNKNOWN_DEVICE.
kiln_status kiln_engine_load(const char* path, kiln_engine** engine);

// Its runs must have ended, and the CUDA graphs that captured them must not run again.
void kiln_engine_free(kiln_engine* engine);

// What the calling thread's last failure was.
const char* kiln_engine_error(void);

int32_t kiln_engine_input_count(const kiln_engine* engine);
int32_t kiln_engine_output_count(const kiln_engine* engine);

// Each returns the name, or NULL if there is no such position. Unless `tensor` is NULL, it gets the type, the
// rank, and the sizes, of which those that vary are -1.
const char* kiln_engine_input(const kiln_engine* engine, int32_t position, kiln_tensor* tensor);
const char* kiln_engine_output(const kiln_engine* engine, int32_t position, kiln_tensor* tensor);

// The input that this output overwrites or extends in place, or -1.
int32_t kiln_engine_home(const kiln_engine* engine, int32_t output);

// Fills in what the outputs must be for inputs of these sizes: row-major and with `data` as it was, or in
// place with the pointer and the strides of their input.
kiln_status kiln_engine_outputs(const kiln_engine* engine, const kiln_tensor* inputs, kiln_tensor* outputs);

// Puts the launches on `stream`, a cudaStream_t, and returns before they have run. Pointers are multiples
// of 16.
kiln_status kiln_engine_run(kiln_engine* engine, const kiln_tensor* inputs, const kiln_tensor* outputs,
                            void* stream);

#ifdef __cplusplus
}
#endif
// NOLINTEND
