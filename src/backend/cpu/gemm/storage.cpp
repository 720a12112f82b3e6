#include "backend/cpu/gemm/storage.h"

#include <algorithm>
#include <map>

#include "backend/cpu/conv/method.h"
#include "backend/cpu/gemm/narrow.h"
#include "contraction/attention.h"
#include "contraction/integers.h"
#include "fuse/workspace.h"

namespace frit::cpu {
namespace {

/// The products, by kernel, that would read a buffer in a narrower dtype.
struct Wish {
  DType dtype = DType::BFloat16;
  std::vector<size_t> readers;
};

bool touches(const FusedKernel& kernel, const Instruction& access, Op op, int buffer) {
  return access.op == op && kernel.forms[access.slot].buffer == buffer;
}

std::map<int, Wish> collectWishes(const PlanWriter& writer) {
  const Schedule& schedule = writer.job.schedule;
  std::map<int, Wish> wishes;
  const auto wishFor = [&](const FusedKernel& kernel, const Factor& factor, std::optional<DType> dtype) {
    if (!dtype || factor.prologue || factor.form.buffer < 0 || factor.dtype != DType::Float32) return;
    const Buffer::Kind kind = writer.buffer(factor.form).kind;
    if (kind != Buffer::Kind::Workspace && kind != Buffer::Kind::Band) return;
    if (dtype == DType::UInt8 && !holdsUnsignedBytes(factor.form.buffer, schedule)) return;
    Wish& wish = wishes.try_emplace(factor.form.buffer, Wish{*dtype}).first->second;
    if (wish.dtype == dtype) wish.readers.push_back(&kernel - schedule.kernels.data());
  };
  const auto rowTypeOf = [&](const Product& product) {
    return preferredRowType(product, product.count(product.factors[0].axes), writer);
  };
  for (const Launch launch : schedule.launches()) {
    if (launch.size() == 3) {
      // It has no core for bytes. Keys and values often share a buffer with the queries.
      const Attention attention = asAttention(launch[0], launch[1], launch[2]).value();
      for (const int side : {0, 1}) {
        if (rowTypeOf(attention.scores) == DType::BFloat16)
          wishFor(launch[0], attention.scores.factors.at(side), DType::BFloat16);
        if (rowTypeOf(attention.values) == DType::BFloat16)
          wishFor(launch[2], attention.values.factors.at(side), DType::BFloat16);
      }
    } else if (std::optional<Product> product = asProduct(launch[0])) {
      if (needsFloats(launch[0], *product, writer)) continue;
      auto& [left, right] = product->factors;
      if (isConstant(left, schedule)) std::swap(left, right);
      if (isConstant(right, schedule)) wishFor(launch[0], left, rowTypeOf(*product));
    }
  }
  return wishes;
}

/// Puts a cast of `value` at `position`, and renumbers what follows.
void insertCast(Kernel& code, ValueNumber position, ValueNumber value, DType dtype) {
  for (Instruction& each : code) {
    for (ValueNumber& operand : each.operands) operand += operand >= position ? 1 : 0;
  }
  const Instruction cast{.op = Op::Cast,
                         .dtype = dtype,
                         .inLoop = code[value].inLoop,
                         .operands = {value, -1, -1},
                         .origin = code[value].origin};
  code.insert(code.begin() + position, cast);
}

class Narrower {
 public:
  Narrower(Schedule& schedule, int buffer, const Wish& wish)
      : schedule_(schedule), buffer_(buffer), wish_(wish) {
    for (FusedKernel& kernel : schedule.kernels) {
      if (std::ranges::count(kernel.forms, buffer, &Form::buffer) > 0) users_.push_back(&kernel);
    }
  }

  void run() {
    if (!std::ranges::all_of(users_, [&](const FusedKernel* kernel) { return isPlainUser(*kernel); })) return;
    bool needsFloats = false;
    for (const FusedKernel* kernel : users_) {
      for (const Instruction& load : kernel->code)
        needsFloats |= touches(*kernel, load, Op::Load, buffer_) && !mayReadNarrow(*kernel, load);
    }
    const int narrow = needsFloats ? static_cast<int>(schedule_.buffers.size()) : buffer_;
    if (needsFloats) schedule_.buffers.push_back(schedule_.buffers[buffer_]);
    schedule_.buffers[narrow].dtype = wish_.dtype;
    for (FusedKernel* kernel : users_) redirectLoads(*kernel, narrow), redirectStores(*kernel, narrow);
  }

