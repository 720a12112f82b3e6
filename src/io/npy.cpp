// NumPy's format: a magic string, a version, a header that is a Python dict, and the data.
#include "io/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <frit/io.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "base/quote.h"
#include "base/tensor.h"

namespace frit {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr uint64_t kMaxNpyHeaderBytes = 10'000;  // as in NumPy
constexpr std::array<std::pair<DType, std::string_view>, 9> kNpyCodes = {{
    {DType::Bool, "b1"},
    {DType::UInt8, "u1"},
    {DType::Int8, "i1"},
    {DType::Int16, "i2"},
    {DType::Int32, "i4"},
    {DType::Int64, "i8"},
    {DType::Float16, "f2"},
    {DType::Float32, "f4"},
    {DType::Float64, "f8"},
}};

struct NpyHeader {
  DType dtype;
  bool bigEndian;
  bool fortranOrder;
  Shape sizes;
};

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader run() {
    std::optional<std::string_view> descr;
    std::optional<bool> fortranOrder;
    std::optional<Shape> sizes;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = readString("a key");
      expect(":");
      if (key == "descr") {
        descr = readString("a plain dtype");
      } else if (key == "fortran_order") {
        fortranOrder = accept("True");
        if (!*fortranOrder) expect("False");
      } else if (key == "shape") {
        sizes = readShape();
      } else {
        fail("bad header: unknown key {}", inQuotes(key));
      }
      if (!sees("}")) expect(",");
    }
    if (!descr || !fortranOrder || !sizes) fail("bad header: expected 'descr', 'fortran_order' and 'shape'");
    return {dtypeOf(*descr), descr->starts_with('>'), *fortranOrder, *sizes};
  }

 private:
  static DType dtypeOf(std::string_view descr) {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    for (const auto& [dtype, known] : kNpyCodes) {
      if (code == known) return dtype;
    }
    fail("dtype {} is not supported", inQuotes(descr));
  }

  bool sees(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return rest_.starts_with(token);
  }

  bool accept(std::string_view token) {
    if (!sees(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(fmt::format("'{}'", token));
  }

  [[noreturn]] void expected(std::string_view what) const {
    fail("bad header: expected {}, found {}", what, inQuotes(rest_.substr(0, 16)));
  }

  std::string_view readString(std::string_view what) {
    const size_t end = sees("'") || sees("\"") ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) expected(what);
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape readShape() {
    Shape sizes;
    expect("(");
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc()) expected("a 64-bit size");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // from Python 2
      if (!sees(")")) expect(",");
    }
    return sizes;
  }

  std::string_view rest_;
};

NpyHeader readNpyHeader(io::InputFile& file) {
  if (file.remaining() < kNpyMagic.size() ||
      file.readBytes(kNpyMagic.size(), "the magic string") != kNpyMagic) {
    fail("not a .npy file");
  }
  const int version = static_cast<unsigned char>(file.readBytes(2, "the version")[0]);
  if (version < 1 || version > 3) fail(".npy version {} is not supported", version);
  const uint64_t length = file.readLength(version == 1 ? 2 : 4);
  if (length > kMaxNpyHeaderBytes)
    fail("a header of {} bytes is past the limit of {}", length, kMaxNpyHeaderBytes);
  return NpyHeaderParser(file.readBytes(length, "the header")).run();
}

void swapBytes(const Tensor& tensor) {
  const int64_t size = elementSize(tensor.dtype());
  auto* bytes = static_cast<char*>(tensor.data());
  for (int64_t index = 0; index < tensor.numel(); ++index) {
    std::reverse(bytes + index * size, bytes + (index + 1) * size);
  }
}

/// A row-major copy of a tensor whose memory is in fact column-major.
Tensor fromFortranOrder(const Tensor& tensor) {
  Shape strides = contiguousStrides({tensor.sizes().rbegin(), tensor.sizes().rend()});
  std::reverse(strides.begin(), strides.end());
  return contiguous(Tensor::wrap(tensor.data(), tensor.sizes(), strides, tensor.dtype(), {},
                                 std::make_shared<Tensor>(tensor)));
}

std::string npyHeaderOf(const Tensor& tensor) {
  const auto* code = std::find_if(kNpyCodes.begin(), kNpyCodes.end(),
                                  [&](const auto& entry) { return entry.first == tensor.dtype(); });
  if (code == kNpyCodes.end()) fail("the .npy format has no dtype {}", name(tensor.dtype()));
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 elementSize(tensor.dtype()) == 1 ? '|' : '<', code->second,
                                 fmt::join(tensor.sizes(), ", "), tensor.sizes().size() == 1 ? "," : "");
  const std::string start = std::string(kNpyMagic) + '\1' + '\0';
  const int64_t unpadded = std::ssize(start) + 2 + std::ssize(dict) + 1;
  dict += std::string(roundUp(unpadded, 64) - unpadded, ' ') + '\n';
  return start + io::lengthBytes(dict.size(), 2) + dict;
}

}  // namespace

Tensor io::readNpy(InputFile& file) {
  const NpyHeader header = readNpyHeader(file);
  const Tensor tensor = file.readTensor(header.sizes, header.dtype);
  file.expectEnd();
  if (header.bigEndian) swapBytes(tensor);
  return header.fortranOrder ? fromFortranOrder(tensor) : tensor;
}

Tensor loadNpy(const std::string& path) {
  return withContext(path, [&] {
    io::InputFile file(path);
    return io::readNpy(file);
  });
}

void saveNpy(const std::string& path, const Tensor& tensor) {
  withContext(path, [&] { io::writeFile(path, npyHeaderOf(tensor), {tensor}); });
}

}  // namespace frit
