// Convolutions in any number of dimensions. Their indices are affine, so that a GEMM can compute them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/movement.h"
#include "ops/common/composing.h"
#include "ops/families.h"
#include "ops/nn/windows.h"

namespace frit {
namespace {

/// With one input channel and fewer filters a group, there is no reuse for a GEMM to gain from.
constexpr int64_t kMinGemmFilters = 8;
/// The fewest consecutive elements that the CPU's GEMM reads in place.
constexpr int64_t kMinGemmRun = 8;
/// A weight that is a longer formula than this is not looked into.
constexpr int kMaxWeightFormula = 12;

/// Whether a stage follows from bound tensors alone.
bool isBound(const Stage& stage, int depth = 0) {
  if (stage.kind == Stage::Kind::Constant) return true;
  if (!stage.body || stage.base || depth > kMaxWeightFormula) return false;
  return std::ranges::all_of(
      nodesOf(stage), [&](const Node* node) { return !node->stage || isBound(*node->stage, depth + 1); });
}

/// The output channels as dimensions of a stage: [groups, channels in each] where both exceed 1, since a
/// channel's group would otherwise take a division.
struct ChannelGroups {
  int64_t groups = 1;
  int64_t members = 1;

  bool split() const { return groups > 1 && members > 1; }
  Shape shape() const { return split() ? Shape{groups, members} : Shape{groups * members}; }
  // Each takes a position that starts with the batch.
  Index group(const Indices& at) const { return groups > 1 ? at[1] : 0; }
  Index channel(const Indices& at) const { return split() ? at[1] * members + at[2] : at[1]; }
  Index member(const Indices& at) const { return channel(at) - group(at) * members; }
  const Index& spatial(const Indices& at, size_t dim) const { return at[dim + (split() ? 3 : 2)]; }
  /// The inverse: the start of the position that has this batch and channel.
  Indices locate(const Index& batch, const Index& channel) const {
    return split() ? Indices{batch, channel / members, channel % members} : Indices{batch, channel};
  }
};

/// The operands of aten::convolution. `padding` may also be "same" or "valid".
struct ConvolutionOperands {
  Operand stride;
  Operand padding;
  Operand dilation;
  int64_t groups = 1;
  bool transposed = false;
  Operand outputPadding = 0;
};

/// The x that makes `value * x` leave 1 modulo `modulus`. The two have no common factor.
int64_t modularInverse(int64_t value, int64_t modulus) {
  value %= modulus;
  return value <= 1 ? value : (1 + modulus * (value - modularInverse(modulus, value))) / value;
}

/// One dimension of a transposed convolution. A result meets only every `period`th tap, and its *phase* is
/// the first of those. The results of one phase are an ordinary convolution, which takes one *step* for each.
struct Phases {
  Phases(const Window& window, int64_t results)
      : window(window),
        common(std::gcd(window.stride, window.dilation)),
        period(window.stride / common),
        count(std::min(period, window.size)),
        lead((count - 1) * window.dilation / window.stride),
        steps(lead + ceilDivide(results + window.padding % window.stride, window.stride)) {}

  int64_t taps() const { return ceilDivide(window.size - first, period); }
  Index input(const Index& step, const Index& tap) const {
    return step - lead + window.padding / window.stride - tap * (window.dilation / common);
  }
  Index weight(const Index& phase, const Index& tap) const { return phase + first + tap * period; }
  /// The phase and the step of a result. The phase is too large if the result meets no tap.
  std::pair<Index, Index> locate(const Index& result) const {
    const Index position = result + window.padding % window.stride;
    const Index phase =
        position / common % period * modularInverse(window.dilation / common, period) % period;
    return {phase + position % common * period,
            position / window.stride + lead - phase * window.dilation / window.stride};
  }

