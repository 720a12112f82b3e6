// Finds what the planner of a built library will ask for, by planning as it will.
//
// Where there are few sizes it plans each. Elsewhere it draws sizes until they stop bringing new kernels, and
// gives every kernel a general twin, which serves the sizes whose tuning it did not meet. The unfused kernel
// serves the formulas that it did not meet, so the search decides only how fast a call is.
#include <fmt/ranges.h>

#include <chrono>
#include <set>

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <utility>
#include "aot/assumptions.h"
#include "aot/recorder.h"
#include "aot/signals.h"
#include "aot/sizes.h"
#include "backend/cpu/gemm/storage.h"
#include "backend/cpu/loops/unfused.h"
#include "base/error.h"
#include "base/tensor.h"
#include "runtime/fusion.h"

namespace frit::aot {
namespace {

/// So many plans of a large model take a few minutes.
constexpr double kMaxListedSizes = 4096;
/// Drawing ends after so many sizes in a row bring no new general kernel.
constexpr int64_t kQuietDraws = 300;
constexpr int64_t kMaxDraws = 3000;
/// It also ends once its plans have lowered so many nodes, which takes a minute or two.
constexpr int64_t kMaxLoweredNodes = 4'000'000;
/// A tuning that so many draws have not met is too rare to be worth its room in the library.
constexpr int64_t kTunedDraws = 100;
/// A draw that must run the model takes far longer, so it counts as so many.
constexpr int64_t kDrawsPerRun = 5;
/// What is tried for a size that depends on data, and for how many such cuts in a row.
constexpr Range kGuessedSizes{0, 8192};
constexpr size_t kMaxGuesses = 64;

std::string describe(const Sizes& sizes) {
  std::vector<std::string> shapes;
  for (const Shape& shape : sizes) shapes.push_back(str(shape));
  return fmt::format("{}", fmt::join(shapes, ", "));
}

/// The example's elements, repeated or cut along each dimension.
Tensor resized(const Tensor& example, const Shape& sizes) {
  const Tensor tensor = emptyHost(sizes, example.dtype());
  Shape position(sizes.size());
  for (int64_t to = 0; to < tensor.numel(); ++to, advance(position, sizes)) {
    int64_t from = 0;
    for (size_t dim = 0; example.numel() > 0 && dim < sizes.size(); ++dim)
      from += position[dim] % example.sizes()[dim] * example.strides()[dim];
    const DType dtype = storageType(example.dtype());
    writeElement(tensor.data(), dtype, to,
                 example.numel() > 0 ? readElement(example.data(), dtype, from) : Scalar{});
  }
  return tensor;
}

class Survey final : ConstantStore {
 public:
  Survey(const Build& build, Contents& contents)
      : build_(build), contents_(contents), space_(build.inputs), keys_(build.compilers.targets.size()) {
    contents.targets.resize(keys_.size());
    bundle_.graph = irOf(build.order.graph);
    for (const Input& input : build.inputs) bundle_.inputs.push_back(input.type);
  }

  void run() {
    // Plan the graph as the library will hold it: with its tensors in the weights file.
    const auto keep = std::bind_front(&WeightsFile::keep, &build_.weights);
    const std::string packed = pack(bundle_, keep);
    const std::span<const char> weights = build_.weights.map();
    const Assumptions assumptions(nullptr, weights);
    const ir::Graph graph = unpackBundle(packed.data(), weights.data(), tensors_).graph;
    fusion_ = std::make_unique<Fusion>(annotateForRecording(build_, graph,
                                                            standIns(build_.inputs, space_.largest()),
                                                            std::bind_front(&Survey::record, this), this));
    visitAll();
    for (size_t k = 0; k < keys_.size() && (!isComplete_ || space_.hasTies()); ++k)
      take(k, cpu::unfusedKernel());
    storeConstantsAndForms();
    for (const Port& output : contents_.outputs) bundle_.outputs.push_back(output.dtype);
    contents_.bundle = pack(bundle_, keep);
    for (size_t k = 0; k < keys_.size(); ++k) {
      const Target& target = build_.compilers.targets[k];
      contents_.targets[k].plan =
          pack(TargetBundle{target.toolchain.target, target.machine, keys_[k].ordered});
    }
  }

 private:
  struct Keys {
    std::vector<Digest> ordered;
    std::set<std::string> known;
  };
  struct Constant {
    std::shared_ptr<const Tensor> value;
    int64_t visits = 0;  ///< How many read it.
    int64_t lastVisit = -1;
  };

