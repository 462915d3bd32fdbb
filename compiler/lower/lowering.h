// The state of `lower-to-threads`, which builds a `thread.kernel` beside the scheduled one. Each file of this
// folder lowers one family of operations, and spells the PTX that they need.
#pragma once

#include <map>

#include "compiler/analysis/access.h"
#include "compiler/dialect/channels.h"
#include "compiler/lower/code.h"
#include "kiln/launch_description.h"

namespace kiln::compiler {

/// One of a thread's elements: its register's index along each axis. An axis that is left out has index 0.
using Registers = std::map<std::string, Int, std::less<>>;

/// Along `axis`, each visit covers `run` registers.
struct Runs {
  std::string axis;
  int run = 1;
};

class Lowering : public Code {
 public:
  explicit Lowering(tile::KernelOp kernel);
  void run();

 private:
  // kernel.cpp: parameters, roles, and what comes before and after them.
  Value parameter(StringRef name, Type type, mlir::DictionaryAttr source, int order);
  Value pointer(Value view);
  Int stride(Value view, int dimension);
  Value size(tile::SizeOp op);
  Value scalar_argument(BlockArgument argument);
  Value workspace(KernelParameter::Kind kind);
  void begin_kernel();
  void end_kernel();
  void lower_warpgroups(ArrayRef<sched::RoleOp> roles);
  void lower_roles(ArrayRef<sched::RoleOp> roles);
  void lower_role(sched::RoleOp role);
  /// How many CTAs ptxas must leave room for on an SM, since it takes all the registers that it may; 0 to let
  /// it choose.
  int least_ctas();
  void finish();
  int number(StringRef attribute);
  /// Makes a value once for this role, at its top.
  Value once(const std::string& key, llvm::function_ref<Value()> make);
  Int lane();
  Int warp_in_role();
  Int cluster_rank();
  /// Whether this is the thread that issues for its role.
  Int is_leader();
  void team_barrier();

  // control.cpp
  void lower_block(Block& block);
  void lower(Operation* op);
  void lower_loop(scf::ForOp loop);
  void lower_trips(scf::ForOp loop);
  void lower_while(scf::WhileOp loop);
  void lower_branch(scf::IfOp branch);
  void declare(ValueRange values, StringRef name);
  void assign(ValueRange variables, ValueRange values);

  // tiles.cpp: tiles as register arrays, or as expressions that their user evaluates.
  Value scalar(Value value);
  Int index(Value value) { return integer(scalar(value)); }
  Value element(Value tile, const Registers& at);
  Int thread_part(const AxisLayout& axis);
  Int warp_part(const AxisLayout& axis);
  Int coordinate(const AxisLayout& axis, const Registers& at);
  Int is_owner(const Layout& layout);
  Value new_array(Type type, const llvm::Twine& name);
  static SmallVector<Int> position(Type type, const Registers& at);
  void for_each(const Layout& layout, llvm::function_ref<void(const Registers&)> body, const Runs& runs = {});
  void fill_array(Value array, Value tile);
  /// An array with the elements of `tile` that `user` may overwrite.
  Value take_array(Value tile, Operation* user);
  static bool is_lazy(Value tile);
  static Registers shifted(Registers at, StringRef axis, const Int& by);
  void lower_map(tile::MapOp map);
  void lower_row_update(tile::MapOp where);
  void lower_mask(tile::MaskOp mask);
  void lower_report(tile::ReportOp report);

  // math.cpp
  Value compute(tile::MapOp map, ArrayRef<Value> inputs);
  Value compute(MathFunction function, ArrayRef<Value> inputs, Type type, StringRef code = {});
  Value convert(Value value, Type type);
  /// The 32 bits of the elements from `at` on along `axis`.
  Value word(Value tile, const Registers& at, StringRef axis);

  // packed.cpp: elements narrower than a byte, math on pairs of 16-bit floats, and fp8 without its
  // instructions.
  Value extract_field(ArrayRef<Value> inputs);
  /// What `word` gives, if it takes no fp32; otherwise null.
  Value packed_word(Value tile, const Registers& at, StringRef axis);
  Value exact_pair(Value tile, DType dtype, const Registers& at, StringRef axis);
  Value field_pair(tile::MapOp unpack, const Registers& at, StringRef axis);
  /// Whether the MMA or the write that takes a masked tile applies the mask, to two elements at a time.
  static bool masks_words(tile::MaskOp mask);
  Value masked_word(Value whole, tile::MaskOp mask, const Registers& at, StringRef axis);
  /// The names of functions: from two fp8 to two fp16, and from an fp32 to an fp8.
  std::string emulate_widening(DType from);
  std::string emulate_narrowing(DType to);

