// One GEMM, six schedules. The kernel never changes: a schedule picks the instructions, the roles of the
// warps and the way that tiles are handed out. A target other than this machine's runs in the simulator.
#include <getopt.h>
#include <kiln/kiln.h>

#include <iostream>
#include <sstream>
#include <string>

using namespace kiln;

void gemm(In a, In b, Out c) {
  for (auto [m, n] : tiles(c)) {
    Tile acc = zeros({m, n}, fp32);
    for (auto k : reduction(a.size(1))) acc = mma(a(m, k), b(k, n), acc);
    c(m, n) = acc;
  }
}

std::vector<std::string> variants(Target target) {
  const std::string mma = target == Target::sm_90a ? "mma=wgmma " : "mma=tcgen05 ";
  std::vector<std::string> all{"mma=sync", mma + "specialize=off pair=off"};
  for (const char* work : {"grid", "clc", "persistent", "streamk"}) {
    for (const char* pair : {"off", "on"})
      all.push_back(mma + "specialize=on work=" + work + " pair=" + pair);
  }
  return all;
}

struct Flags {
  std::shared_ptr<Device> device = default_device();
  int m = 0, n = 0, k = 0;
  Schedule pinned;
  bool source = false;
};

Flags parse(int argc, char** argv) {
  const char* usage =
      "usage: 05_gemm_variants [--target sm_100a] [--size MxNxK] [--schedule \"store=direct\"] [--source]";
  const option options[] = {{"target", required_argument, nullptr, 't'},
                            {"size", required_argument, nullptr, 'z'},
                            {"schedule", required_argument, nullptr, 's'},
                            {"source", no_argument, nullptr, 'p'},
                            {}};
  Flags flags;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", options, nullptr)) != -1;) {
    if (flag == '?') throw UserError(usage);
    if (flag == 'p') flags.source = true;
    if (flag == 's') flags.pinned = Schedule::parse(optarg);
    if (flag == 't' && parse_target(optarg) != target_of(flags.device->info())) {
      flags.device = make_simulator({.device = typical_device(parse_target(optarg))});
    }
    if (flag == 'z') {
      std::istringstream text(optarg);
      const auto read = [&](int& size, int next) { return text >> size && size > 0 && text.get() == next; };
      if (!read(flags.m, 'x') || !read(flags.n, 'x') || !read(flags.k, EOF)) throw UserError(usage);
    }
  }
  if (optind != argc) throw UserError(usage);
  const bool small = flags.device->info().simulated;
  if (flags.m == 0) flags.m = small ? 520 : 4000, flags.n = small ? 264 : 4104, flags.k = small ? 328 : 4040;
  return flags;
}

int main(int argc, char** argv) try {
  const Flags flags = parse(argc, argv);
  const Target target = target_of(flags.device->info());
  const Array a = Array::integers(bf16, {flags.m, flags.k}, 3, 1, flags.device);
  const Array b = Array::integers(bf16, {flags.n, flags.k}, 3, 2, flags.device).transposed();
  const HostArray x = a.download(), y = b.download();
  const auto product = [&](const Coordinates& at) {
    double total = 0;
    for (int i = 0; i < flags.k; ++i) total += x(at[0], i) * y(i, at[1]);
    return total;
  };

  std::cout << "gemm " << flags.m << 'x' << flags.n << 'x' << flags.k << " for " << name_of(target)
            << (flags.device->info().simulated ? ", in the simulator\n" : ", on the GPU\n");
  const Kernel kernel = jit(gemm, "gemm(a[m,k], b[k,n], c[m,n])");
  int right = 0, wrong = 0;
  for (const std::string& variant : variants(target)) {
    const Kernel scheduled = kernel.with(Schedule::parse(variant).with(flags.pinned));
    const Array c(bf16, {flags.m, flags.n}, flags.device);
    std::cout << '\n' << variant << '\n';
    try {
      if (flags.source) std::cout << scheduled.source(target, a, b, c);
      scheduled(a, b, c);
    } catch (const UserError& error) {
      std::cout << "  refused: " << error.what() << '\n';  // Such as pair=on where there is no tcgen05.
      continue;
    }
    const Comparison result = compare(c.download(), product, 0);
    std::cout << "  " << scheduled.schedule(a, b, c) << "\n  " << result << '\n';
    ++(result ? right : wrong);
  }
  return wrong > 0 ? 1 : right > 0 ? 0 : 2;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
