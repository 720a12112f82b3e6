#include "backend/cpu/loops/unfused.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

#include "../../../../templates/cpu/operation.h"
#include "base/error.h"
#include "emit/printer.h"
#include "emit/templates.h"

namespace frit::cpu {
namespace {

/// The functions of templates/cpu/unfused.cpp: one for each op, and each dtype that it can meet.
class Catalogue {
 public:
  static const Catalogue& get() {
    static const Catalogue catalogue;
    return catalogue;
  }

  /// `dtype` is that of the last operand, or that of the element in memory. Only a Cast has a `result`.
  int64_t find(Op op, DType dtype, DType result = DType::Bool) const {
    const auto found = numbers_.find({op, dtype, result});
    if (found == numbers_.end()) fail("no kernel has {} for {}", facts(op).name, name(dtype));
    return found->second;
  }

  KernelSource print() const {
    KernelSource source{.text = fillTemplate("cpu/unfused.cpp", {{"functions", functions_}})};
    for (const char* prelude : {"loops.h", "operation.h"}) addPrelude("cpu", prelude, source.preludes);
    addMathPreludes("cpu", all_, source.preludes);
    return source;
  }

 private:
  Catalogue() {
    constexpr std::array kHeld{DType::Bool, DType::Int32, DType::Int64, DType::Float32, DType::Float64};
    add({Op::Check, DType::Bool}, "check");
    for (const DType dtype : {DType::Int32, DType::Int64}) {
      add({Op::Constant, dtype}, fmt::format("fill<{}>", valueType(dtype, true)));
      add({Op::Index, dtype}, fmt::format("count<{}>", valueType(dtype, true)));
    }
    for (auto dtype = DType::Bool; dtype <= DType::Float64; dtype = DType(static_cast<int>(dtype) + 1)) {
      const DType held = computeType(dtype);
      const std::string types =
          fmt::format("<{}, {}>", elementType(dtype), elementType(held == DType::Bool ? DType::Int64 : held));
      add({Op::Load, dtype}, "loadEach" + types);
      add({Op::Store, dtype}, "storeEach" + types);
      addMap(Op::Cast, held, dtype);
      for (const DType from : kHeld) {
        if (from != held && dtype == held && from != DType::Bool && held != DType::Bool)
          addMap(Op::Cast, from, dtype);
      }
    }
    for (const DType dtype : kHeld) {
      for (auto op = Op::Select; op <= Op::Le; op = Op(static_cast<int>(op) + 1)) {
        if (takes(op, dtype)) addMap(op, dtype, isComparison(op) ? DType::Bool : dtype);
      }
    }
  }

  static bool takes(Op op, DType dtype) {
    const bool isLogical = op == Op::Not || op == Op::And || op == Op::Or || op == Op::Xor;
    if (dtype == DType::Bool) return isLogical || op == Op::Select;
    if (isFloating(dtype)) return !isLogical && op != Op::ShiftLeft && op != Op::ShiftRight;
    return op != Op::Fma && (op < Op::Sqrt || op > Op::Gelu) && (op < Op::Atan2 || op > Op::CopySign);
  }

  void addMap(Op op, DType dtype, DType result) {
    const int operands = op == Op::Select || op == Op::Fma ? 3 : op >= Op::Add ? 2 : 1;
    const DType first = op == Op::Select ? DType::Bool : dtype;
    const Kernel code{
        {.op = Op::Load, .dtype = first},
        {.op = Op::Load, .dtype = dtype},
        {.op = Op::Load, .dtype = dtype},
        {.op = op, .dtype = result, .operands = {0, operands > 1 ? 1 : -1, operands > 2 ? 2 : -1}}};
    const std::vector<Origin> origins;
    const Printer printer(code, std::vector<bool>(code.size(), true), origins);
    add({op, dtype, op == Op::Cast ? result : DType::Bool},
        fmt::format("FRIT_MAP({}, {}, {}, {})", valueType(result, true), valueType(first, true),
                    valueType(dtype, true), printer.expression(3, Printer::kNoCopy)));
    all_.push_back(code.back());
  }

  struct Signature {
    Op op;
    DType dtype;
    DType result = DType::Bool;

    bool operator<(const Signature& other) const {
      // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison that tuples are rewritten to
      return std::tie(op, dtype, result) < std::tie(other.op, other.dtype, other.result);
    }
  };

  void add(const Signature& signature, const std::string& function) {
    numbers_.emplace(signature, numbers_.size());
    functions_ += function + ",\n";
  }

  std::map<Signature, int64_t> numbers_;
  std::string functions_;
  Kernel all_;
};

/// Turns a kernel's instructions into operations. Value v is in register v, and further registers follow.
class Lister {
 public:
  explicit Lister(const FusedKernel& kernel)
      : registers(std::ssize(kernel.code)), kernel_(kernel), code_(kernel.code), isListed_(code_.size()) {
    for (const std::vector<ValueNumber>& goals : goalsByPass(code_)) listPass(goals);
    std::vector<ValueNumber> effects;
    for (ValueNumber value = 0; value < std::ssize(code_); ++value) {
      if (code_[value].hasEffect() && !code_[value].inLoop) effects.push_back(value);
    }
    for (const ValueNumber value : dependencies(code_, effects, isListed_)) list(value);
  }

  std::vector<Operation> operations;
  int64_t registers;

