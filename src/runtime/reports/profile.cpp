#include "runtime/reports/profile.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "runtime/reports/explain.h"

namespace frit {
namespace {

constexpr size_t kMinProfiledCalls = 5;

double medianOf(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Sets `stepTimes` while it lives.
struct Recording {
  Recording() { stepTimes = &times; }
  Recording(const Recording&) = delete;
  ~Recording() { stepTimes = nullptr; }

  std::vector<StepTime> times;
};

StepProfile describeStep(const StepTime& time) {
  const Launch launch = time.job->schedule.launches()[time.launch];
  StepProfile step{fmt::format("{}", fmt::join(opNames(*time.job, launch), ", ")), loopText(launch),
                   time.method.name};
  for (const FusedKernel& kernel : launch) {
    if (kernel.kind == FusedKernel::Kind::Contraction)
      step.flops += 2 * static_cast<double>(numel(kernel.extents));
  }
  step.bytes = static_cast<double>(bytesMoved(time.job->schedule, launch));
  return step;
}

}  // namespace

Profile profile(const Graph& graph, Arguments inputs, double seconds) {
  const auto since = [](StepTime::Clock::time_point start,
                        StepTime::Clock::time_point end = StepTime::Clock::now()) {
    return std::chrono::duration<double>(end - start).count();
  };
  std::shared_ptr<CompiledFusion> fusion;
  std::vector<Tensor> outputs;
  {
    const Recording recording;
    fusion = FusionCompiler().getOrCompile(graph, inputs);
    outputs = fusion->run(inputs);
    fusion->launch(inputs, outputs);
  }
  Profile result;
  std::map<std::pair<const BackendJob*, size_t>, size_t> numbers;
  std::vector<std::vector<double>> samples;
  std::vector<double> calls;
  for (const auto first = StepTime::Clock::now();
       calls.size() < kMinProfiledCalls || since(first) < seconds;) {
    const auto start = StepTime::Clock::now();
    fusion->launch(inputs, outputs);
    calls.push_back(since(start));

    const Recording recording;
    fusion->launch(inputs, outputs);
    result.timeline.clear();
    for (const StepTime& time : recording.times) {
      const auto [entry, isNew] = numbers.try_emplace({time.job.get(), time.launch}, result.steps.size());
      if (isNew) result.steps.push_back(describeStep(time)), samples.emplace_back();
      samples[entry->second].resize(calls.size());
      samples[entry->second].back() += since(time.start, time.end);
      result.timeline.push_back({entry->second, since(recording.times[0].start, time.start),
                                 since(recording.times[0].start, time.end)});
    }
  }
  std::vector<double> turns(result.steps.size());
  for (const StepRun& run : result.timeline) ++turns[run.step];
  for (size_t step = 0; step < samples.size(); ++step) {
    result.steps[step].seconds = medianOf(samples[step]);
    result.steps[step].flops *= turns[step];
    result.steps[step].bytes *= turns[step];
  }
  result.callSeconds = medianOf(calls);
  return result;
}

}  // namespace frit
