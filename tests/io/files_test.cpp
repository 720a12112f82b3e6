#include <doctest/doctest.h>
#include <fcntl.h>
#include <frit/io.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/mapping.h"
#include "base/tensor.h"
#include "io/file.h"
#include "io/safetensors.h"
#include "jit/files.h"

namespace frit {
namespace {

using namespace std::string_literals;

std::string bytesIn(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()),
          static_cast<size_t>(tensor.numel() * elementSize(tensor.dtype()))};
}

/// Its bytes count up from 0, or alternate if they are bools.
Tensor counting(const Shape& sizes, DType dtype) {
  const Tensor tensor = emptyHost(sizes, dtype);
  for (int64_t byte = 0; byte < tensor.numel() * elementSize(dtype); ++byte) {
    static_cast<uint8_t*>(tensor.data())[byte] = byte % (dtype == DType::Bool ? 2 : 256);
  }
  return tensor;
}

void checkSame(const Tensor& actual, const Tensor& expected) {
  CHECK(actual.dtype() == expected.dtype());
  CHECK(actual.sizes() == expected.sizes());
  CHECK(bytesIn(actual) == bytesIn(expected));
}

std::string npy(const std::string& descr, const std::string& order, const std::string& shape,
                const std::string& data) {
  const std::string dict =
      "{'shape': " + shape + ", 'descr': " + descr + ", 'fortran_order': " + order + "}\n";
  return "\x93NUMPY\2\0"s + io::lengthBytes(dict.size(), 4) + dict + data;
}

std::string safetensors(const std::string& json, const std::string& data = "") {
  return io::lengthBytes(json.size(), 8) + json + data;
}

std::string entry(const std::string& key, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + key + R"(": {"dtype": ")" + dtype + R"(", "shape": )" + shape + R"(, "data_offsets": )" +
         offsets + "}";
}

struct Files {
  ScratchFolder folder;
  std::string path = folder.file("tensor");

