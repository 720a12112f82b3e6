// The commands of `frit`. Each prints on stdout, and fails by throwing.
#pragma once

#include <frit/graph.h>

#include <map>
#include <string>
#include <vector>

namespace frit::cli {

/// What `run`, `explain`, `bench` and `build` work on.
struct Request {
  std::string graph;
  std::vector<std::string> files;
  std::vector<std::string> weights;
  std::vector<std::string> settings;  ///< Each is NAME=VALUE.
  Device device;
  Precision precision = Precision::Exact;
  std::map<std::string, std::vector<int64_t>> sizes;  ///< Of random data, for the inputs of these names.
};

struct BuildOptions {
  std::string folder;
  std::string name;
  std::vector<std::string> shapes;  ///< Each is NAME=RANGES.
  std::vector<std::string> targets;
};

enum class Explanation { Groups, Source, Dot };

/// Prints a summary if `output` is empty.
void run(const Request& request, const std::string& output);
void explain(const Request& request, Explanation explanation, const std::string& arch);
void bench(const Request& request, bool json);
/// Saves a trace unless `trace` is empty.
void benchSteps(const Request& request, bool table, bool json, const std::string& trace);
void build(Request request, const BuildOptions& options);
/// An ONNX model's own names, where each of its outputs is one tensor, and otherwise output0 and so on.
std::vector<std::string> outputNames(const std::string& path, size_t count);

void printOps();
void printOpsAsMarkdown();
void doctor();
void cache(bool clear);

}  // namespace frit::cli
