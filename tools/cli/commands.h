// The commands of `frit`. Each prints on stdout, and fails by throwing.
#pragma once

#include <frit/graph.h>

#include <string>
#include <vector>

namespace frit::cli {

/// What `run`, `explain` and `bench` work on.
struct Request {
  std::string graph;
  std::vector<std::string> files;
  std::vector<std::string> weights;
  std::vector<std::string> settings;  ///< Each is NAME=VALUE.
  Device device;
  Precision precision = Precision::Exact;
};

enum class Explanation { Groups, Source, Dot };

/// Prints a summary if `output` is empty.
void run(const Request& request, const std::string& output);
void explain(const Request& request, Explanation explanation, const std::string& arch);
void bench(const Request& request, bool json);
/// Saves a trace unless `trace` is empty.
void benchSteps(const Request& request, bool table, bool json, const std::string& trace);

void printOps();
void printOpsAsMarkdown();
void doctor();
void cache(bool clear);

}  // namespace frit::cli
