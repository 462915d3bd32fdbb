// Finds the GPU, picks the code for it, and launches. The tables `parameters`, `kernels`, `codes` and
// `records` are above.

// A context is known by its id, which unlike its handle changes when the device is reset.
struct gpu {
  struct gpu* next;
  unsigned long long id;
  void* context;  // Tells a green context from the primary one that it is a part of.
  char name[256];
  char record_name[300];  // As a tuning record has it, without case or spaces.
  int major, minor, sms, shared_bytes, reads_host_memory;
  int usual_code;
  void* functions[KERNEL_COUNT];
  int resident[KERNEL_COUNT];  // 0 if the kernel's cluster does not fit.
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct gpu* gpus;
static void* primary_context;

// A cubin also runs on later minor versions of its architecture, unless it is specific to one.
static int runs_on(const struct code* code, const struct gpu* gpu) {
  return code->major == gpu->major &&
         (code->specific ? code->minor == gpu->minor : code->minor <= gpu->minor);
}

static kiln_status examine(struct gpu* gpu) {
  int device = 0;
  TRY(check(driver.context_device(&device), "finding the context's device"));
  TRY(check(driver.device_name(gpu->name, (int)sizeof gpu->name - 1, device), "reading its name"));
  int* const fields[] = {&gpu->major, &gpu->minor, &gpu->sms, &gpu->shared_bytes, &gpu->reads_host_memory};
  const int attributes[] = {ATTRIBUTE_MAJOR, ATTRIBUTE_MINOR, ATTRIBUTE_SMS, ATTRIBUTE_SHARED_BYTES,
                            ATTRIBUTE_READS_HOST_MEMORY};
  for (int i = 0; i < 5; ++i)
    TRY(check(driver.device_attribute(fields[i], attributes[i], device), "reading its properties"));
  // A green context or a client of MPS has only a part. Each call fails where there is no limit of its kind.
  struct resource resource = {.sms = 0};
  struct affinity affinity = {.sms = 0};
  if (driver.context_resource(gpu->context, &resource, RESOURCE_SMS) == 0 && resource.sms > 0)
    gpu->sms = (int)smaller(gpu->sms, resource.sms);
  if (driver.context_affinity(&affinity, AFFINITY_SMS) == 0 && affinity.sms > 0)
    gpu->sms = (int)smaller(gpu->sms, affinity.sms);
  size_t length = 0;
  for (const char* c = gpu->name; *c; ++c)
    if (*c != ' ') gpu->record_name[length++] = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
  snprintf(gpu->record_name + length, sizeof gpu->record_name - length, ",%dsms", gpu->sms);
  // The first codes are the model's, one for each target. Of those that run here, the last is the best.
  gpu->usual_code = -1;
  for (int i = 0; i < TARGET_COUNT; ++i)
    if (runs_on(&codes[i], gpu)) gpu->usual_code = i;
  if (gpu->usual_code >= 0) return KILN_OK;
  return fail(KILN_UNKNOWN_DEVICE, "%s has compute capability %d.%d, but the kernel was built for %s",
              gpu->name, gpu->major, gpu->minor, TARGET_NAMES);
}

// Uses the thread's context, or else makes that of GPU 0 current until the caller pops it. Holds the mutex.
static kiln_status find_gpu(struct gpu** found, int* pushed) {
  void* context = NULL;
  unsigned long long id = 0;
  TRY(start_driver());
  TRY(check(driver.current_context(&context), "finding the current context"));
  if (!context) {
    if (!primary_context || driver.context_id(primary_context, &id) != 0) {
      int device = 0;
      TRY(check(driver.get_device(&device, 0), "opening the device"));
      TRY(check(driver.retain_primary(&primary_context, device), "opening its primary context"));
    }
    context = primary_context;
    TRY(check(driver.push_context(context), "opening its primary context"));
    *pushed = 1;
  }
  TRY(check(driver.context_id(context, &id), "examining the current context"));
  for (*found = gpus; *found; *found = (*found)->next)
    if ((*found)->id == id && (*found)->context == context) return KILN_OK;
  struct gpu examined = {.next = gpus, .id = id, .context = context};
  int mode = CAPTURE_RELAXED;
  driver.exchange_capture_mode(&mode);
  const kiln_status status = examine(&examined);
  driver.exchange_capture_mode(&mode);
  TRY(status);
  *found = malloc(sizeof examined);
  if (!*found) return fail(KILN_DRIVER_FAILED, "the host is out of memory");
  **found = examined;
  gpus = *found;
  return KILN_OK;
}

static int has_sizes(const struct argument* arguments, const int64_t* sizes) {
  for (int i = 0; i < PARAMETER_COUNT; ++i)
    for (int j = 0; j < parameters[i].rank; ++j)
      if (size_class(arguments[i].tensor->sizes[j]) != *sizes++) return 0;
  return 1;
}

static int choose_code(const struct gpu* gpu, const struct argument* arguments) {
  for (const struct record* record = records; record->device; ++record) {
    if (runs_on(&codes[record->code], gpu) && has_sizes(arguments, record->sizes) &&
        strcmp(record->device, gpu->record_name) == 0)
      return record->code;
  }
  return gpu->usual_code;
}

static struct launch_config configure(const struct kernel* kernel, int ctas, int dependent, void* stream,
                                      struct launch_attribute attributes[2]) {
  struct launch_config config = {{(unsigned)ctas, 1, 1},
                                 {(unsigned)kernel->threads, 1, 1},
                                 (unsigned)kernel->shared_bytes,
                                 stream,
                                 attributes,
                                 0};
  if (kernel->cluster > 1)
    attributes[config.attribute_count++] =
        (struct launch_attribute){LAUNCH_CLUSTER, {(unsigned)kernel->cluster, 1, 1}};
  if (dependent) attributes[config.attribute_count++] = (struct launch_attribute){LAUNCH_DEPENDENT, {1}};
  return config;
}

static kiln_status load_kernel(struct gpu* gpu, const char* target, int index) {
  const struct kernel* kernel = &kernels[index];
  void *module = NULL, *function = NULL;
  int resident = 0;
  if (kernel->shared_bytes > gpu->shared_bytes) {
    return fail(KILN_UNKNOWN_DEVICE,
                "its %s code needs %d bytes of shared memory, and %s has %d; build it for that GPU", target,
                kernel->shared_bytes, gpu->name, gpu->shared_bytes);
  }
  const int result = driver.load_module(&module, kernel->cubin);
  if (result == RESULT_INVALID_IMAGE) {
    return fail(KILN_DRIVER_FAILED,
                "the driver for CUDA %d.%d is too old for this cubin, or the cubin is damaged",
                driver.version / 1000, driver.version % 1000 / 10);
  }
  TRY(check(result, "loading a kernel"));
  TRY(check(driver.get_function(&function, module, kernel->entry), "finding a kernel in its cubin"));
  TRY(check(driver.set_attribute(function, FUNCTION_DYNAMIC_SHARED_BYTES, kernel->shared_bytes),
            "giving a kernel shared memory"));
  if (kernel->cluster > 8) driver.set_attribute(function, FUNCTION_LARGE_CLUSTERS, 1);
  TRY(check(driver.resident_ctas(&resident, function, kernel->threads, (size_t)kernel->shared_bytes),
            "computing occupancy"));
  if (kernel->ctas_per_sm > 0) resident = (int)smaller(resident, kernel->ctas_per_sm);
  resident = resident * gpu->sms / kernel->cluster;
  if (kernel->cluster > 1) {
    struct launch_attribute attributes[2];
    const struct launch_config config = configure(kernel, kernel->cluster * gpu->sms, 0, NULL, attributes);
    int clusters = 0;
    const int answer = driver.resident_clusters(&clusters, function, &config);
    if (answer != RESULT_INVALID_CLUSTER) TRY(check(answer, "computing occupancy"));
    resident = answer == 0 ? (int)smaller(resident, clusters) : 0;
  }
  if (kernel->sms > 0)
    resident = (int)smaller(larger(smaller(kernel->sms, gpu->sms) / kernel->cluster, 1), resident);
  gpu->resident[index] = resident;
  gpu->functions[index] = function;
  return KILN_OK;
}

// Loading would otherwise end a stream's capture in an error. Holds the mutex.
static kiln_status ensure_loaded(struct gpu* gpu, const struct code* code) {
  for (int i = code->first_kernel; i < code->first_kernel + code->kernel_count; ++i) {
    int mode = CAPTURE_RELAXED;
    if (gpu->functions[i]) continue;
    driver.exchange_capture_mode(&mode);
    const kiln_status status = load_kernel(gpu, code->target, i);
    driver.exchange_capture_mode(&mode);
    TRY(status);
  }
  return KILN_OK;
}

static int fits(const struct gpu* gpu, const struct code* code) {
  for (int i = 0; i < code->kernel_count; ++i)
    if (gpu->resident[code->first_kernel + i] < 1) return 0;
  return 1;
}

// If the cluster of `*index` does not fit the context, takes the next best code for the GPU. Holds the mutex.
static kiln_status load_fitting(struct gpu* gpu, int* index) {
  const int cluster = codes[*index].cluster;
  TRY(ensure_loaded(gpu, &codes[*index]));
  for (int i = gpu->usual_code; !fits(gpu, &codes[*index]); ++i) {
    if (i == CODE_COUNT) {
      return fail(KILN_UNKNOWN_DEVICE,
                  "a cluster of %d CTAs does not fit %d SMs of %s; build it with cluster=1x1 spread=1",
                  cluster, gpu->sms, gpu->name);
    }
    if (strcmp(codes[i].target, codes[gpu->usual_code].target) != 0) continue;
    TRY(ensure_loaded(gpu, &codes[i]));
    *index = i;
  }
  return KILN_OK;
}

// A kernel that is given a host pointer faults, and takes the whole context with it.
static kiln_status check_reachable(const struct gpu* gpu, const char* name, const void* memory,
                                   void* stream) {
  unsigned long long value = 0;
  int capturing = 0;
  if (driver.pointer_attribute(&value, POINTER_ON_DEVICE, (uintptr_t)memory) != RESULT_INVALID_VALUE)
    return KILN_OK;
  // Memory that has a type but no address in this context is another GPU's. Pageable memory has neither.
  if (gpu->reads_host_memory &&
      driver.pointer_attribute(&value, POINTER_MEMORY_TYPE, (uintptr_t)memory) == RESULT_INVALID_VALUE)
    return KILN_OK;
  // Memory that a graph allocates does not exist yet while the graph is captured.
  if (stream) driver.capture_info(stream, &capturing, NULL, NULL, NULL, NULL, NULL);
  if (!capturing) REFUSE("%s is not in memory that %s can reach; copy it there", name, gpu->name);
  return KILN_OK;
}

static kiln_status check_memory(const struct gpu* gpu, const struct code* code,
                                const struct argument* arguments, void* stream) {
  for (int i = 0; i < PARAMETER_COUNT; ++i) {
    const kiln_tensor* tensor = arguments[i].tensor;
    if (!tensor || is_empty(tensor)) continue;
    TRY(check_reachable(gpu, parameters[i].name, tensor->data, stream));
    for (int j = 0; j < PARAMETER_COUNT && parameters[i].written; ++j) {
      const int bytes = parameters[i].element_bytes, other_bytes = parameters[j].element_bytes;
      if (j == i || !arguments[j].tensor || !overlap(tensor, bytes, arguments[j].tensor, other_bytes))
        continue;
      if (!code->in_place(i, j) || !same_view(tensor, bytes, arguments[j].tensor, other_bytes))
        REFUSE("the output %s overlaps %s; give it memory of its own", parameters[i].name,
               parameters[j].name);
    }
  }
  return KILN_OK;
}

// What the caller wants. With `needed`, that is only the size of the workspace.
struct request {
  const struct argument* arguments;
  size_t* needed;
  void* workspace;
  size_t workspace_bytes;
  void* stream;
};

// The launch is not dependent if one that may still be running writes a tensor that it takes as unchanging.
// Nor is it on a stream that may be short-lived.
static kiln_status enqueue(struct call* call, int index, int ctas) {
  const struct gpu* gpu = call->gpu;
  const struct kernel* kernel = &kernels[index];
  void* stream = call->stream;
  int capturing = 0, dependent = kernel->dependent;
  uint64_t capture = 0;
  if ((uintptr_t)stream > STREAM_LEGACY)
    driver.capture_info(stream, &capturing, &capture, NULL, NULL, NULL, NULL);
  capture = capturing == CAPTURE_ACTIVE ? capture + 1 : 0;
  struct history* history = lock_history(gpu->id, stream, capture);
  unsigned long long id = 0;
  if (dependent && !capture && (uintptr_t)stream > STREAM_LEGACY && driver.stream_id(stream, &id) == 0)
    dependent = !may_be_short_lived(&history->age, id);
  for (int i = 0; i < MOST_ARGUMENTS; ++i) {
    const kiln_tensor* tensor = call->arguments[i].tensor;
    if ((kernel->unchanging >> i & 1) && !is_empty(tensor) &&
        meets_interval(history->written, history->count,
                       interval_of(tensor, call->parameters[i].element_bytes)))
      dependent = 0;
  }
  struct launch_attribute attributes[2];
  const struct launch_config config = configure(kernel, ctas, dependent, stream, attributes);
  const int result = driver.launch(&config, gpu->functions[index], call->pointers, NULL);
  // In a capture, the launch may lie on another branch of the graph than the writer and a later reader.
  if (result == 0 && !dependent && !capture) history->count = 0;
  for (int i = 0; i < MOST_ARGUMENTS; ++i) {
    const kiln_tensor* tensor = call->arguments[i].tensor;
    if (!call->parameters[i].written || is_empty(tensor)) continue;
    history->count = add_interval(history->written, history->count, HISTORY_INTERVALS,
                                  interval_of(tensor, call->parameters[i].element_bytes));
  }
  pthread_mutex_unlock(&history->mutex);
  return check(result, "launching a kernel");
}

static size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }

