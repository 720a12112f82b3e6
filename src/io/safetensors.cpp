// The safetensors format: the length of a JSON header, that header, and the data of each tensor.
#include "io/safetensors.h"

#include <fmt/format.h>
#include <frit/io.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "base/dtype.h"
#include "base/quote.h"
#include "base/tensor.h"
#include "io/file.h"

namespace frit {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxJsonBytes = 16 << 20;  // room for 100,000 tensors
constexpr std::string_view kMetadataKey = "__metadata__";
/// In the order of DType. The format has no quantized dtypes.
constexpr std::array<std::string_view, 10> kSafetensorsCodes = {"BOOL", "U8",  "I8",   "I16", "I32",
                                                                "I64",  "F16", "BF16", "F32", "F64"};

struct Entry {
  std::string key;
  std::string code;
  std::optional<DType> dtype;  ///< None if Frit lacks it.
  Shape sizes;
  std::pair<int64_t, int64_t> offsets;
};

/// The format's other dtypes, such as U32, C64 and F8_E4M3, are a letter and then a number of bits.
bool isFormatsCode(std::string_view code) {
  return code.find_first_of("UICF") == 0 && code.find_first_of("123456789") == 1;
}

Shape integersOf(const Json& object, const char* field) {
  const auto list = object.find(field);
  const auto isSize = [](const Json& item) { return item.is_number_unsigned() && item.get<int64_t>() >= 0; };
  if (list == object.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), isSize)) {
    fail("expected '{}' to be a list of sizes", field);
  }
  return list->get<Shape>();
}

Entry entryOf(const std::string& key, const Json& object) {
  return withContext(fmt::format("tensor {}", inQuotes(key)), [&]() -> Entry {
    const std::string code = object.value("dtype", "");
    const auto* known = std::find(kSafetensorsCodes.begin(), kSafetensorsCodes.end(), code);
    const bool isLacking = known == kSafetensorsCodes.end();
    if (isLacking && !isFormatsCode(code)) fail("dtype {} is not supported", inQuotes(code));
    const Shape sizes = integersOf(object, "shape");
    const Shape offsets = integersOf(object, "data_offsets");
    if (isLacking) {
      if (offsets.size() != 2 || offsets[1] < offsets[0]) fail("expected 'data_offsets' to be a span");
      return {key, code, std::nullopt, sizes, {offsets[0], offsets[1]}};
    }
    const auto dtype = static_cast<DType>(known - kSafetensorsCodes.begin());
    const int64_t bytes = bytesOf(sizes, dtype);
    if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
      fail("expected 'data_offsets' to span the {} bytes of shape {}", bytes, str(sizes));
    }
    return {key, code, dtype, sizes, {offsets[0], offsets[1]}};
  });
}

/// Takes each entry as the parser finishes it: a finished document would hide duplicate keys, and deep
/// nesting would have used its memory by then.
std::vector<Entry> parseEntries(const std::string& text) {
  using Event = Json::parse_event_t;
  std::vector<Entry> entries;
  std::set<std::string> keys;
  std::string key;
  const auto visit = [&](int depth, Event event, const Json& parsed) {
    const bool misplaced = (event == Event::object_start && depth > 1) ||
                           (event == Event::array_start && depth != 2) ||
                           (event == Event::value && depth < 2 && !(parsed.is_null() && key == kMetadataKey));
    if (misplaced) fail("bad header: expected an object that holds one flat object for each tensor");
    if (depth != 1) return true;
    if (event == Event::key) {
      key = parsed.get<std::string>();
      if (!keys.insert(key).second) fail("bad header: the key {} occurs twice", inQuotes(key));
    }
    if (event == Event::object_end && key != kMetadataKey) entries.push_back(entryOf(key, parsed));
    return event != Event::object_end;
  };
  try {
    std::ignore = Json::parse(text, visit);
  } catch (const Json::exception& error) {
    fail("bad header: {:.200}", error.what());
  }
  return entries;
}

