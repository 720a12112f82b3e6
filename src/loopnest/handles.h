// The way between the public handles and what they hold.
#pragma once

#include <frit/te.h>

#include "loopnest/statement.h"

namespace frit::te {

struct Handles {
  enum BuiltIn : uint8_t { kOwn, kSum, kMaximum, kMinimum, kDot };

  static Expr open(const ExprHandle& handle) {
    return Expr(std::static_pointer_cast<const Node>(handle.impl_));
  }
  static ExprHandle wrap(const Expr& value) { return ExprHandle(std::shared_ptr<const void>(value.node())); }
  static VarHandle variable(const loopnest::SymbolRef& symbol) {
    return VarHandle(wrap(loopnest::read(symbol)));
  }

  static loopnest::SymbolRef open(const BufHandle& handle) {
    return std::static_pointer_cast<const loopnest::Symbol>(handle.impl_);
  }
  static BufHandle buffer(const loopnest::SymbolRef& symbol) { return BufHandle(symbol); }
  static Tensor tensor(const loopnest::SymbolRef& symbol) { return Tensor(buffer(symbol)); }

  static int64_t open(StmtHandle handle) { return handle.id_; }
  static ForHandle loop(int64_t id) {
    ForHandle handle;
    handle.id_ = id;
    return handle;
  }

  static const loopnest::Nest& open(const LoopNest& nest) {
    return *static_cast<const loopnest::Nest*>(nest.impl_.get());
  }

  static Reducer reducer(BuiltIn builtIn);
  /// Fills in all of a definition but its axes and term.
  static void reduceWith(const Reducer& reducer, const Expr& initial, loopnest::Definition& definition);
  static Expr call(const Body& body, const std::string& tensor, const std::vector<loopnest::Axis>& axes);
};

}  // namespace frit::te
