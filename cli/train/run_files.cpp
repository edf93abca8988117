#include "train/run_files.hpp"

#include <zlib.h>

#include <backplane/abi/path.hpp>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>

#include "run/labels.hpp"

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

bool has_contents(const std::string& path) {
  return fs::is_regular_file(to_path(path)) && !fs::is_empty(to_path(path));
}

bool is_checkpoint(const std::string& path) {
  return bp_checkpoint_get_note(path.c_str(), nullptr, 0, nullptr) == BP_OK;
}

void require_writable(const std::string& path) {
  if (fs::exists(to_path(path)) && !fs::is_regular_file(to_path(path))) {
    fail(BP_BAD_FILE, "cannot write ", path, ": it exists and is not a regular file");
  }
  const std::string trial = concat(to_utf8(fs::weakly_canonical(fs::absolute(to_path(path)))), '.',
                                   std::random_device()(), ".partial");
  if (!std::ofstream(trial, std::ios::app)) {
    fail(BP_BAD_FILE, "cannot write ", path, ": ", std::strerror(errno));
  }
  fs::remove(to_path(trial));
}

}  // namespace

std::uint64_t fingerprint(const std::string& path) {
  if (!has_contents(path)) return 0;
  std::ifstream file(path, std::ios::binary);
  uLong crc = 0;
  for (char block[1 << 16]; file.read(block, sizeof block).gcount() > 0;) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(block),
                  static_cast<std::size_t>(file.gcount()));
  }
  return fs::file_size(to_path(path)) << 32 | crc;
}

RunFiles::RunFiles(std::string output, std::string checkpoint, bool resumes, bool overwrites,
                   RunState& state)
    : output_(std::move(output)),
      checkpoint_(std::move(checkpoint)),
      owns_checkpoint_(resumes),
      overwrites_(overwrites) {
  require_writable(output_);
  require_writable(checkpoint_);
  if (overwrites) state.output_fingerprint = fingerprint(output_);
  require_own_checkpoint();
  require_own_output(state);
}

void RunFiles::require_own_checkpoint() const {
  if (owns_checkpoint_ || overwrites_ || !has_contents(checkpoint_)) return;
  fail(BP_BAD_FILE, "the checkpoint would replace ", checkpoint_, "; add ",
       is_checkpoint(checkpoint_) ? "--resume to go on from it or " : "",
       "--overwrite to replace it, or choose another --output or --checkpoint");
}

void RunFiles::require_own_output(const RunState& state) const {
  if (overwrites_ || !has_contents(output_) || fingerprint(output_) == state.output_fingerprint) {
    return;
  }
  fail(BP_BAD_FILE, "the trained model would replace ", output_, ", which this run did not write; ",
       "add --overwrite to replace it, or choose another --output");
}

void RunFiles::save(const Trainer& trainer, const RunState& state) {
  // Another run may have taken the name since this one began.
  require_own_checkpoint();
  // A trainer refuses to replace another program's weights.
  if (!owns_checkpoint_ && has_contents(checkpoint_) && !is_checkpoint(checkpoint_)) {
    fs::remove(fs::canonical(to_path(checkpoint_)));
  }
  trainer.save(checkpoint_, to_note(state));
  owns_checkpoint_ = true;
}

void RunFiles::finish(const Trainer& trainer, const std::vector<std::string>& labels,
                      RunState& state) {
  require_own_output(state);
  if (labels.empty()) {
    trainer.export_onnx(output_);
  } else {
    with_labels(trainer.model(), labels).save(output_);
  }
  state.output_fingerprint = fingerprint(output_);
  save(trainer, state);
}

}  // namespace backplane::cli
