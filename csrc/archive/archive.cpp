#include "archive/archive.h"

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <torch/headeronly/version.h>

#include "archive/admission.h"
#include "archive/records.h"
#include "ir/portable_path.h"
#include "ir/text.h"
#include "runtime/frozen_weights.h"
#include "system/checksum.h"
#include "values/cuda_library.h"
#include "values/error.h"

namespace torchscribe {
namespace {

constexpr std::string_view kFormatVersion = "1";

// The header starts with its own checksum, which covers all that follows the digits.
constexpr std::string_view kHeaderStart = R"({"__metadata__":{"torchscribe.header_checksum":")";
constexpr size_t kCoveredFrom = kHeaderStart.size() + kChecksumDigits;

std::string extra_file_prefix() { return c10::str(kReservedPrefix, "extra."); }

std::string data_checksum(const std::vector<safetensors::Entry>& entries) {
  std::vector<std::string_view> parts;
  for (const safetensors::Entry& entry : entries) parts.push_back(entry.bytes);
  return checksum_of_parts(parts);
}

// Tensors made here are ordinary ones, and no autograd history is recorded, whatever the caller's modes.
struct NeutralModes {
  c10::InferenceMode inference{false};
  c10::AutoGradMode grad{false};
};

// Gives every failure the class ArchiveError, and says what was being done.
template <typename Action>
auto explain(const std::string& doing, Action&& action) try {
  return action();
} catch (const ArchiveError& error) {
  throw ArchiveError(doing + ": " + error.what());
} catch (const IrError& error) {
  throw ArchiveError(doing + ": " + error.what());
} catch (const std::exception&) {
  throw ArchiveError(doing + ": " + current_error().message());
}

// A file that is ready to be written.
class Image {
 public:
  Image(const Executable& executable, const ExtraFiles& extra_files) : slots_(executable.slots()) {
    const NeutralModes modes;
    Program program = executable.program();
    check_operators(program);
    for (Location& location : program.locations) location.file = portable_path(location.file);
    const Json records = write_records(program, slots_, tensors_, entries_);
    for (const auto& [name, content] : extra_files) {
      entries_.push_back({extra_file_prefix() + name, c10::kByte, {static_cast<int64_t>(content.size())}, content});
    }
    safetensors::arrange(entries_);
    header_ = safetensors::make_header({{"torchscribe.header_checksum", std::string(kChecksumDigits, '0')},
                                        {"torchscribe.version", kFormatVersion},
                                        {"torchscribe.torch_version", TORCH_VERSION},
                                        {"torchscribe.data_checksum", data_checksum(entries_)},
                                        {"torchscribe.ir", print_program(program, Locations::Keep)},
                                        {"torchscribe.program", records.dump()}},
                                       entries_);
    header_.replace(kHeaderStart.size(), kChecksumDigits, checksum(std::string_view(header_).substr(kCoveredFrom)));
  }

  void write(const Sink& sink) const { safetensors::write(header_, entries_, sink); }

 private:
  std::vector<Slot> slots_;
  TensorWriter tensors_;
  std::vector<safetensors::Entry> entries_;
  std::string header_;
};

void check_header(const safetensors::File& file) {
  const bool starts_right = file.header.starts_with(kHeaderStart) && file.header.size() > kCoveredFrom;
  const Json* version = file.metadata.find("torchscribe.version");
  if (!version && !starts_right) throw ArchiveError("it is a safetensors file, but holds no torchscribe program");
  if (!starts_right ||
      file.header.substr(kHeaderStart.size(), kChecksumDigits) != checksum(file.header.substr(kCoveredFrom))) {
    throw ArchiveError("it is damaged, or another tool has rewritten it: the header does not match its checksum");
  }
  if (const std::string& found = file.metadata["torchscribe.version"].string(); found != kFormatVersion) {
    throw ArchiveError("it has format version " + found + ", and this torchscribe reads version " +
                       std::string(kFormatVersion));
  }
}

Archive read(Buffer buffer, const LoadOptions& options) {
  load_torch_cuda_if_usable();
  const NeutralModes modes;
  const safetensors::File file = safetensors::parse(std::move(buffer));
  check_header(file);
  if (options.verify && file.metadata["torchscribe.data_checksum"].string() != data_checksum(file.entries)) {
    throw ArchiveError("it is damaged: the weights do not match their checksum");
  }

  Program program =
      explain("its program is invalid", [&] { return parse_program(file.metadata["torchscribe.ir"].string()); });
  check_operators(program);
  read_records(Json::parse(file.metadata["torchscribe.program"].string()), file, options.device, program);
  if (program.modules.empty() && !program.find_method("forward")) throw ArchiveError("it holds no function to call");
  seal_constants(program.slots);
  Archive archive{explain("its program is invalid", [&] { return Executable::create(std::move(program)); })};
  const std::string prefix = extra_file_prefix();
  for (const safetensors::Entry& entry : file.entries) {
    if (entry.name.starts_with(prefix)) archive.extra_files.emplace(entry.name.substr(prefix.size()), entry.bytes);
  }
  discard(file.header);  // the weights keep the buffer alive
  return archive;
}

}  // namespace

void save_archive(const Executable& executable, const std::string& path, const ExtraFiles& extra_files) {
  explain("cannot save " + path, [&] {
    const Image image(executable, extra_files);
    replace_file(path, [&](const Sink& sink) { image.write(sink); });
  });
}

void write_archive(const Executable& executable, const ExtraFiles& extra_files, const Sink& write) {
  explain("cannot save the program", [&] { return Image(executable, extra_files); }).write(write);
}

Archive load_archive(const std::string& path, const LoadOptions& options) {
  return explain("cannot load " + path, [&] { return read(read_whole_file(path, options.map), options); });
}

Archive read_archive(std::string_view bytes, const LoadOptions& options) {
  return explain("cannot load the program", [&] { return read(copy_bytes(bytes), options); });
}

}  // namespace torchscribe
