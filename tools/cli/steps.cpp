// `frit bench --steps` and `--trace`.
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "inputs.h"
#include "io/file.h"
#include "runtime/reports/profile.h"

namespace frit::cli {
namespace {

constexpr double kProfiledSeconds = 1;

double totalSeconds(const Profile& profile) {
  double total = 0;
  for (const StepProfile& step : profile.steps) total += step.seconds;
  return total;
}

void printStepTable(const Profile& profile) {
  constexpr std::string_view kRow = "{:>4}  {:<15}{:>10}{:>7}{:>9}{:>7}  {}\n";
  fmt::print(kRow, "step", "method", "us", "share", "GFLOP/s", "GB/s", "ops");
  const double total = totalSeconds(profile);
  for (const StepProfile& step : profile.steps) {
    fmt::print(kRow, &step - profile.steps.data(), step.method, fmt::format("{:.1f}", step.seconds * 1e6),
               fmt::format("{:.1f}%", 100 * step.seconds / total),
               step.flops > 0 ? fmt::format("{:.0f}", step.flops / step.seconds / 1e9) : "",
               fmt::format("{:.1f}", step.bytes / step.seconds / 1e9), step.ops + ": " + step.loops);
  }
  fmt::print("\nThe steps add up to {:.1f} us. A call takes {:.1f} us.\n", total * 1e6,
             profile.callSeconds * 1e6);
}

void printStepJson(const Profile& profile) {
  nlohmann::ordered_json steps = nlohmann::ordered_json::array();
  for (const StepProfile& step : profile.steps) {
    steps.push_back({{"ops", step.ops},
                     {"loops", step.loops},
                     {"method", step.method},
                     {"seconds", step.seconds},
                     {"flops", step.flops},
                     {"bytes", step.bytes}});
  }
  fmt::print("{}\n", nlohmann::ordered_json{{"run_seconds", profile.callSeconds}, {"steps", steps}}.dump(2));
}

/// In the Trace Event format, which counts microseconds.
void saveTrace(const Profile& profile, const std::string& path) {
  nlohmann::json events = nlohmann::json::array();
  for (const auto& [number, start, end] : profile.timeline) {
    const StepProfile& step = profile.steps[number];
    events.push_back({{"name", step.ops},
                      {"cat", step.method},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", start * 1e6},
                      {"dur", (end - start) * 1e6},
                      {"args", {{"step", number}, {"loops", step.loops}}}});
  }
  withContext(path, [&] { io::writeFile(path, nlohmann::json{{"traceEvents", events}}.dump(), {}); });
}

}  // namespace

void benchSteps(const Request& request, bool table, bool json, const std::string& trace) {
  if (request.device.kind != Device::CPU) fail("--steps and --trace time the CPU only");
  const Job job = loadJob(request, Purpose::Run);
  const Profile measured = profile(job.graph, job.arguments, kProfiledSeconds);
  if (!trace.empty()) saveTrace(measured, trace);
  if (table) json ? printStepJson(measured) : printStepTable(measured);
}

}  // namespace frit::cli