  Window window;
  int64_t common;
  int64_t period;
  int64_t first = 0;  ///< With `count`, the phases that are meant.
  int64_t count;
  int64_t lead;  ///< The steps before that of the first result.
  int64_t steps;
};

class Convolution {
 public:
  Convolution(StageRef input, const Call& call, const ConvolutionOperands& options)
      : isOnCpu_(call.lowering().device() == Device::CPU),
        input_(std::move(input)),
        weight_(call[1].tensor()),
        bias_(call[2].isNone() ? StageRef() : call[2].tensor()) {
    requireMultipliable(input_, weight_);
    if (weight_.rank() < 3 || input_.rank() != weight_.rank()) {
      fail("input {} and weight {} must have one rank, of 3 or more", str(input_.shape()),
           str(weight_.shape()));
    }
    divideChannels(options.groups, options.transposed);
    if (!options.transposed) repeatSharedChannels();
    windows_ = makeWindows({weight_.shape().begin() + 2, weight_.shape().end()}, options.stride,
                           options.padding.isString() ? 0 : options.padding, options.dilation);
    const bool same = options.padding.isString() && options.padding.string() != "valid";
    if (same && options.padding.string() != "same") fail("unknown padding \"{}\"", options.padding.string());
    const Shape extra = perDimension(options.outputPadding, windows_.size(), "output padding", 0);
    for (size_t dim = 0; dim < windows_.size(); ++dim) {
      const int64_t extent = input_.shape()[dim + 2];
      if (same) {
        if (windows_[dim].stride != 1) fail("padding \"same\" needs a stride of 1");
        windows_[dim].padding = (windows_[dim].span() - 1) / 2;
        sizes_.push_back(extent);
      } else {
        sizes_.push_back(options.transposed ? grownSize(extent, windows_[dim], extra[dim])
                                            : shrunkSize(extent, windows_[dim]));
      }
    }
  }

  StageRef forward() const {
    const StageRef padded = paddedWithChannelsLast();
    const auto image = [&](const Indices& at, const Indices& tap) {
      Indices source = {at[0], channels_.group(at) * depth_ + tap[0]};
      for (size_t dim = 0; dim < windows_.size(); ++dim) {
        source.push_back(windows_[dim].source(channels_.spatial(at, dim), tap[dim + 1]) +
                         (padded ? windows_[dim].padding : 0));
      }
      return padded ? padded.load(std::move(source)) : input_.loadOr(std::move(source), 0);
    };
    const auto filter = [&](const Indices& at, const Indices& tap) {
      return weight_.load(append(Indices{channels_.channel(at)}, tap));
    };
    const Shape shape = append(leadingSizes(), sizes_);
    const Shape taps(weight_.shape().begin() + 1, weight_.shape().end());
    const StageRef result = addBias(sumTaps(shape, taps, image, filter), channels_);
    if (!channels_.split()) return result;
    return remap(result, resultShape(), [&](const Indices& at) {
      return append(channels_.locate(at[0], at[1]), {at.begin() + 2, at.end()});
    });
  }

  StageRef transposed() const {
    std::vector<Phases> phases;
    for (size_t dim = 0; dim < windows_.size(); ++dim) phases.emplace_back(windows_[dim], sizes_[dim]);
    const StageRef sums = sumPhases(phases, 0);
    Stage interleaved = *compute(resultShape(), [&](const Indices& at) {
      Indices source = channels_.locate(at[0], at[1]);
      Indices steps;
      for (size_t dim = 0; dim < phases.size(); ++dim) {
        const auto [phase, step] = phases[dim].locate(at[dim + 2]);
        source.push_back(phase);
        steps.push_back(step);
      }
      return sums.loadOr(append(std::move(source), steps), 0);
    });
    if (prefersChannelsLast()) interleaved.strides = channelsLast(interleaved.shape, 1);
    return addBias(asWindow(StageRef(std::move(interleaved))), {});
  }

 private:
  DType wide() const { return computeType(input_.dtype()); }
  Shape leadingSizes() const { return append(Shape{input_.size(0)}, channels_.shape()); }
  Shape resultShape() const {
    return append(Shape{input_.size(0), channels_.groups * channels_.members}, sizes_);
  }

  /// With its weights packed beforehand, the CPU's GEMM reads an image where it lies if the channels come
  /// last. The tensors that follow keep this layout, up to those that the user sees.
  bool prefersChannelsLast() const {
    return isOnCpu_ && channels_.groups * channels_.members >= kMinGemmFilters && !isOverOneChannel() &&
           isBound(*weight_);
  }
  bool isOverOneChannel() const { return depth_ == 1 && channels_.members < kMinGemmFilters; }

  /// Strides for a shape that starts with the batch and so many dimensions of channels.
  static Shape channelsLast(const Shape& shape, int64_t dimensions) {
    Shape order = contiguousStrides(shape);
    for (int64_t& stride : order) stride += dimensions;
    for (int64_t dim = 1; dim <= dimensions; ++dim) order[dim] = dimensions + 1 - dim;
    return denseStrides(shape, order);
  }