std::vector<Entry> readEntries(io::InputFile& file) {
  const uint64_t length = file.readLength(8);
  if (length > kMaxJsonBytes) {
    fail("not a .safetensors file, or its header of {} bytes is past the limit of {}", length, kMaxJsonBytes);
  }
  std::vector<Entry> entries = parseEntries(file.readBytes(length, "the header"));
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.offsets < b.offsets; });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.offsets.first != end) {
      fail("tensor {} starts at offset {}, but the data before it ends at {}", inQuotes(entry.key),
           entry.offsets.first, end);
    }
    end = entry.offsets.second;
  }
  if (static_cast<uint64_t>(end) > file.remaining()) {
    fail("truncated: the data needs {} bytes, but {} are left", end, file.remaining());
  }
  return entries;
}

void writeSafetensors(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  // With the widest dtypes first, every tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, Tensor>> sorted(tensors.begin(), tensors.end());
  std::stable_sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) {
    return elementSize(a.second.dtype()) > elementSize(b.second.dtype());
  });
  Json header = Json::object();
  std::vector<Tensor> data;
  int64_t end = 0;
  for (const auto& [key, tensor] : sorted) {
    if (key == kMetadataKey) fail("the key {} is reserved", key);
    if (isQuantized(tensor.dtype())) fail("the .safetensors format has no dtype {}", name(tensor.dtype()));
    const int64_t begin = std::exchange(end, end + bytesOf(tensor));
    header[key] = {{"dtype", kSafetensorsCodes.at(static_cast<size_t>(tensor.dtype()))},
                   {"shape", tensor.sizes()},
                   {"data_offsets", {begin, end}}};
    data.push_back(tensor);
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error& error) {
    fail("keys must be UTF-8: {}", error.what());
  }
  text.resize(roundUp(std::ssize(text), 8), ' ');
  io::writeFile(path, io::lengthBytes(text.size(), 8) + text, data);
}

using NamedTensors = std::map<std::string, Tensor>;
using TakeTensor = Tensor (io::InputFile::*)(const Shape&, DType);

NamedTensors readSafetensors(const std::string& path, TakeTensor take) {
  return withContext(path, [&] {
    io::InputFile file(path);
    NamedTensors tensors;
    for (const Entry& entry : readEntries(file)) {
      if (entry.dtype) {
        tensors.emplace(entry.key, (file.*take)(entry.sizes, *entry.dtype));
        continue;
      }
      warnOnce(fmt::format("{}: leaving out tensor {}, as dtype {} is not supported", path,
                           inQuotes(entry.key), inQuotes(entry.code)));
      file.skip(entry.offsets.second - entry.offsets.first);
    }
    file.expectEnd();
    return tensors;
  });
}

/// The index of a sharded checkpoint is `{"weight_map": {TENSOR: FILE, ...}}`.
std::map<std::string, std::string> readShardIndex(const std::string& path) {
  io::InputFile file(path);
  if (file.remaining() > kMaxJsonBytes) fail("an index is past the limit of {} bytes", kMaxJsonBytes);
  try {
    return Json::parse(file.readBytes(file.remaining(), "the index")).at("weight_map");
  } catch (const Json::exception& error) {
    fail("bad index: {:.200}", error.what());
  }
}

NamedTensors readCheckpoint(const std::string& path, TakeTensor take) {
  if (!path.ends_with(".index.json")) return readSafetensors(path, take);
  std::map<std::string, NamedTensors> shards;
  NamedTensors tensors;
  for (const auto& [key, shard] : withContext(path, [&] { return readShardIndex(path); })) {
    if (shard.find('/') != std::string::npos)
      fail("{}: the shard {} is not in the same folder", path, inQuotes(shard));
    if (!shards.contains(shard))
      shards[shard] = readSafetensors(std::filesystem::path(path).replace_filename(shard), take);
    tensors.insert(shards[shard].extract(key));
  }
  return tensors;
}

}  // namespace

std::map<std::string, Tensor> loadSafetensors(const std::string& path) {
  return readCheckpoint(path, &io::InputFile::readTensor);
}

std::map<std::string, Tensor> io::mapSafetensors(const std::string& path) {
  return readCheckpoint(path, &io::InputFile::mapTensor);
}

void saveSafetensors(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  withContext(path, [&] { writeSafetensors(path, tensors); });
}

}  // namespace frit
