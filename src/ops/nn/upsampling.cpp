// Resizing of images. Source positions are computed in floating point exactly where PyTorch does so.
#include <cmath>

#include "base/error.h"
#include "lower/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/nn/windows.h"

namespace frit {
namespace {

struct Resizing {
  int64_t input;
  int64_t output;
  double step;  ///< Input positions for each output position.
};

struct ImageResizing {
  /// A scale, if given, decides the step. It is not quite the ratio of the sizes, which were rounded.
  ImageResizing(const Operand& self, const Operand& sizes, const Operand::List& scales)
      : input(self.tensor()) {
    if (input.rank() != 4 || input.size(2) == 0 || input.size(3) == 0) {
      fail("expected [batch, channels, height, width] with no empty plane, not {}", str(input.shape()));
    }
    if (scales.size() != 2) fail("expected 2 scale factors, not {}", scales.size());
    const Shape plane = perDimension(sizes.isNone() ? scaledSizes(scales) : sizes, 2, "output size", 1);
    shape = append(dropLast(input.shape(), 2), plane);
    for (const int axis : {0, 1}) {
      const int64_t from = input.size(axis + 2);
      const double scale = scales[axis].isNone() ? 0 : scales[axis].real();
      const double ratio = static_cast<double>(from) / static_cast<double>(plane[axis]);
      axes[axis] = {from, plane[axis], scale > 0 ? 1 / scale : ratio};
    }
  }

  Shape scaledSizes(const Operand::List& scales) const {
    Shape sizes;
    for (const int axis : {0, 1}) {
      const double size = static_cast<double>(input.size(axis + 2)) * scales[axis].real();
      sizes.push_back(convert(Scalar::ofReal(size), DType::Float64, DType::Int64).integer());
    }
    return sizes;
  }

  StageRef input;
  Shape shape;
  std::array<Resizing, 2> axes{};
};

/// For the overloads that take a list of sizes or a list of scales.
ImageResizing bySizesOrScales(const Operand& self, const Operand& sizes, const Operand& scales) {
  if (sizes.isNone() == scales.isNone()) fail("exactly one of output_size and scale_factors must be given");
  return {self, sizes, scales.isNone() ? Operand::List(2) : scales.list()};
}

/// A position that is not negative, rounded down to one that the input has.
Expr positionAtOrBefore(const Expr& position, const Resizing& axis) {
  const Expr bounded = minimum(position, realParameter(static_cast<double>(axis.input), position.dtype()));
  const DType narrowest = axis.input <= 1 << 30 ? DType::Int32 : DType::Int64;
  return minimum(cast(bounded, narrowest), cast(integerParameter(axis.input - 1), narrowest));
}

Index nearestSource(const Resizing& axis, const Index& output) {
  const int64_t factor = axis.output / axis.input;
  if (axis.output % axis.input == 0) {
    // A float32 step just under 1 / factor would send some multiples of the factor one position back.
    const double inverse = 1 / static_cast<double>(factor);
    const auto step = static_cast<float>(axis.step);
    if (factor <= 2 || (step == static_cast<float>(inverse) && step >= inverse)) return output / factor;
  }
  const StageRef sources = compute({axis.output}, [&](const Indices& at) {
    return positionAtOrBefore(
        cast(indexValue(at[0]), DType::Float32) * realParameter(axis.step, DType::Float32), axis);
  });
  return dataIndex(sources.load({output}), axis.input);
}

StageRef nearest(const ImageResizing& image) {
  return remap(image.input, image.shape, [&](Indices at) {
    for (const int axis : {0, 1}) at[axis + 2] = nearestSource(image.axes[axis], at[axis + 2]);
    return at;
  });
}

/// Blends what `sample` gives at the two input positions round `output`.
class Interpolation {
 public:
  Interpolation(const Resizing& axis, const Index& output, bool alignCorners, DType dtype) {
    if (axis.input == axis.output) {
      before_ = output;
      return;
    }
    const StageRef centres = compute({axis.output}, [&](const Indices& at) {
      const Expr position = cast(indexValue(at[0]), dtype);
      if (!alignCorners)
        return maximum(apply(Op::Fma, realParameter(axis.step, dtype), position + 0.5, -0.5), 0);
      const auto gaps = static_cast<double>(axis.output - 1);
      return position * realParameter(gaps > 0 ? static_cast<double>(axis.input - 1) / gaps : 0, dtype);
    });
    const StageRef starts =
        mapElements(centres, [&](const Expr& centre) { return positionAtOrBefore(centre, axis); });
    const StageRef shares = compute({axis.output}, [&](const Indices& at) {
      return minimum(centres.load(at) - cast(starts.load(at), dtype), 1);
    });
    before_ = dataIndex(starts.load({output}), axis.input);
    after_ =
        dataIndex(minimum(starts.load({output}) + 1, cast(integerParameter(axis.input - 1), starts.dtype())),
                  axis.input);
    share_ = shares.load({output});
  }

  Expr blend(const std::function<Expr(const Index&)>& sample) const {
    return share_ ? apply(Op::Fma, sample(before_), 1 - share_, sample(after_) * share_) : sample(before_);
  }

 private:
  Index before_;
  Index after_;
  Expr share_;  ///< The weight of `after_`. Null where the size does not change.
};

StageRef bilinear(const ImageResizing& image, bool alignCorners) {
  const DType dtype = floatingTensor(image.input).dtype();
  // Columns go first and apart, so that each input row is gathered once for all the rows that it goes into.
  Shape shape = image.shape;
  shape[2] = image.axes[0].input;
  const StageRef widened = compute(shape, [&](const Indices& at) {
    return Interpolation(image.axes[1], at[3], alignCorners, computeType(dtype))
        .blend([&](const Index& column) {
          return loadWide(image.input, {at[0], at[1], at[2], column});
        });
  });
  return compute(image.shape, [&](const Indices& at) {
    const Interpolation rows(image.axes[0], at[2], alignCorners, computeType(dtype));
    return cast(rows.blend([&](const Index& row) {
      return widened.load({at[0], at[1], row, at[3]});
    }),
                dtype);
  });
}

}  // namespace

void registerUpsampling(Registrar& ops) {
  const auto add = [&](const char* schema, Lower lower) {
    ops.add(schema, OpClass::Window, std::move(lower));
  };
  add("aten::upsample_nearest2d(Tensor self, int[] output_size, float? scales_h=None, float? scales_w=None)",
      [](const Call& call) {
        return nearest({call[0], call[1], {call[2], call[3]}});
      });
  add("aten::upsample_nearest2d(Tensor input, int[]? output_size, float[]? scale_factors)",
      [](const Call& call) { return nearest(bySizesOrScales(call[0], call[1], call[2])); });
  add("aten::upsample_bilinear2d(Tensor self, int[] output_size, bool align_corners, float? scales_h=None, "
      "float? scales_w=None)",
      [](const Call& call) {
        return bilinear({call[0], call[1], {call[3], call[4]}}, call[2].boolean());
      });
  add("aten::upsample_bilinear2d(Tensor input, int[]? output_size, bool align_corners, float[]? "
      "scale_factors)",
      [](const Call& call) {
        return bilinear(bySizesOrScales(call[0], call[1], call[3]), call[2].boolean());
      });
}

}  // namespace frit
