// What the host tells the unfused kernel in place of a formula. Both sides compile this file.
// needs: params.h

namespace frit {

/// How many columns one operation takes at a time. A *register* holds a value for each of them.
constexpr i64 kRegisterColumns = 128;
constexpr i64 kRegisterBytes = kRegisterColumns * 8;

/// In place of a function: the next `number` operations run for each step along the reduced axes.
constexpr i64 kRepeat = -1;

struct Operation {
  i64 function;
  i64 result, a, b, c;  ///< Registers, or -1.
  i64 number;           ///< A slot, a failure, or the bits of a constant.
};

/// The kernel's scalars are this, and then the operations.
struct Listing {
  i64 operations;
  i64 slots;
  i64 registers;
};

}  // namespace frit
