#include "lower/cuts.h"

#include <algorithm>

#include "base/error.h"
#include "lower/lower_op.h"
#include "lower/values/known.h"
#include "lower/values/movement.h"

namespace frit {
namespace {

/// Each value becomes an operand, and a word of every later plan's key.
constexpr int64_t kMaxValuesRead = 1 << 20;

std::vector<ValueType> typesInAnswer(const Shape& words) {
  std::vector<ValueType> types;
  for (auto word = words.begin(); word != words.end(); word += 2 + word[1])
    types.push_back({{word + 2, word + 2 + word[1]}, static_cast<DType>(word[0])});
  return types;
}

/// What lowering a loop's first step says of its results.
struct Forecast {
  std::vector<ValueType> results;  ///< Empty if the body has an open cut.
  bool certain = false;
  bool goesOn = false;  ///< The condition is true whatever the data.
};

Forecast forecastLoop(const Loop& loop, const LoopOperands& operands, std::optional<int64_t> steps,
                      bool guesses) {
  Operand::List arguments;
  const auto addArgument = [&](const StageRef& like, const Shape& shape) {
    arguments.emplace_back(inputStage(static_cast<int>(arguments.size()), like.dtype(), shape,
                                      contiguousStrides(shape), like->quantization));
  };
  addArgument(operands.steps.tensor(), {});
  for (const StageRef& tensor : operands.carried) addArgument(tensor, tensor.shape());
  for (const StageRef& tensor : operands.sliced)
    addArgument(tensor, {tensor.shape().begin() + 1, tensor.shape().end()});
  for (const StageRef& tensor : operands.captured) addArgument(tensor, tensor.shape());
  Cuts cuts{.guesses = guesses};
  const Program body = lowerBody(loop, arguments, cuts);
  if (cuts.open && !guesses) return {};

  Forecast forecast{.certain = !cuts.open};
  if (loop.conditional) {
    const std::optional<std::vector<Scalar>> goesOn = knownElements(body.outputs[0]);
    forecast.goesOn = goesOn && goesOn->front().integer() != 0;
    if (!forecast.goesOn) steps.reset();
  }
  for (const StageRef& output : std::span(body.outputs).subspan(loop.conditional ? 1 : 0)) {
    const size_t number = forecast.results.size();
    Shape& shape = forecast.results.emplace_back(ValueType{output.shape(), output.dtype()}).shape;
    forecast.certain = forecast.certain && (number < loop.carried ? shape == operands.carried[number].shape()
                                                                  : steps.has_value());
    if (number >= loop.carried) shape[0] = numel({steps.value_or(1), shape[0]});
  }
  return forecast;
}

}  // namespace

Program lowerBody(const Loop& loop, const Operand::List& arguments, Cuts& cuts) {
  Program program;
  program.file = loop.file;
  Lowering lowering(program, loop.device, true, &cuts);
  lowering.whereabouts = [&](bool) { return Whereabouts{loop.origin}; };
  for (const Operand& argument : arguments) lowering.admit(argument);
  try {
    const Operand given = loop.body(Call(lowering, arguments));
    for (const Operand& result : given.isList() ? given.list() : Operand::List{given})
      program.outputs.push_back(lowering.aliases().current(result).tensor());
  } catch (const OpenCut&) {
    return program;
  }
  const std::span<const StageRef> results = std::span(program.outputs).subspan(loop.conditional ? 1 : 0);
  for (size_t number = 0; number < loop.carried; ++number) {
    const StageRef before = arguments[1 + number].tensor();
    if (results[number].dtype() != before.dtype() || results[number].rank() != before.rank()) {
      fail("a carried value must keep its dtype and rank, but {} {} becomes {} {}", name(before.dtype()),
           str(before.shape()), name(results[number].dtype()), str(results[number].shape()));
    }
  }
  if (std::ranges::any_of(results, isQuantized, &StageRef::dtype))
    fail("a loop cannot give a quantized tensor");
  lowering.commit(Operand::List(program.outputs.begin(), program.outputs.end()), loop.origin.op,
                  loop.origin.line, loop.origin.label);
  return program;
}

void Lowering::prepareToCut() {
  if (cuts_ == nullptr) fail("it depends on data, and needs a plan with segments");
  // All the lowerings of a call must ask the same questions, so none may start without aliases.
  aliases_.require();
}

void Lowering::addCut(Cut cut) {
  // A cut before the last answer has been run. Its stages are still numbered, as they were then.
  const bool isNew = answered_ == cuts_->answers.size();
  Whereabouts place = whereabouts(isNew);
  uncommitted_.insert(uncommitted_.end(), cut.operands.begin(), cut.operands.end());
  uncommitted_.insert(uncommitted_.end(), cut.live.begin(), cut.live.end());
  commit({}, place.origin.op, place.origin.line, place.origin.label);
  if (!isNew) return;
  for (const Operand& value : place.live) gatherTensors(value, cut.live);
  for (const WriteBack& write : aliases_.writeBacks()) cut.live.push_back(write.value);
  for (StageRef& tensor : cut.live) tensor = aliases_.latestOfBase(tensor);
  cuts_->made.push_back(std::move(cut));
}

const Shape* Lowering::nextAnswer() {
  if (answered_ < cuts_->answers.size()) return &cuts_->answers[answered_++];
  cuts_->open = true;
  if (!cuts_->guesses) throw OpenCut();
  return nullptr;
}

std::vector<Scalar> Lowering::valuesOf(const StageRef& tensor, std::vector<StageRef> live) {
  if (std::optional<std::vector<Scalar>> known = knownElements(tensor)) return std::move(*known);
  if (tensor.numel() > kMaxValuesRead)
    fail("cannot read more than {} values of a tensor at once", kMaxValuesRead);
  prepareToCut();
  const Origin origin = whereabouts(false).origin;
  commit(tensor, origin.op, origin.line, origin.label);
  std::vector<Scalar>& values = valuesRead_[tensor->id];
  if (!values.empty()) return values;
  addCut({.operands = {tensor}, .live = std::move(live)});
  if (const Shape* answer = nextAnswer()) {
    for (const int64_t bits : *answer) values.push_back({bits});
  } else {
    values.resize(tensor.numel(), convert(Scalar::ofInteger(1), DType::Int64, storageType(tensor.dtype())));
  }
  return values;
}

Number Lowering::numberOf(const StageRef& tensor) {
  const DType integer = tensor.dtype() == DType::Bool ? DType::Bool : DType::Int64;
  const DType dtype = isFloating(tensor.dtype()) ? DType::Float64 : integer;
  if (const std::optional<std::vector<Scalar>> known = knownElements(tensor))
    return {dtype, known->front(), true};
  hasNumbersFromData_ = true;
  const StageRef value =
      compute({}, [&](const Indices&) { return cast(tensor.load(Indices(tensor.rank())), dtype); });
  return {.dtype = dtype, .varying = true, .runtime = value.load({}), .read = this};
}

Scalar Lowering::read(const Number& number) {
  if (mayFollowFromData(number)) return valuesOf(Operand(number).tensor())[0];
  program_.readFloats = true;
  return number.value;
}

std::vector<StageRef> Lowering::runLoop(Loop loop, const LoopOperands& operands) {
  prepareToCut();
  loop.carried = operands.carried.size();
  loop.sliced = operands.sliced.size();
  loop.device = device_;
  loop.file = program_.file;
  loop.origin = whereabouts(false).origin;
  const StageRef given = operands.steps.tensor();
  std::optional<int64_t> steps;
  if (const auto known = knownElements(given)) steps = std::max<int64_t>(known->front().integer(), 0);
  const Forecast forecast = operands.results.empty() ? forecastLoop(loop, operands, steps, cuts_->guesses)
                                                     : Forecast{operands.results, true};
  if (forecast.certain) loop.results = forecast.results;
  if (!loop.conditional || (forecast.certain && forecast.goesOn)) loop.steps = steps;

  // A parameter, so that no kernel is compiled for the number of steps.
  Cut cut{.operands = {steps ? varyingInteger(*steps).tensor() : given}, .loop = std::move(loop)};
  for (const auto* tensors : {&operands.carried, &operands.sliced, &operands.captured})
    cut.operands.insert(cut.operands.end(), tensors->begin(), tensors->end());
  addCut(std::move(cut));
  const Shape* answer = forecast.certain ? nullptr : nextAnswer();
  std::vector<StageRef> results;
  for (const ValueType& type : answer != nullptr ? typesInAnswer(*answer) : forecast.results) {
    numel(type.shape);
    // A copy, so that the graph may write to it as to any new tensor.
    results.push_back(copyOf(inputStage(kFirstLoopResultArgument + loopResults_++, type.dtype, type.shape,
                                        contiguousStrides(type.shape))));
  }
  return results;
}

std::array<Expr, 2> Lowering::nextRandomKey() {
  if (cuts_ == nullptr) fail("it is random, and needs a plan that supplies a key");
  cuts_->random = true;
  const auto word = [](int number) {
    return cast(inputStage(kRandomKeyArgument + number, DType::Float64, {}, {}).load({}), DType::Int32);
  };
  return {word(0), word(1) + integerParameter(randomKeys_++, DType::Int32)};
}

}  // namespace frit
