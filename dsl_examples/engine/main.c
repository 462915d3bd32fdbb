// Runs the engine of model.py token by token, with a cache that grows in place. Usage: decode FILE.engine
#include <cuda.h>
#include <kiln/engine.h>
#include <stdio.h>

enum { BATCH = 2, ROOM = 64, WIDTH = 8 };

static void* zeros(size_t count) {
  CUdeviceptr memory = 0;
  if (cuMemAlloc(&memory, count * sizeof(float)) == CUDA_SUCCESS)
    cuMemsetD8Async(memory, 0, count * sizeof(float), NULL);
  return (void*)memory;
}

static int fail(void) {
  fprintf(stderr, "%s\n", kiln_engine_error());
  return 1;
}

int main(int count, char** arguments) {
  CUdevice device = 0;
  CUcontext context = NULL;
  if (count != 2 || cuInit(0) || cuDeviceGet(&device, 0) || cuDevicePrimaryCtxRetain(&context, device) ||
      cuCtxPushCurrent(context)) {
    fprintf(stderr, "this example needs an engine's file and a GPU\n");
    return 2;
  }

  kiln_engine* engine = NULL;
  if (kiln_engine_load(arguments[1], &engine) != KILN_OK) return fail();

  // The cache starts empty, and its strides leave room for 64 tokens.
  kiln_tensor inputs[] = {
      {zeros(BATCH * WIDTH), KILN_FP32, 3, {BATCH, 1, WIDTH}, {WIDTH, WIDTH, 1}},
      {zeros(BATCH * ROOM * WIDTH), KILN_FP32, 3, {BATCH, 0, WIDTH}, {ROOM * WIDTH, WIDTH, 1}}};
  kiln_tensor outputs[2] = {{.data = zeros(BATCH * ROOM)}};
  for (int token = 0; token < ROOM; ++token) {
    if (kiln_engine_outputs(engine, inputs, outputs) != KILN_OK) return fail();
    if (kiln_engine_run(engine, inputs, outputs, NULL) != KILN_OK) return fail();
    inputs[1] = outputs[1];
  }
  cuStreamSynchronize(NULL);

  printf("%s is %dx%d\n", kiln_engine_output(engine, 0, NULL), (int)outputs[0].sizes[0],
         (int)outputs[0].sizes[1]);
  kiln_engine_free(engine);
  return 0;
}
