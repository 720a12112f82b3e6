// The gradients of a convolution, which are convolutions too.
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/nn/windows.h"

namespace frit {
namespace {

/// The operands of aten::convolution_backward. Whether transposed or not, the convolution joins a *fine*
/// tensor, over which the windows slide, with a *coarse* one, which has an element for each window.
class ConvolutionGradients {
 public:
  explicit ConvolutionGradients(const Call& call)
      : call_(call),
        gradient_(floatingTensor(call[0])),
        input_(call[1].tensor()),
        weight_(call[2].tensor()),
        stride_(call[4]),
        padding_(call[5]),
        dilation_(call[6]),
        transposed_(call[7].boolean()),
        groups_(call[9].integer()) {
    const Operand result =
        call.op("aten::convolution",
                {input_, weight_, {}, stride_, padding_, dilation_, transposed_, call[8], groups_});
    requireShape(gradient_, result.tensor().shape(), "the gradient");
  }

  StageRef ofInput() const {
    if (transposed_)
      return cropped(convolve(gradient_, weight_, stride_, dilation_, false, 0), input_.shape());
    // The elements at the far edges that no window reached.
    Shape unread;
    for (const Window& window :
         makeWindows(takeLast(weight_.shape(), weight_.rank() - 2), stride_, padding_, dilation_))
      unread.push_back((input_.size(2 + std::ssize(unread)) + 2 * window.padding - window.span()) %
                       window.stride);
    return convolve(gradient_, weight_, stride_, dilation_, true, unread);
  }

  /// The batch takes the place of the channels, and the coarse tensor that of the filter.
  StageRef ofWeight() const {
    if (input_.numel() == 0) return filledWith(weight_.shape(), constant(weight_.dtype(), {}));
    const StageRef& fine = transposed_ ? gradient_ : input_;
    const StageRef& coarse = transposed_ ? input_ : gradient_;
    const int64_t batch = fine.size(0);
    const int64_t depth = fine.size(1) / groups_;
    const StageRef image = remap(
        fine, append(Shape{depth, groups_ * batch}, takeLast(fine.shape(), fine.rank() - 2)),
        [&](const Indices& at) {
          return append(Indices{at[1] % batch, at[1] / batch * depth + at[0]}, takeLast(at, fine.rank() - 2));
        });
    return cropped(swapLeading(convolve(image, swapLeading(coarse), dilation_, stride_, false, 0)),
                   weight_.shape());
  }

  StageRef ofBias() const {
    return call_.op("aten::sum", {gradient_, append(Shape{0}, countFrom(2, gradient_.rank()))}).tensor();
  }

 private:
  StageRef convolve(const StageRef& image, const StageRef& filter, const Operand& step,
                    const Operand& spacing, bool transposed, const Operand& extra) const {
    return call_
        .op("aten::convolution", {image, filter, {}, step, padding_, spacing, transposed, extra, groups_})
        .tensor();
  }
  StageRef swapLeading(const StageRef& tensor) const {
    return call_.op("aten::transpose", {tensor, 0, 1}).tensor();
  }
  static StageRef cropped(const StageRef& tensor, const Shape& shape) {
    return remap(tensor, shape, [](Indices at) { return at; });
  }

  const Call& call_;
  StageRef gradient_;
  StageRef input_;
  StageRef weight_;
  Operand stride_;
  Operand padding_;
  Operand dilation_;
  bool transposed_;
  int64_t groups_;
};

/// The mask is not needed: a gradient that nothing reads is never computed.
Operand::List convolutionGradients(const Call& call) {
  const ConvolutionGradients gradients(call);
  return {gradients.ofInput(), gradients.ofWeight(), gradients.ofBias()};
}

}  // namespace

void registerConvolutionGradients(Registrar& ops) {
  ops.add(
      "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, int[] "
      "stride, "
      "int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups, bool[] output_mask)",
      OpClass::Contraction, convolutionGradients);
}

}  // namespace frit