  void visitAll() {
    space_.untie([&](const Sizes& sizes) { return tryVisit(sizes, false); });
    isComplete_ = isComplete_ && space_.count() <= kMaxListedSizes;
    for (const Sizes& corner : {space_.largest(), space_.smallest()}) {
      if (!tryVisit(corner, false))
        fail("the model refuses the sizes {}: {}", describe(corner), lastRefusal_);
    }
    visitExamples();
    refusals_ = 0;
    for (int64_t number = 0; isComplete_ && static_cast<double>(number) < space_.count(); ++number)
      tryVisit(space_.nth(number), false);
    Counter& plans = counter("plans");
    const int64_t mostPlans = plans + kMaxLoweredNodes / (std::ssize(bundle_.graph.body.nodes) + 1);
    for (int64_t draws = 0, fruitful = 0;
         !isComplete_ && draws < std::min(fruitful + kQuietDraws, kMaxDraws) && plans < mostPlans;) {
      takesTuned_ = draws < kTunedDraws;
      const size_t before = twins_.size();
      draws += needsData_ ? kDrawsPerRun : 1;
      tryVisit(space_.draw(random_), needsData_);
      if (twins_.size() > before) fruitful = draws;
    }
    build_.order.progress(fmt::format("planned {} times, {}: {} kernels", visits_,
                                      isComplete_ ? "for every size" : "for sizes drawn at random",
                                      kernels_));
    if (refusals_ > 0)
      warnOnce(fmt::format("the model refuses {} of the sizes that were tried; the last: {}", refusals_,
                           lastRefusal_));
  }

  /// The examples are the only inputs that are known to make sense, so what depends on data runs on them.
  void visitExamples() {
    Sizes sizes = space_.smallest();
    for (size_t k = 0; k < sizes.size(); ++k) {
      const Input& input = build_.inputs[k];
      for (size_t dim = 0; dim < sizes[k].size(); ++dim)
        sizes[k][dim] =
            std::clamp(input.example.value().sizes()[dim], input.sizes[dim].least, input.sizes[dim].most);
    }
    if (!tryVisit(sizes, !isComplete_ && hasCuts_) && contents_.outputs.empty()) fail("{}", lastRefusal_);
  }

  bool tryVisit(const Sizes& sizes, bool runs) {
    SignalsHeld::check();
    ++visits_;
    if (const auto now = std::chrono::steady_clock::now(); now > lastReport_ + std::chrono::seconds(5)) {
      build_.order.progress(fmt::format("planned {} times so far: {} kernels", visits_, kernels_));
      lastReport_ = now;
    }
    std::erase_if(constants_, [&](const auto& entry) {
      return !isCommon(entry.second) && entry.second.lastVisit < visits_ - 2;
    });
    try {
      runs ? runOnExamples(sizes) : plan(standIns(build_.inputs, sizes), {}, nullptr);
      ++accepted_;
      return true;
    } catch (const Error& error) {
      if (isRecording_) throw;  // the fault is the build's, not the size's
      ++refusals_;
      lastRefusal_ = error.what();
      return false;
    }
  }

  /// Plans on past each cut whose answer is one truth value or one size.
  void plan(const std::vector<Argument>& arguments, std::vector<Shape> answers, const StoredStages* stored) {
    const Plan made = makePlan(fusion_->annotated(),
                               {.inputs = arguments, .answers = answers, .stored = stored}, folded_, nullptr);
    if (!made.segments.empty()) hasCuts_ = true;
    const bool loops =
        std::ranges::any_of(made.segments, [](const Segment& each) { return each.loop != nullptr; });
    if (loops || made.open) isComplete_ = false;
    needsData_ = needsData_ || loops;
    if (!made.open) return answers.empty() ? noteOutputs(made.outputs) : void();
    const ValueType& asked = made.segments.back().operands[0].type;
    if (made.segments.back().loop || numel(asked.shape) != 1 || isFloating(asked.dtype) ||
        answers.size() >= kMaxGuesses) {
      needsData_ = true;
      return;
    }
    answers.push_back({asked.dtype == DType::Bool ? static_cast<int64_t>(random_() % 2)
                                                  : drawSize(kGuessedSizes, random_)});
    try {
      plan(arguments, std::move(answers), &made.stored.value());
    } catch (const Error&) {  // no data may give that answer
      if (isRecording_) throw;
      needsData_ = true;
    }
  }

  void runOnExamples(const Sizes& sizes) {
    plan(standIns(build_.inputs, sizes), {}, nullptr);
    std::vector<Tensor> data;
    std::vector<Argument> arguments;
    for (size_t k = 0; k < sizes.size(); ++k) {
      const auto& [name, type, ranges, example] = build_.inputs[k];
      arguments.push_back(
          type.with(example ? data.emplace_back(resized(*example, sizes[k])).data() : nullptr, sizes[k]));
    }
    std::vector<ValueType> outputs;
    for (const Tensor& output : fusion_->run(arguments, nullptr))
      outputs.push_back({Shape(output.sizes().size(), -1), output.dtype()});
    noteOutputs(outputs);
  }