// Checks the requirements of one launch, and gives its CTAs.
static int measure(struct call* call, int index) {
  call->resident = call->gpu->resident[index];
  call->value_count = call->map_count = 0;
  kernels[index].measure(call);
  return narrow(call, multiply(call, call->clusters, kernels[index].cluster));
}

// The launches follow each other, so they share the partials and the counters.
static kiln_status add_workspace(struct call* call, int kernel) {
  if (measure(call, call->code->first_kernel + kernel) <= 0 || call->status) return call->status;
  call->most_partial_bytes = (size_t)larger((int64_t)call->most_partial_bytes, call->partial_bytes);
  call->most_counter_bytes = (size_t)larger((int64_t)call->most_counter_bytes, call->counter_count * 4);
  return KILN_OK;
}

static kiln_status launch_kernel(struct call* call, int kernel) {
  const int index = call->code->first_kernel + kernel, ctas = measure(call, index);
  if (ctas <= 0) return call->status;
  kernels[index].pass(call);
  TRY(call->status);
  return enqueue(call, index, ctas);
}

// Lays out the code's own tensors from `memory` on, and gives their bytes.
static size_t place_tensors(struct call* call, void* memory) {
  size_t used = 0;
  for (int i = PARAMETER_COUNT; i < MOST_ARGUMENTS; ++i) {
    if (!call->parameters[i].is_tensor) continue;
    call->own_tensors[i].data = memory ? (char*)memory + used : NULL;
    const struct interval bytes = interval_of(&call->own_tensors[i], call->parameters[i].element_bytes);
    used += padded(bytes.end - bytes.begin);
  }
  return used;
}