  /// A network's first layer has too few channels to be read a pixel at a time. With its padding written out,
  /// a whole line of taps is consecutive. Null for other layers.
  StageRef paddedWithChannelsLast() const {
    const Window& across = windows_.back();
    if (depth_ >= kMinGemmRun || depth_ * across.size < kMinGemmRun || channels_.groups > 1 ||
        across.dilation > 1 || input_.numel() == 0 || !prefersChannelsLast()) {
      return {};
    }
    Shape shape = {input_.size(0), depth_};
    for (size_t dim = 0; dim < windows_.size(); ++dim)
      shape.push_back((sizes_[dim] - 1) * windows_[dim].stride + windows_[dim].span());
    Stage padded = *compute(shape, [&](Indices at) {
      for (size_t dim = 0; dim < windows_.size(); ++dim) at[dim + 2].add(-windows_[dim].padding);
      return input_.loadOr(std::move(at), 0);
    });
    padded.strides = channelsLast(shape, 1);
    return StageRef(std::move(padded));
  }

  void divideChannels(int64_t groups, bool transposed) {
    if (groups <= 0 || weight_.size(0) < groups || weight_.size(0) % groups != 0) {
      fail("cannot split weight {} into {} groups", str(weight_.shape()), groups);
    }
    depth_ = transposed ? weight_.size(0) / groups : weight_.size(1);
    channels_ = {groups, transposed ? weight_.size(1) : weight_.size(0) / groups};
    if (input_.size(1) != depth_ * groups) {
      fail("weight {} in {} groups needs {} channels, but the input is {}", str(weight_.shape()), groups,
           depth_ * groups, str(input_.shape()));
    }
    const Shape outputs = {groups * channels_.members};
    if (bias_ && (bias_.shape() != outputs || bias_.dtype() != input_.dtype())) {
      fail("bias is {} {}, not {} {}", name(bias_.dtype()), str(bias_.shape()), name(input_.dtype()),
           str(outputs));
    }
  }

  /// Where a few filters share each channel, a copy of it for each makes an ordinary depthwise convolution.
  void repeatSharedChannels() {
    const int64_t filters = channels_.groups * channels_.members;
    if (!isOnCpu_ || !isOverOneChannel() || !channels_.split() || filters < kMinGemmFilters ||
        !isBound(*weight_))
      return;
    Stage repeated = *compute(withSize(input_.shape(), 1, filters), [&](Indices at) {
      at[1] = at[1] / channels_.members;
      return input_.load(std::move(at));
    });
    repeated.strides = channelsLast(repeated.shape, 1);
    input_ = StageRef(std::move(repeated));
    channels_ = {filters, 1};
  }

  int64_t shrunkSize(int64_t extent, const Window& window) const {
    const int64_t size = window.count(extent, window.padding);
    if (size < 1) {
      fail("the kernel of weight {} is larger than the padded input {}", str(weight_.shape()),
           str(input_.shape()));
    }
    return size;
  }

  int64_t grownSize(int64_t extent, const Window& window, int64_t extra) const {
    if (extra >= std::max(window.stride, window.dilation)) {
      fail("output padding {} must be less than the stride or the dilation", extra);
    }
    const int64_t size =
        numel({extent, window.stride}) - window.stride - 2 * window.padding + window.span() + extra;
    if (size <= 0) fail("padding {} leaves no output for input {}", window.padding, str(input_.shape()));
    return size;
  }

  /// Gives [batch, channels, phases, steps]: with the steps last, the sums are stored in long rows. From
  /// `dim` on, the early phases may have one tap more than the rest, and then each kind has its own sums.
  StageRef sumPhases(std::vector<Phases> phases, size_t dim) const {
    if (dim == phases.size()) return sumEqualPhases(phases);
    const int64_t all = phases[dim].count;
    const int64_t longer = windows_[dim].size % all;
    if (longer == 0) return sumPhases(phases, dim + 1);
    phases[dim].count = longer;
    const StageRef early = sumPhases(phases, dim + 1);
    phases[dim].first = longer;
    phases[dim].count = all - longer;
    const StageRef late = sumPhases(phases, dim + 1);
    const auto axis = static_cast<int64_t>(leadingSizes().size() + dim);
    return joinByLoads({early, late}, withSize(early.shape(), axis, all), axis, wide());
  }