  const std::string& holding(const std::string& bytes) const {
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  template <class Load>
  void checkRefused(const Load& load, const std::string& bytes, const std::string& cause) const {
    CAPTURE(bytes);
    CHECK_THROWS_WITH_AS(load(holding(bytes)), doctest::Contains((path + ": " + cause).c_str()), Error);
  }
};

TEST_CASE_FIXTURE(Files, "every dtype and kind of shape is read as it was saved") {
  std::map<std::string, Tensor> tensors;
  for (int code = 0; code <= static_cast<int>(DType::Float64); ++code) {
    for (const Shape& sizes : {Shape{}, Shape{3}, Shape{0, 2}, Shape{2, 1, 5}}) {
      const Tensor tensor = counting(sizes, static_cast<DType>(code));
      tensors.emplace(name(tensor.dtype()) + str(sizes) + "\"é", tensor);
      if (tensor.dtype() == DType::BFloat16) continue;
      saveNpy(path, tensor);
      checkSame(loadNpy(path), tensor);
    }
  }
  saveSafetensors(path, tensors);
  const std::map<std::string, Tensor> loaded = loadSafetensors(path);
  REQUIRE(loaded.size() == tensors.size());
  for (const auto& [key, tensor] : tensors) checkSame(loaded.at(key), tensor);
  saveSafetensors(path, {});
  CHECK(loadSafetensors(path).empty());
}

TEST_CASE_FIXTURE(Files, "saved files have the layout of the reference writers") {
  const Tensor bytes = counting({6}, DType::UInt8);
  const Tensor transposed = Tensor::wrap(bytes.data(), {3, 2}, {1, 3}, DType::UInt8);
  saveNpy(path, transposed);
  CHECK(readWholeFile(path) ==
        "\x93NUMPY\1\0v\0{'descr': '|u1', 'fortran_order': False, 'shape': (3, 2), }"s +
            std::string(58, ' ') + "\n\0\3\1\4\2\5"s);
  saveSafetensors(path, {{"a", transposed}, {"b", counting({}, DType::Int16)}});
  CHECK(readWholeFile(path) == safetensors(R"({"a":{"data_offsets":[2,8],"dtype":"U8","shape":[3,2]},)"
                                           R"("b":{"data_offsets":[0,2],"dtype":"I16","shape":[]}}     )",
                                           "\0\1\0\3\1\4\2\5"s));
}

TEST_CASE_FIXTURE(Files, "other writers' layouts") {
  CHECK(bytesIn(loadNpy(holding(npy("'|u1'", "True", "(2, 3)", "adbecf")))) == "abcdef");
  CHECK(bytesIn(loadNpy(holding(npy("'>i2'", "True", "(2L, 2L)", "bafedchg")))) == "abcdefgh");
  CHECK(bytesIn(loadNpy(holding(npy("\">f4\"", "True", "()", "dcba")))) == "abcd");
  CHECK(bytesIn(loadNpy(holding(npy("'|b1'", "False", "(3,)", "\0\2\xFF"s)))) == "\0\1\1"s);
  const auto tensors = loadSafetensors(holding(safetensors("{" + entry("unaligned", "F32", "[1]", "[1, 5]") +
                                                               R"(, "__metadata__": {"dtype": "x"}, )" +
                                                               entry("flag", "BOOL", "[]", "[0, 1]") + "}",
                                                           "\7abcd")));
  CHECK(bytesIn(tensors.at("unaligned")) == "abcd");
  CHECK(bytesIn(tensors.at("flag")) == "\1");
}

TEST_CASE_FIXTURE(Files, "bad .npy files") {
  checkRefused(loadNpy, "PK\3\4 a zip file", "not a .npy file");
  checkRefused(loadNpy, "\x93NUMPY\4\0"s, ".npy version 4");
  checkRefused(loadNpy, "\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s, "a header of 4294967295 bytes is past the limit");
  checkRefused(loadNpy, "\x93NUMPY\1\0\2\0{}"s, "bad header: expected 'descr'");
  checkRefused(loadNpy, npy("'|O'", "False", "()", ""), "dtype \"|O\" is not supported");
  checkRefused(loadNpy, npy("[('a', '<f4')]", "False", "()", ""), "bad header: expected a plain dtype");
  checkRefused(loadNpy, npy("'<f4'", "False", "(-1,)", ""), "negative size");
  checkRefused(loadNpy, npy("'<f4'", "False", "(99999999999999999999,)", ""),
               "bad header: expected a 64-bit size");
  checkRefused(loadNpy, npy("'<f4'", "False", "(4294967296, 4294967296)", ""),
               "shape [4294967296, 4294967296] is past");
  checkRefused(loadNpy, npy("'<f4'", "False", "(1000000000000,)", "abcd"), "truncated");
  checkRefused(loadNpy, npy("'<f4'", "False", "()", "abcdef"), "2 bytes follow");
  CHECK_THROWS_WITH_AS(loadNpy(folder.path()), doctest::Contains("Is a directory"), Error);
}

TEST_CASE_FIXTURE(Files, "bad .safetensors files") {
  const auto check = [&](const std::string& entries, const std::string& data, const std::string& cause) {
    checkRefused(loadSafetensors, safetensors("{" + entries + "}", data), cause);
  };
  const std::string first = entry("a", "U8", "[2]", "[0, 2]");
  checkRefused(loadSafetensors, "version https://git-lfs", "not a .safetensors file");
  checkRefused(loadSafetensors, safetensors("[]"), "bad header: expected an object");
  check(R"("a": 1)", "", "bad header: expected an object");
  check(R"("a": {"shape": )" + std::string(1000, '['), "", "bad header: expected an object");
  check(R"("a": {"dtype": 1})", "", "bad header");
  check("\"\xFF\": {}", "", "bad header");
  check(first + ", " + first, "ab", "bad header: the key \"a\" occurs twice");
  check(first + ", " + entry("b", "U8", "[2]", "[1, 3]"), "abc", "tensor \"b\" starts at offset 1");
  check(first + ", " + entry("b", "U8", "[1]", "[3, 4]"), "abcd", "tensor \"b\" starts at offset 3");
  check(first, "abc", "1 bytes follow");
  check(entry("a", "REAL", "[]", "[0, 1]"), "a", "tensor \"a\": dtype \"REAL\" is not supported");
  check(entry("a", "F32", "[2]", "[0, 4]"), "abcd",
        "tensor \"a\": expected 'data_offsets' to span the 8 bytes");
  for (const char* shape : {"[-1]", "[1.5]", "[18446744073709551615]", "null"}) {
    check(entry("a", "U8", shape, "[0, 1]"), "a", "tensor \"a\": expected 'shape' to be a list of sizes");
  }
  check(entry("a", "U8", "[1000000000000]", "[0, 1000000000000]"), "a", "truncated");
}

TEST_CASE_FIXTURE(Files, "every truncated file is refused") {
  const std::string array = npy("'<i2'", "False", "(2,)", "abcd");
  const std::string named = safetensors("{" + entry("a", "I16", "[2]", "[0, 4]") + "}", "abcd");
  for (size_t size = 0; size < array.size(); ++size) checkRefused(loadNpy, array.substr(0, size), "");
  for (size_t size = 0; size < named.size(); ++size)
    checkRefused(loadSafetensors, named.substr(0, size), "truncated");
}

TEST_CASE_FIXTURE(Files, "a failed save leaves the old file, and no other") {
  holding("old");
  const std::vector<std::string> before = namesIn(folder.path());
  const Tensor tensor = counting({10'000}, DType::Float32);
  CHECK_THROWS_WITH_AS(saveNpy(path, counting({}, DType::BFloat16)), doctest::Contains("no dtype bfloat16"),
                       Error);
  CHECK_THROWS_AS(saveSafetensors(path, {{"q", counting({}, DType::QUInt8)}}), Error);
  CHECK_THROWS_AS(saveSafetensors(path, {{"\xFF", tensor}}), Error);
  CHECK_THROWS_AS(saveSafetensors(path, {{"__metadata__", tensor}}), Error);

  // A limit on the size of files acts as a disk that fills up.
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit small{1000, original.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  CHECK_THROWS_WITH_AS(saveNpy(path, tensor), doctest::Contains("cannot write: File too large"), Error);
  setrlimit(RLIMIT_FSIZE, &original);
  std::signal(SIGXFSZ, handler);

  CHECK(readWholeFile(path) == "old");
  CHECK(namesIn(folder.path()) == before);
}

TEST_CASE_FIXTURE(Files, "a save removes what a killed one left, but not the draft of one that is running") {
  writeNewFile(folder.file(".frit-0000dead.tmp"), "half");
  writeNewFile(folder.file(".frit-0000beef.tmp"), "half");
  const Descriptor running(open(folder.file(".frit-0000beef.tmp").c_str(), O_RDONLY));
  REQUIRE(flock(running.number(), LOCK_EX) == 0);
  saveNpy(path, counting({2}, DType::Int8));
  CHECK(!std::filesystem::exists(folder.file(".frit-0000dead.tmp")));
  CHECK(std::filesystem::exists(folder.file(".frit-0000beef.tmp")));
}

TEST_CASE_FIXTURE(Files, "a tensor of a dtype that Frit lacks is left out") {
  const std::string entries =
      entry("a", "F8_E4M3", "[4]", "[0, 4]") + ", " + entry("b", "U8", "[2]", "[4, 6]");
  const auto tensors = loadSafetensors(holding(safetensors("{" + entries + "}", "abcdef")));
  REQUIRE(tensors.size() == 1);
  CHECK(bytesIn(tensors.at("b")) == "ef");
}

TEST_CASE_FIXTURE(Files, "a sharded checkpoint is read through its index") {
  const Tensor first = counting({3}, DType::Int8);
  const Tensor second = counting({2, 2}, DType::Float32);
  saveSafetensors(folder.file("1.safetensors"), {{"a", first}});
  saveSafetensors(folder.file("2.safetensors"), {{"b", second}});
  path = folder.file("model.safetensors.index.json");
  const auto tensors =
      loadSafetensors(holding(R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})"));
  checkSame(tensors.at("a"), first);
  checkSame(tensors.at("b"), second);
  checkRefused(loadSafetensors, R"({"weight_map": {"a": "../1.safetensors"}})", "the shard");
  checkRefused(loadSafetensors, R"({"weight_map": 1})", "bad index");
}

TEST_CASE_FIXTURE(Files, "large weights are mapped until they are dropped") {
  const std::map<std::string, Tensor> saved{{"large", counting({1 << 18}, DType::Int32)},
                                            {"small", counting({3}, DType::Int64)}};
  saveSafetensors(path, saved);
  const auto isMapped = [&] { return readWholeFile("/proc/self/maps").find(path) != std::string::npos; };
  auto mapped = io::mapSafetensors(path);
  CHECK(isMapped());
  saveSafetensors(path, {});
  for (const auto& [key, tensor] : mapped) releasePages(tensor);
  for (const auto& [key, tensor] : saved) checkSame(mapped.at(key), tensor);
  mapped.erase("large");
  CHECK(!isMapped());
}

TEST_CASE_FIXTURE(Files, "a save keeps a link and the file's permissions") {
  namespace fs = std::filesystem;
  const fs::perms ownerOnly = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(holding("old"), ownerOnly);
  fs::create_symlink(path, folder.file("link"));
  saveNpy(folder.file("link"), counting({2}, DType::Int8));
  CHECK(fs::is_symlink(folder.file("link")));
  CHECK(loadNpy(path).sizes() == Shape{2});
  CHECK(fs::status(path).permissions() == ownerOnly);
}

}  // namespace
}  // namespace frit