static kiln_status run(const struct gpu* gpu, int index, const struct request* request, int has_work) {
  const struct code* code = &codes[index];
  struct call call;
  call.gpu = gpu;
  call.code = code;
  call.parameters = code->parameters;
  memset(call.arguments, 0, sizeof call.arguments);
  memcpy(call.arguments, request->arguments, PARAMETER_COUNT * sizeof *request->arguments);
  call.status = KILN_OK;
  call.gpu_major = gpu->major;
  call.stream = request->stream;
  call.most_partial_bytes = call.most_counter_bytes = 0;
  code->prepare(&call);
  code->walk(&call, add_workspace);
  if (call.status || !has_work) return call.status;
  for (int i = PARAMETER_COUNT; i < MOST_ARGUMENTS; ++i)
    if (call.parameters[i].is_tensor) TRY(check_layout(&call.parameters[i], &call.own_tensors[i]));

  const size_t tensor_bytes = place_tensors(&call, NULL), partial_bytes = padded(call.most_partial_bytes);
  const size_t counter_bytes = padded(call.most_counter_bytes);
  const size_t needed = tensor_bytes + partial_bytes + counter_bytes;
  if (request->needed) {
    *request->needed = needed;
    return KILN_OK;
  }
  TRY(check_memory(gpu, code, request->arguments, request->stream));
  if (needed > 0) {
    const size_t given = request->workspace ? request->workspace_bytes : 0;
    if (given < needed) REFUSE("the workspace has %zu bytes, and this launch needs %zu", given, needed);
    if ((uintptr_t)request->workspace % 256 != 0) REFUSE("the workspace must be aligned to 256 bytes");
    TRY(check_reachable(gpu, "the workspace", request->workspace, request->stream));
  }
  place_tensors(&call, request->workspace);
  call.partials = partial_bytes ? (char*)request->workspace + tensor_bytes : NULL;
  call.counters = counter_bytes ? (char*)request->workspace + tensor_bytes + partial_bytes : NULL;
  if (counter_bytes)
    TRY(check(driver.fill((uintptr_t)call.counters, 0, counter_bytes, request->stream), "filling memory"));
  code->walk(&call, launch_kernel);
  return call.status;
}

static kiln_status serve(const struct request* request) {
  int has_work = 0;
  if (request->needed) *request->needed = 0;
  for (int i = 0; i < PARAMETER_COUNT; ++i) {
    if (!parameters[i].is_tensor) continue;
    TRY(check_tensor(&parameters[i], request->arguments[i].tensor));
    has_work |= parameters[i].written && !is_empty(request->arguments[i].tensor);
  }
  for (int i = 0; i < PARAMETER_COUNT && has_work; ++i)
    if (parameters[i].is_tensor) TRY(check_layout(&parameters[i], request->arguments[i].tensor));

  struct gpu* gpu = NULL;
  int pushed = 0, index = 0;
  pthread_mutex_lock(&mutex);
  kiln_status status = find_gpu(&gpu, &pushed);
  if (!status) index = choose_code(gpu, request->arguments);
  if (!status) status = load_fitting(gpu, &index);
  pthread_mutex_unlock(&mutex);
  if (!status) status = run(gpu, index, request, has_work);
  void* popped = NULL;
  if (pushed) driver.pop_context(&popped);
  return status;
}