  // fetch.cpp
  void lower_fetch(sched::FetchOp fetch);
  Value fetched_element(sched::FetchOp fetch, const Registers& at);
  /// Whether registers 2i and 2i + 1 of `tile` along `axis` are known to hold the same element.
  static bool repeats_in_pairs(Value tile, StringRef axis);

  // global_memory.cpp
  struct Address {
    Value pointer;
    Int inside;  ///< In every dimension but the dense one, for a vector.
    Int count;   ///< How many elements from here on lie inside.
  };
  Type vector_type(Type element, int length);
  Value vector(Value tile, const Registers& at, const Runs& runs);
  void unpack(Value array, Type type, const Registers& at, const Runs& runs, Value packed);
  /// The address of the last one below the limits.
  Value last_element(const TensorAccess& access);
  Address address(const TensorAccess& access, const Registers& at, int length);
  /// With `surrounded`, the 16 bytes on either side of each row may be read too.
  Value load_run(const TensorAccess& access, Value fill, const Registers& at, int length,
                 bool surrounded = false);
  /// Calls `body` for the tiles that are `surrounded` and for the others, if that makes a difference.
  void by_surroundings(const TensorAccess& access, int length, llvm::function_ref<void(bool)> body);
  Value load_vector(Value pointer, Type element, int length);
  void store_vector(Value pointer, Value packed);
  static Runs runs_of(const TensorAccess& access, bool loading);
  void lower_load(tile::LoadOp load);
  void lower_store(tile::StoreOp store);
  void lower_prefetch(sched::PrefetchOp prefetch);

  // shared_memory.cpp
  static Wrapper copy_async(int bytes);
  Value load_shared(Type type, const Int& address);
  void store_shared(const Int& address, Value value);
  /// Writes registers [first, first + count) along both axes to their places in a buffer.
  struct Window {
    const AxisLayout* axis = nullptr;
    Int first;
    int count = 0;
  };
  void write_shared(Value tile, const Int& address, const SharedLayout& layout, const Window& rows,
                    const Window& columns);
  void lower_write(sched::WriteOp write);
  void lower_thread_copy(sched::CopyOp copy, bool asynchronous);

  // shifted_rows.cpp
  /// The address of the element that lies `row` below `corner` in the dimension `down`.
  Value row_start(Value view, ValueRange corner, int down, const Int& row);
  Int skip_of(Value pointer, int unit = 1);
  /// What lies inside the tensor of `columns` of an access's columns, from `column` on.
  struct RowSpan {
    int dimension = 0;  ///< Along which the rows follow each other.
    Int first;
    Int limit;
    Int bytes;
  };
  RowSpan span_of(const TensorAccess& access, StringRef rows, const Int& column, int columns);
  void lower_staged_store(tile::StoreOp store);
  void lower_shifted_copy(sched::CopyOp copy);
  void lower_unshift(sched::UnshiftOp unshift);

  // tma.cpp
  SmallVector<int> map_order(const TensorAccess& access);
  Value tensor_map(const TensorAccess& access, StringRef rows, const SharedLayout& box);
  SmallVector<Input> corner(const TensorAccess& access, const Registers& offsets);
  /// Calls `body` with the place in the buffer, the map and the corner of each box that this CTA fetches, and
  /// then the mask of the CTAs that get it, if there are several.
  void for_each_box(const TensorAccess& access, sched::BufferType buffer, ArrayRef<int> multicast,
                    llvm::function_ref<void(const Int&, ArrayRef<Input>, std::optional<Int>)> body);
  void lower_tma_prefetch(sched::PrefetchOp prefetch, sched::BufferType buffer);
  void lower_tma_copy(sched::CopyOp copy, sched::ChannelOp channel);
  void lower_tma_store(tile::StoreOp store);
  void finish_tma_stores();

  /// Whether only TMA copies use this tile of indices. They work from its corner, and never read it.
  static bool only_describes_copies(Value tile);
  SmallVector<Input> first_pixel(const TensorAccess& access, const Int& row, const Int& channel,
                                 Operation* loop);

  // slice.cpp
  void lower_slice(tile::SliceOp slice);

  // timeline.cpp
  void lower_mark(sched::MarkOp mark);

