#include "compiler/dialect/channels.h"

namespace kiln::compiler {

sched::ChannelOp create_channel(tile::KernelOp kernel, StringRef title, int slots, ArrayRef<Type> buffers,
                                sched::Agent writer, sched::Agent reader, bool clustered) {
  auto builder = Builder::atBlockBegin(kernel.getLoc(), kernel.getBody());
  for (auto other : kernel.getBody()->getOps<sched::ChannelOp>()) builder.setInsertionPointAfter(other);
  return sched::ChannelOp::create(builder, builder.getType<sched::ChannelType>(), title, slots,
                                  builder.getTypeArrayAttr(buffers), writer, reader, clustered,
                                  mlir::DenseI32ArrayAttr(), mlir::IntegerAttr(), mlir::IntegerAttr(),
                                  mlir::IntegerAttr(), StringAttr());
}

SmallVector<sched::BufferType> buffers_of(sched::ChannelOp channel) {
  return llvm::map_to_vector(channel.getBuffers().getAsValueRange<mlir::TypeAttr>(),
                             llvm::CastTo<sched::BufferType>);
}

int offset_in_slot(sched::ChannelOp channel, std::size_t index) {
  int offset = 0;
  for (const sched::BufferType buffer : llvm::to_vector(ArrayRef(buffers_of(channel)).take_front(index))) {
    switch (buffer.getSpace()) {
      case sched::Space::shared:
        offset += static_cast<int>(buffer_bytes(shared_layout_of(buffer).bytes()));
        break;
      case sched::Space::tensor: offset += accumulator_columns(buffer.getRows(), buffer.getColumns()); break;
      case sched::Space::response: offset += 16; break;
    }
  }
  return offset;
}

bool read_by_threads(sched::ChannelOp channel) {
  return channel.getReader() == sched::Agent::threads ||
         llvm::any_of(channel->getUsers(), [](Operation* user) {
           return llvm::any_of(user->getUsers(), llvm::IsaPred<sched::FetchOp>);
         });
}

bool is_copied_into(sched::ChannelOp channel) {
  return llvm::any_of(channel->getUsers(), [](Operation* user) {
    return isa<sched::AcquireOp>(user) && llvm::any_of(user->getUsers(), llvm::IsaPred<sched::CopyOp>);
  });
}

}  // namespace kiln::compiler
