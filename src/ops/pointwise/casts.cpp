// Casts and copies. A graph runs on one device, so their device operands are ignored.
#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "lower/values/strides.h"
#include "ops/families.h"

namespace frit {
namespace {

Operand copyAs(const Call& call, const Operand& dtype, const Operand& format) {
  const StageRef self = call[0].tensor();
  const StageRef copy = broadcastAs(self, self.shape(), dtypeOr(dtype, self.dtype()));
  return call.lowering().aliases().allocateLike(copy, self, memoryFormat(format));
}

/// The tensor itself, unless something must change or a copy is asked for.
Operand convertTo(const Call& call, const Operand& dtype, bool copy = false, const Operand& format = {}) {
  const StageRef self = call[0].tensor();
  const MemoryFormat wanted = memoryFormat(format);
  const bool laidOut = wanted == MemoryFormat::Preserve ||
                       wanted == suggestedFormat(self.shape(), call.lowering().aliases().strides(self));
  if (!copy && laidOut && dtypeOr(dtype, self.dtype()) == self.dtype()) return self;
  return copyAs(call, dtype, format);
}

Operand makeContiguous(const Call& call) {
  const StageRef self = call[0].tensor();
  const MemoryFormat format = memoryFormat(call[1]);
  if (format == MemoryFormat::Preserve) fail("expected a memory format other than preserve_format");
  if (hasFormat(self.shape(), call.lowering().aliases().strides(self), format)) return self;
  return copyAs(call, {}, call[1]);
}

Operand copyInto(const Call& call) {
  const StageRef self = call[0].tensor();
  return call.lowering().aliases().allocateLike(broadcastAs(call[1].tensor(), self.shape(), self.dtype()),
                                                self);
}

Operand dtypeCodeOf(const Operand& tensor) { return scalarTypeCode(tensor.tensor().dtype()); }

}  // namespace

void registerCasts(Registrar& registrar) {
  const auto add = registrar.adder(OpClass::Elementwise);
  // `count` operands, of which one may be a dtype, come before those that every overload ends with.
  const auto addTo = [&](std::string_view parameters, size_t count, Operand (*dtype)(const Call&)) {
    add(fmt::format(
            "aten::to({}, bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None)",
            parameters),
        [=](const Call& call) {
          return convertTo(call, dtype(call), call[count + 1].boolean(), call[count + 2]);
        });
  };
  addTo("Tensor self, ScalarType? dtype", 2, [](const Call& call) { return call[1]; });
  addTo("Tensor self, Device? device, ScalarType? dtype=None", 3, [](const Call& call) { return call[2]; });
  addTo("Tensor self, ScalarType? dtype, Layout? layout, Device? device=None, bool? pin_memory=None", 5,
        [](const Call& call) { return call[1]; });
  addTo("Tensor self", 1, [](const Call&) { return Operand(); });
  addTo("Tensor self, Tensor other", 2, [](const Call& call) { return dtypeCodeOf(call[1]); });
  add("aten::_to_copy(Tensor self, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None, bool non_blocking=False, MemoryFormat? memory_format=None)",
      [](const Call& call) { return copyAs(call, call[1], call[6]); });
  add("prims::convert_element_type(Tensor a, ScalarType dtype)",
      [](const Call& call) { return copyAs(call, call[1], {}); });
  add("aten::type_as(Tensor self, Tensor other)",
      [](const Call& call) { return convertTo(call, dtypeCodeOf(call[1])); });
  int64_t code = 0;
  for (const char* scalarType : {"Byte", "Char", "Short", "Int", "Long", "Half", "Float", "Double"}) {
    add(fmt::format("aten::_cast_{}(Tensor self, bool non_blocking=False)", scalarType),
        [code](const Call& call) { return convertTo(call, code); });
    ++code;
  }
  add("aten::clone(Tensor self, MemoryFormat? memory_format=None)",
      [](const Call& call) { return copyAs(call, {}, call[1]); });
  add("aten::contiguous(Tensor self, MemoryFormat memory_format=0)", makeContiguous);
  add("aten::copy(Tensor self, Tensor src, bool non_blocking=False)", copyInto);
  registrar.alias("aten::lift_fresh_copy", "aten::clone");
}

}  // namespace frit
