// Protobuf's wire format: a message is a row of fields, each a key and then a value.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "base/error.h"

namespace frit::onnx::proto {

/// The low three bits of a key. The rest are the field's number.
enum class Wire : uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

constexpr uint64_t keyOf(int field, Wire wire) { return uint64_t(field) << 3 | static_cast<uint8_t>(wire); }

/// What is left to read of a message. After `next`, take the field's value or `skip` it.
class Message {
 public:
  explicit Message(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  uint64_t key() const { return key_; }
  Wire wire() const { return static_cast<Wire>(key_ & 7); }

  bool next() {
    if (empty()) return false;
    key_ = integer();
    if (key_ >> 3 == 0) failAsDamaged();
    return true;
  }

  /// Goes on to the next field with this key.
  bool next(uint64_t wanted) {
    for (; next(); skip()) {
      if (key_ == wanted) return true;
    }
    return false;
  }

  int64_t integer() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return static_cast<int64_t>(value);
    }
    failAsDamaged();
  }

  template <class T>
  T fixed() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::string_view text() { return take(integer()); }
  /// Also serves for packed numbers: take them until it is empty.
  Message inner() { return Message(text()); }

  void skip() {
    switch (wire()) {
      case Wire::Varint: integer(); break;
      case Wire::Fixed64: take(8); break;
      case Wire::Bytes: text(); break;
      case Wire::Fixed32: take(4); break;
      default: failAsDamaged();
    }
  }

 private:
  [[noreturn]] static void failAsDamaged() { fail("it is damaged, or is not an ONNX model"); }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) fail("it is cut short, or is not an ONNX model");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
  uint64_t key_ = 0;
};

}  // namespace frit::onnx::proto