  StageRef sumEqualPhases(const std::vector<Phases>& phases) const {
    Shape shape = leadingSizes();
    Shape steps;
    Shape taps = {depth_};
    for (const Phases& along : phases) {
      shape.push_back(along.count);
      steps.push_back(along.steps);
      taps.push_back(along.taps());
    }
    const auto image = [&](const Indices& at, const Indices& tap) {
      Indices source = {at[0], channels_.group(at) * depth_ + tap[0]};
      for (size_t dim = 0; dim < phases.size(); ++dim)
        source.push_back(phases[dim].input(channels_.spatial(at, phases.size() + dim), tap[dim + 1]));
      return input_.loadOr(std::move(source), 0);
    };
    const auto filter = [&](const Indices& at, const Indices& tap) {
      Indices source = {channels_.group(at) * depth_ + tap[0], channels_.member(at)};
      for (size_t dim = 0; dim < phases.size(); ++dim)
        source.push_back(phases[dim].weight(channels_.spatial(at, dim), tap[dim + 1]));
      return weight_.load(std::move(source));
    };
    return sumTaps(append(shape, steps), taps, image, filter);
  }

  StageRef sumTaps(const Shape& shape, const Shape& taps, const ReduceBody& image,
                   const ReduceBody& filter) const {
    Stage sums = *contract(shape, taps, wide(), image, filter);
    sums.window = isOverOneChannel();
    if (prefersChannelsLast()) sums.strides = channelsLast(shape, std::ssize(channels_.shape()));
    return StageRef(std::move(sums));
  }

  /// `channels` tells how `sums` has its channels.
  StageRef addBias(const StageRef& sums, const ChannelGroups& channels) const {
    if (!bias_) return castElements(sums, input_.dtype());
    return compute(sums.shape(), [&](const Indices& at) {
      return cast(sums.load(at) + loadWide(bias_, {channels.channel(at)}), input_.dtype());
    });
  }

  bool isOnCpu_;
  StageRef input_;
  StageRef weight_;
  StageRef bias_;      ///< May be null.
  int64_t depth_ = 0;  ///< Input channels in each group.
  ChannelGroups channels_;
  std::vector<Window> windows_;
  Shape sizes_;  ///< The result's spatial sizes.
};

StageRef convolve(const StageRef& input, const Call& call, const ConvolutionOperands& options) {
  const Convolution convolution(input, call, options);
  return options.transposed ? convolution.transposed() : convolution.forward();
}

/// For the ops that are named for their number of spatial dimensions, whose batch dimension is optional.
Operand convolveIn(int64_t dimensions, const Call& call, const ConvolutionOperands& options) {
  const StageRef input = call[0].tensor();
  if (input.rank() == dimensions + 2) return convolve(input, call, options);
  if (input.rank() != dimensions + 1) {
    fail("expected an input of rank {} or {}, not {}", dimensions + 1, dimensions + 2, str(input.shape()));
  }
  return call.op("aten::squeeze",
                 {convolve(call.op("aten::unsqueeze", {input, 0}).tensor(), call, options), 0});
}

}  // namespace

void registerConvolutions(Registrar& ops) {
  const auto add = [&](std::string_view op, std::string_view parameters, Lower lower) {
    ops.add(fmt::format("aten::{}(Tensor input, Tensor weight, Tensor? bias{})", op, parameters),
            OpClass::Contraction, std::move(lower));
  };
  for (const int dimensions : {1, 2, 3}) {
    for (const char* padding : {"int[] padding=0", "str padding='valid'"}) {
      add(fmt::format("conv{}d", dimensions),
          fmt::format("=None, int[] stride=1, {}, int[] dilation=1, int groups=1", padding),
          [=](const Call& call) {
            return convolveIn(dimensions, call, {call[3], call[4], call[5], call[6].integer()});
          });
    }
    add(fmt::format("conv_transpose{}d", dimensions),
        "=None, int[] stride=1, int[] padding=0, int[] output_padding=0, int groups=1, int[] dilation=1",
        [=](const Call& call) {
          return convolveIn(dimensions, call, {call[3], call[4], call[7], call[6].integer(), true, call[5]});
        });
  }
  add("_convolution_mode", ", int[] stride, str padding, int[] dilation, int groups", [](const Call& call) {
    return convolve(call[0].tensor(), call, {call[3], call[4], call[5], call[6].integer()});
  });

  const std::string general =
      ", int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int groups";
  const auto lower = [](const Call& call) {
    return convolve(call[0].tensor(), call,
                    {call[3], call[4], call[5], call[8].integer(), call[6].boolean(), call[7]});
  };
  add("convolution", general, lower);
  add("_convolution",
      general + ", bool benchmark, bool deterministic, bool cudnn_enabled, bool allow_tf32=False", lower);
}

}  // namespace frit