 private:
  /// Updates in place, and what is not a formula, keep their floats.
  bool isPlainUser(const FusedKernel& kernel) const {
    const auto does = [&](Op op) {
      return std::ranges::any_of(kernel.code,
                                 [&](const Instruction& each) { return touches(kernel, each, op, buffer_); });
    };
    const auto isFloat = [&](const Instruction& each) {
      return !each.isAccess() || kernel.forms[each.slot].buffer != buffer_ || each.dtype == DType::Float32;
    };
    return (kernel.kind == FusedKernel::Kind::Plain || kernel.kind == FusedKernel::Kind::Contraction) &&
           !(does(Op::Load) && does(Op::Store)) && std::ranges::all_of(kernel.code, isFloat);
  }

  /// Bytes are exact, so any formula may read them. Only a factor may be rounded.
  bool mayReadNarrow(const FusedKernel& kernel, const Instruction& load) const {
    const bool isFactor = kernel.kind == FusedKernel::Kind::Contraction && load.inLoop;
    return isFactor ? std::ranges::count(wish_.readers, &kernel - schedule_.kernels.data()) > 0
                    : wish_.dtype == DType::UInt8;
  }

  void redirectLoads(FusedKernel& kernel, int narrow) const {
    Kernel& code = kernel.code;
    for (auto value = static_cast<ValueNumber>(code.size()); value-- > 0;) {
      if (!touches(kernel, code[value], Op::Load, buffer_) || !mayReadNarrow(kernel, code[value])) continue;
      kernel.forms[code[value].slot].buffer = narrow;
      kernel.readsBytes |= wish_.dtype == DType::UInt8 && code[value].inLoop;
      code[value].dtype = wish_.dtype;
      insertCast(code, value + 1, value, DType::Float32);
      for (Instruction& user : std::span(code).subspan(value + 2))
        std::ranges::replace(user.operands, value, value + 1);
    }
  }

  void redirectStores(FusedKernel& kernel, int narrow) const {
    Kernel& code = kernel.code;
    const auto first = std::ranges::find(code, Op::Store, &Instruction::op);
    const ptrdiff_t stores = code.end() - first;
    auto position = static_cast<ValueNumber>(first - code.begin());
    for (ptrdiff_t k = 0; k < stores; ++k) {
      if (!touches(kernel, code[position + k], Op::Store, buffer_)) continue;
      insertCast(code, position, code[position + k].operands[2], wish_.dtype);
      Instruction store = code[++position + k];
      store.dtype = wish_.dtype;
      store.operands[2] = position - 1;
      if (narrow == buffer_) {
        code[position + k] = store;
        continue;
      }
      const Form& plain = kernel.forms[store.slot];
      store.slot = static_cast<int>(kernel.forms.size());
      kernel.forms.push_back({narrow, plain.offset, plain.strides});
      code.push_back(store);
    }
  }

  Schedule& schedule_;
  int buffer_;
  const Wish& wish_;
  std::vector<FusedKernel*> users_;
};

}  // namespace

NarrowedJob::NarrowedJob(const BackendJob& job, const HostTarget& target) : plain_(job) {
  const auto holdsBytes = [](const Buffer& buffer) { return buffer.dtype == DType::Int8; };
  if (job.precision == Precision::Exact && std::ranges::none_of(job.schedule.buffers, holdsBytes)) return;
  const std::map<int, Wish> wishes = collectWishes(PlanWriter(job, target));
  if (wishes.empty()) return;
  changed_ = std::make_unique<BackendJob>(job);
  for (const auto& [buffer, wish] : wishes) Narrower(changed_->schedule, buffer, wish).run();
  shareWorkspace(changed_->schedule, true);
}

}  // namespace frit::cpu