  // channels.cpp
  struct Cursor {
    Value slot;
    Value phase;
  };
  Cursor cursor(sched::ChannelOp channel, StringRef side);
  Int slot_of(const Cursor& cursor);
  void advance(sched::ChannelOp channel, const Cursor& cursor);
  Int full_barrier(sched::ChannelOp channel, const Int& slot);
  Int empty_barrier(sched::ChannelOp channel, const Int& slot);
  Int filling_barrier(sched::ChannelOp channel) {
    return full_barrier(channel, slot_of(cursor(channel, "fill")));
  }
  /// Whether this thread acts for `agent`, on either side of a channel.
  Int acts_for(sched::Agent agent);
  void bind_buffers(sched::ChannelOp channel, const Cursor& cursor, ValueRange buffers);
  void initialize_barriers();
  void lower_acquire(sched::AcquireOp acquire);
  void lower_commit(sched::ChannelOp channel, bool filled);
  void lower_wait(sched::WaitOp wait);
  void lower_release(sched::ChannelOp channel);
  void fence(sched::FenceKind kind);
  /// With `from_cluster`, what other CTAs wrote before they signalled is visible after it.
  void await_barrier(const Int& barrier, const Input& phase, bool from_cluster = false);
  void lower_request(sched::RequestTileOp request);
  void lower_next_tile(sched::NextTileOp next);

  // mma_sync.cpp, wgmma.cpp and tcgen05.cpp
  Value left_words(tile::MmaOp mma);
  /// Those of one of `parts` equal runs of steps along k.
  Value packed_words(Value tile, StringRef m, StringRef k, const Int& part = 0, int parts = 1);
  void load_fragment(Value buffer, StringRef k, const Int& mn, const Int& step, bool left,
                     ArrayRef<Value> words);
  void lower_fma(tile::MmaOp mma);
  void lower_mma_sync(tile::MmaOp mma);
  /// The descriptor of the slice at (`mn`, K step `step`) of a buffer.
  Value descriptor(Value buffer, StringRef k, std::uint64_t fields, const Int& mn, const Int& step);
  void pin(Value array);
  void lower_wgmma(tile::MmaOp mma);
  void lower_mma_wait(sched::MmaWaitOp wait);
  [[nodiscard]] int cta_group() const { return phase_.getPair() ? 2 : 1; }
  void allocate_tensor_memory();
  void free_tensor_memory();
  void commit_tcgen05(const Int& barrier, bool clustered);
  void copy_scales(sched::MmaIntoOp mma);
  void lower_mma_into(sched::MmaIntoOp mma);
  void lower_read(sched::ReadOp read);

  // exchange.cpp: data that crosses threads.
  Int scratch_address(Type type, const Registers& at);
  void lower_reduce(tile::ReduceOp reduce);
  void lower_convert(tile::ConvertOp convert);

  // saved.cpp: values that the thread which saved them reads back, or its like in another CTA.
  /// Calls `body` with each run of registers and its offset in bytes. A warp's runs lie side by side.
  using RunVisitor = llvm::function_ref<void(const Registers&, const Runs&, const Int&)>;
  void in_register_order(Type type, RunVisitor body);
  void lower_keep(sched::KeepOp keep);
  void lower_recall(sched::RecallOp recall);
  Value partial(Value slot, int offset);
  void lower_save_partial(sched::SavePartialOp save);
  void lower_load_partial(sched::LoadPartialOp load);
  void lower_arrive(sched::ArriveOp arrive);

  // cluster.cpp: what the CTAs or the warpgroups that share a tile tell each other.
  void open_mailboxes();
  void for_each_sent(Type type, const Int& slot, int mailbox, RunVisitor body);
  void lower_send(sched::SendOp send);
  void lower_receive(sched::ReceiveOp receive);
  void signal_turn(bool take);

  struct DeclaredParameter {
    int order;
    thread::ParameterOp op;
  };

  tile::KernelOp source_;
  tile::PhaseAttr phase_;
  const Chip& chip_;
  SmallVector<sched::RoleOp> roles_;
  int threads_ = 0;
  thread::KernelOp target_;
  std::vector<DeclaredParameter> parameters_;
  llvm::DenseMap<Value, Value> scalars_;
  llvm::DenseMap<Value, Value> arrays_;    ///< Also the variables of scalars that control flow assigns.
  llvm::DenseMap<Value, Value> fetched_;   ///< Arrays that hold each repeated element once.
  SmallVector<Value> unrounded_operands_;  ///< Of wgmmas in flight.
  Int shared_;
  Int warp_;
  Int tensor_memory_;
  Operation* prefetches_ = nullptr;  ///< Tensor maps are prefetched after this.

  sched::RoleOp role_;
  int team_ = 0;  ///< The role's threads.
  Int thread_;    ///< Within the role.
  Operation* role_top_ = nullptr;
  std::map<std::string, Value> once_;
};

}  // namespace kiln::compiler