 private:
  void listPass(const std::vector<ValueNumber>& goals) {
    std::vector<ValueNumber> reductions, body;
    for (const ValueNumber value : dependencies(code_, goals, isListed_)) {
      const Instruction& instruction = code_[value];
      if (instruction.op == Op::Reduce) {
        reductions.push_back(value);
      } else if (instruction.inLoop && instruction.op != Op::Carry) {
        body.push_back(value);
      } else {
        list(value);
      }
    }
    std::vector<int64_t> totals;
    totals.reserve(reductions.size());
    for (const ValueNumber value : reductions) {
      const Instruction& reduce = code_[value];
      totals.push_back(reduce.combine == Op::Carry ? reduce.operands[1]
                                                   : fill(registers++, totalType(reduce),
                                                          identity(reduce.combine, totalType(reduce))));
    }
    const size_t repeat = operations.size();
    operations.push_back({kRepeat});
    for (const ValueNumber value : body) list(value);
    for (size_t k = 0; k < totals.size(); ++k) accumulate(code_[reductions[k]], totals[k]);
    operations[repeat].number = static_cast<int64_t>(operations.size() - repeat - 1);
    for (size_t k = 0; k < totals.size(); ++k) {
      const Instruction& reduce = code_[reductions[k]];
      cast(reductions[k], totals[k], totalType(reduce), computeType(reduce.dtype));
      isListed_[reductions[k]] = true;
    }
  }

  /// Sums of floats are taken in doubles, which spares them blocks and compensation.
  static DType totalType(const Instruction& reduce) {
    return reduce.combine == Op::Add && isFloating(reduce.dtype) ? DType::Float64 : computeType(reduce.dtype);
  }

  void accumulate(const Instruction& reduce, int64_t total) {
    const DType dtype = totalType(reduce);
    const int64_t term = held(reduce.operands[0], dtype);
    if (reduce.combine == Op::Carry) return cast(total, term, dtype, dtype);
    operations.push_back({catalogue_.find(reduce.combine, dtype), total, total, term, -1});
  }

  void list(ValueNumber value) {
    const Instruction& instruction = code_[value];
    const auto [a, b, c] = instruction.operands;
    const DType dtype = storageType(instruction.dtype), compute = computeType(dtype);
    isListed_[value] = !instruction.inLoop;
    switch (instruction.op) {
      case Op::Constant: fill(value, compute, instruction.literal); break;
      case Op::Parameter: fill(value, compute, kernel_.parameters[instruction.slot]); break;
      case Op::Carry:
      case Op::Cast: cast(value, a, computeType(code_[a].dtype), dtype); break;
      case Op::Index:
      case Op::Load:
      case Op::Store:
        operations.push_back({catalogue_.find(instruction.op, dtype), value,
                              a < 0 ? -1 : held(a, DType::Int64), b, c, instruction.slot});
        break;
      case Op::Check:
        operations.push_back({catalogue_.find(Op::Check, DType::Bool), -1, -1, b, c, instruction.slot});
        operations.push_back(
            {catalogue_.find(Op::Select, compute), value, b, a, fill(registers++, compute, {})});
        break;
      default:
        operations.push_back(
            {catalogue_.find(instruction.op, computeType(code_[b < 0 ? a : b].dtype)), value, a, b, c});
    }
  }

  int64_t fill(int64_t result, DType dtype, Scalar value) {
    int64_t bits = dtype == DType::Bool ? -value.bits : value.bits;
    if (dtype == DType::Float32) bits = std::bit_cast<int32_t>(static_cast<float>(value.real()));
    const DType lane = elementSize(dtype) == 4 ? DType::Int32 : DType::Int64;
    operations.push_back({catalogue_.find(Op::Constant, lane), result, -1, -1, -1, bits});
    return result;
  }

  /// As in any kernel, a cast either changes the compute type or narrows within it.
  void cast(int64_t result, int64_t operand, DType from, DType to) {
    const DType made = computeType(to) == from ? to : computeType(to);
    operations.push_back({catalogue_.find(Op::Cast, from, made), result, operand, -1, -1});
  }

  /// A register that has the value in a compute type.
  int64_t held(ValueNumber value, DType dtype) {
    if (computeType(code_[value].dtype) == dtype) return value;
    cast(registers, value, computeType(code_[value].dtype), dtype);
    return registers++;
  }

  const Catalogue& catalogue_ = Catalogue::get();
  const FusedKernel& kernel_;
  const Kernel& code_;
  std::vector<bool> isListed_;  ///< Its register holds it for the rest of the block.
};

}  // namespace

KernelRequest unfusedKernel() {
  return {digestOf("unfused.cpp"), [] { return Catalogue::get().print(); }};
}

Choice unfusedChoice(const FusedKernel& kernel) {
  const int parallel = static_cast<int>(kernel.parallelAxes),
            last = static_cast<int>(kernel.extents.size()) - 1;
  return {
      .tuning = {.slots = std::vector<SlotTuning>(kernel.forms.size(), {Lanes::Strided})},
      .axes = {.lane = parallel - 1, .row = std::max(parallel - 2, -1), .step = last >= parallel ? last : -1},
      .isUnfused = true};
}

void describeUnfused(const FusedKernel& kernel, run::Loops& loops, PlanWriter& writer) {
  const Lister lister(kernel);
  const Listing listing{std::ssize(lister.operations), std::ssize(kernel.forms), lister.registers};
  loops.scalars = {writer.list(&listing, 1).start};
  writer.list(lister.operations);
  loops.scratchAt = writer.scratch(listing.registers * kRegisterBytes + listing.slots * sizeof(int64_t));
  KernelRequest request = unfusedKernel();
  loops.kernel = writer.kernel(request.key, std::move(request.print));
}

}  // namespace frit::cpu
