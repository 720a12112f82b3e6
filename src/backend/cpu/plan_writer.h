// Collects the steps of a CPU plan, with their tables, kernels and memory. See templates/cpu/run/step.h.
#pragma once

#include <cstring>
#include <functional>
#include <unordered_map>

#include "backend/backend.h"
#include "backend/cpu/abi.h"
#include "base/weight.h"
#include "jit/host_compiler.h"

namespace frit::cpu {

/// A kernel that steps call. Its source is printed only if no cache in memory has it.
struct KernelRequest {
  Digest key;
  std::function<KernelSource()> print;
  bool fillsForm = false;  ///< A derivation calls it.
};

/// A step that fills a form of a weight. It runs once, before any plan that reads the form.
struct Derivation {
  Tensor weight;
  Digest recipe;
  int64_t bytes = 0;
  std::shared_ptr<DerivedForm> form;
  run::Step step;
  int64_t scratchBytes = 0;
};

/// All that a call needs, but for the kernels' code.
struct StepList {
  std::vector<run::Step> steps;
  std::vector<int64_t> words;
  std::vector<std::string> failures;
  int64_t workspaceBytes = 0;
  int64_t scratchBytes = 0;  ///< For each thread.
};

struct Choice;

class PlanWriter {
 public:
  using Adapt = std::function<void(const FusedKernel&, Choice&)>;

  PlanWriter(const BackendJob& job, const HostTarget& target);

  /// The steps of one launch share their temporary and scratch memory with those of no other.
  void startLaunch();
  template <class Details>
  void addStep(run::Step::Kind kind, const Details& details, run::Span tasks, bool parallel) {
    plan.steps.push_back({kind, list(&details, 1).start, tasks, parallel ? 1 : 0});
    hasTeam |= parallel && !isDeriving_;
  }

  template <class T>
  run::List<T> list(const T* items, size_t count) {
    const int64_t start = std::ssize(plan.words);
    plan.words.resize(start + ceilDivide(count * sizeof(T), sizeof(int64_t)));
    if (count > 0) std::memcpy(plan.words.data() + start, items, count * sizeof(T));
    return {start, static_cast<int64_t>(count)};
  }
  template <class T>
  run::List<T> list(const std::vector<T>& items) {
    return list(items.data(), items.size());
  }

  int64_t kernel(const Digest& key, std::function<KernelSource()> print);
  /// Numbers a kernel's checks, and returns the first number.
  int64_t failures(const std::vector<Failure>& checks);
  /// Reserves memory of each thread, and returns its offset.
  int64_t scratch(int64_t bytes);
  run::BandBases::Room roomForBases();
  /// Reserves memory that the threads share.
  run::Place temporary(int64_t bytes);
  /// Where a form starts. For an index, the offset is its value.
  run::Place place(const Form& form, DType dtype) const;
  /// The form of a constant that `recipe` names. If no plan has made it yet, `fill` must add the one
  /// Preparation that writes it.
  run::Place derive(const Tensor& weight, const Digest& recipe, int64_t bytes,
                    const std::function<void(run::Place)>& fill);

  const Buffer& buffer(const Form& form) const { return job.schedule.buffers[form.buffer]; }
  /// Whether only a few rows of its buffer exist at a time, in a thread's scratch memory.
  bool isBand(const Form& form) const {
    return form.buffer == banded || buffer(form).kind == Buffer::Kind::Band;
  }
  int lanes(DType dtype) const { return target.vectorBytes / static_cast<int>(elementSize(dtype)); }

  const BackendJob& job;
  const HostTarget& target;
  StepList plan;
  std::vector<KernelRequest> kernels;
  std::vector<Derivation> derivations;
  bool hasTeam = false;       ///< Some step so far is parallel.
  std::optional<int> banded;  ///< A temporary that this launch treats as its first band.
  /// If set, it says where a built library keeps some constant bytes, as an offset from kWeightsBase. Every
  /// form must be filled by then.
  std::function<int64_t(const char* bytes, int64_t count)> keep;
  /// If set, it sees each loop kernel's choice, and may put another in its place.
  Adapt adapt;

 private:
  run::Place constant(const void* data, int64_t begin, int64_t end) const;

  bool isDeriving_ = false;
  std::unordered_map<Digest, int64_t, DigestHash> numbers_;
  int64_t scratchEnd_ = 0;
  int64_t temporaryEnd_ = 0;
};

/// A form whose buffer is this lies in the plan's words, and its offset counts bytes.
constexpr int kWordsBuffer = -2;

}  // namespace frit::cpu