  void noteOutputs(const std::vector<ValueType>& outputs) {
    const bool isFirst = contents_.outputs.empty();
    if (isFirst) contents_.outputs.resize(outputs.size());
    for (size_t k = 0; k < std::min(outputs.size(), contents_.outputs.size()); ++k) {
      Port& port = contents_.outputs[k];
      const Shape& shape = outputs[k].shape;
      if (isFirst) port = {.dtype = outputs[k].dtype, .sizes = std::vector<Range>(shape.size())};
      for (size_t dim = 0; dim < std::min(shape.size(), port.sizes.size()); ++dim) {
        const Range size{shape[dim], shape[dim]};
        if (shape[dim] >= 0 || isFirst)
          port.sizes[dim] = shape[dim] >= 0 && (isFirst || port.sizes[dim] == size) ? size : kAnySize;
      }
    }
  }

  void record(const BackendJob& job) {
    isRecording_ = true;
    for (size_t k = 0; k < keys_.size(); ++k) {
      const Target& target = build_.compilers.targets[k];
      const cpu::NarrowedJob narrowed(job, target.toolchain.target);
      const int64_t before = kernels_;
      for (const bool isGeneral : {false, true}) {
        // Only a new kernel can have a new twin.
        if (isGeneral && (kernels_ == before || (space_.count() <= kMaxListedSizes && !mayCut()))) break;
        cpu::PlanWriter writer(narrowed.get(), target.toolchain.target);
        writer.adapt = [&](const FusedKernel& kernel, cpu::Choice& choice) {
          if (isGeneral ||
              (!takesTuned_ && !keys_[k].known.contains(keyOf(kernel.code, choice.tuning).hex())))
            choice.tuning = generalised(std::move(choice.tuning));
        };
        writeSteps(writer, target);
        forms_.insert(forms_.end(), writer.derivations.begin(), writer.derivations.end());
        for (const cpu::KernelRequest& kernel : writer.kernels) {
          if (isGeneral) twins_.insert(kernel.key.hex());
          take(k, kernel);
        }
      }
    }
    isRecording_ = false;
  }

  void take(size_t target, const cpu::KernelRequest& kernel) {
    if (!keys_[target].known.insert(kernel.key.hex()).second) return;
    keys_[target].ordered.push_back(kernel.key);
    contents_.targets[target].kernels.push_back(kernel.print());
    ++kernels_;
  }

  /// The first plan is recorded before it shows whether it has cuts.
  bool mayCut() const { return hasCuts_ || accepted_ == 0; }

  /// One that depends on the sizes, such as a slice of position embeddings, is left for the planner to fold.
  bool isCommon(const Constant& constant) const { return 2 * constant.visits > accepted_; }

  std::shared_ptr<const Tensor> find(const Digest& /*stage*/) override { return nullptr; }

  void note(const Digest& stage, const std::shared_ptr<const Tensor>& value) override {
    Constant& constant = constants_[stage];
    constant.value = value;
    if (std::exchange(constant.lastVisit, visits_) != visits_) ++constant.visits;
  }

  void storeConstantsAndForms() {
    std::map<std::pair<uint64_t, uint64_t>, Tensor> common;
    for (const auto& [stage, constant] : constants_) {
      if (isCommon(constant)) common.emplace(std::pair(stage.low, stage.high), *constant.value);
    }
    for (const auto& [stage, value] : common) {
      bundle_.folded.push_back({{stage.first, stage.second}, value});
      tensors_.push_back(value);
    }
    for (const cpu::Derivation& made : forms_) {
      // Copies of one Tensor, and no others, share their sizes.
      const auto owner =
          std::ranges::find(tensors_, &made.weight.sizes(), [](const Tensor& each) { return &each.sizes(); });
      if (owner == tensors_.end()) continue;
      const int64_t offset =
          build_.weights.keep(static_cast<const char*>(made.form->memory.get()), made.bytes);
      bundle_.forms.push_back({owner - tensors_.begin(), made.recipe, offset});
    }
  }

  const Build& build_;
  Contents& contents_;
  SizeSpace space_;
  Bundle bundle_;
  std::vector<Keys> keys_;       ///< For each target.
  std::set<std::string> twins_;  ///< The general kernels. With those, all other new ones are only faster.
  std::vector<Tensor> tensors_;
  std::unordered_map<Digest, Constant, DigestHash> constants_;
  std::vector<cpu::Derivation> forms_;
  FoldedConstants folded_;
  std::unique_ptr<Fusion> fusion_;

  std::mt19937_64 random_{};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a build is repeatable
  int64_t visits_ = 0, accepted_ = 0, refusals_ = 0, kernels_ = 0;
  std::string lastRefusal_;
  std::chrono::steady_clock::time_point lastReport_ = std::chrono::steady_clock::now();
  bool isComplete_ = true;  ///< Planning each size tells all that calls can need.
  bool takesTuned_ = true;
  bool hasCuts_ = false;
  bool needsData_ = false;  ///< Some plan goes on in a way that only running it can tell.
  bool isRecording_ = false;
};

}  // namespace

void planRanges(const Build& build, Contents& contents) { Survey(build, contents).run(); }

}  // namespace frit::aot
