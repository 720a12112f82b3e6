// Prints the instructions of a CPU kernel, choosing for each load and store the form that its lanes allow.
#pragma once

#include <string>
#include <vector>

#include "backend/cpu/loops/tuning.h"
#include "emit/printer.h"

namespace frit::cpu {

/// Which part of templates/cpu/lanes.cpp is being printed.
enum class Part : uint8_t { Main, Tail };

class StatementPrinter : public Printer {
 public:
  StatementPrinter(const Kernel& code, const Tuning& tuning, const std::vector<Origin>& origins)
      : Printer(code, vectorValues(code, tuning), origins), code_(code), tuning_(tuning) {}

  /// The copies of each vector that a part holds.
  std::vector<int> copies(Part part) const;
  /// The lines for an instruction other than a Reduce or a Carry, for all its copies.
  std::string statement(ValueNumber value, Part part);
  /// Defines the pointer or index of an instruction's slot at the start of row j of `addresses`.
  std::string pointer(ValueNumber value, const char* addresses) const;
  /// The same for the pointer that `prefetch` uses.
  std::string pointerAhead(ValueNumber value, const char* addresses) const;
  std::string prefetch(ValueNumber value, Part part) const;
  /// Moves a Transposed slot's elements into its tile or out of it, for the rows or steps `first` to `last`.
  std::string transposition(ValueNumber value, const char* first, const char* last) const;

 private:
  std::string position(const Instruction& instruction, int copy) const;
  std::string address(const Instruction& instruction, int copy) const;
  std::string offsets(const Instruction& instruction, int copy) const;
  std::string mask(ValueNumber guard, int copy, Part part) const;
  std::string load(ValueNumber value, int copy, Part part) const;
  std::string store(const Instruction& instruction, int copy, Part part) const;
  std::string shortened(ValueNumber value, int copy) const;
  std::string check(ValueNumber value, int copy, Part part);

  const Kernel& code_;
  const Tuning& tuning_;
};

}  // namespace frit::cpu
