#include "generate/generator.hpp"

#include <bit>
#include <cstring>

#include "ir/text.hpp"

namespace backplane::nn {
namespace {

constexpr std::uint32_t max_rows = 4096;

ExecutionContext context_for(Device device, const Network& network,
                             const bp_generator_options& options) {
  const bp_session_options chosen{sizeof chosen, options.flags, options.precision, 0};
  const std::shared_ptr<Deployment> deployment =
      SessionObject(std::move(device), network, chosen).deployment();
  return {deployment, deployment->devices.primary().device.create_queue()};
}

std::int64_t rounded_up(std::int64_t value, std::int64_t to) { return (value + to - 1) / to * to; }
std::int64_t power_of_two_for(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(std::uint64_t(value)));
}

/// Prompts are padded to a few sizes, so that they need few plans. On a CPU padding costs time, and
/// a short chunk is as fast as a long one.
std::int64_t chunk_for(std::int64_t pending, bool is_cpu) {
  if (pending == 1) return 1;
  if (is_cpu) return pending <= 4 ? 4 : std::min<std::int64_t>(rounded_up(pending, 16), 128);
  return pending <= 256 ? std::max<std::int64_t>(power_of_two_for(pending), 16)
                        : std::min<std::int64_t>(rounded_up(pending, 256), 2048);
}

/// An item for each of the network's inputs.
std::vector<Held> given_inputs(const Network& network, const Decoder& decoder,
                               Span<const bp_argument> arguments) {
  std::vector<Held> given(network.inputs.size());
  std::vector<std::string> names;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (decoder.is_given(i)) names.push_back(quote(network.inputs[i].name));
  }
  for (const bp_argument& argument : arguments) {
    const std::string name = is_named(argument) ? argument.name : "";
    const auto port = std::ranges::find(network.inputs, name, &Port::name);
    const auto i = static_cast<ValueId>(port - network.inputs.begin());
    if (port == network.inputs.end() || !decoder.is_given(i) || given[i].is_tensor()) {
      fail(BP_INVALID_ARGUMENT, "the generator cannot be given ", quote(name), "; it takes ",
           names.empty() ? "tokens alone" : "once each " + listed(names));
    }
    given[i] = Request::Input{&*port, i, &argument}.held();
    given[i].require_elements();
  }
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (!decoder.is_given(i) || given[i].is_tensor()) continue;
    fail(BP_INVALID_ARGUMENT, "nothing was given for the model's input ",
         quote(network.inputs[i].name), ' ', declared_type(network.inputs[i]));
  }
  return given;
}

}  // namespace

GeneratorObject::GeneratorObject(Device device, const Network& network,
                                 const bp_generator_options& options)
    : max_context_(options.max_context),
      context_(context_for(std::move(device), network, options)),
      decoder_(context_) {}

void GeneratorObject::reset(std::uint32_t rows, Span<const bp_argument> arguments) {
  const std::lock_guard lock(mutex_);
  start(rows, arguments);
}

void GeneratorObject::start(std::uint32_t rows, Span<const bp_argument> arguments) {
  if (rows == 0 || rows > max_rows)
    fail(BP_INVALID_ARGUMENT, "a generator has from 1 to ", max_rows, " rows, not ", rows);
  const std::vector<Held> given = given_inputs(*context_.deployment().network, decoder_, arguments);
  std::vector<TensorType> types;
  for (const Held& input : given) {
    TensorType& type = types.emplace_back(input.type);
    if (!input.is_tensor() || type.rank() == 0) continue;
    if (type.shape[0] != rows && type.shape[0] != 1) {
      fail(BP_INVALID_ARGUMENT, "the input ", quote(input.port->name), " is ", type,
           ", but its first extent must be 1, or the number of rows, ", rows);
    }
    type.shape[0] = 1;
  }
  is_cancelled_ = false;
  context_.begin_run();
  rows_.clear();
  tensors_.reset();
  longest_ = 0;
  decoder_.set_given_types(std::move(types));
  tensors_.emplace(context_, decoder_, rows, given);
  logits_ = context_.allocate({BP_F32, {rows, decoder_.vocabulary()}});
  rows_.resize(rows);
}

void GeneratorObject::start_if_new() {
  if (rows_.empty()) start(1, {});
}

void GeneratorObject::set_tokens(std::uint32_t row, Ints tokens) {
  const std::lock_guard lock(mutex_);
  start_if_new();
  if (row >= rows_.size())
    fail(BP_INVALID_ARGUMENT, "there is no row ", row, " among the generator's ", rows_.size());
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] >= 0 && tokens[i] < decoder_.vocabulary()) continue;
    fail(BP_INVALID_ARGUMENT, "the token ", tokens[i], " at position ", i,
         " is outside the vocabulary, which has ", decoder_.vocabulary());
  }
  is_cancelled_ = false;
  Row& own = rows_[row];
  if (std::ranges::equal(own.tokens, tokens)) return;
  const std::int64_t common = std::ranges::mismatch(own.tokens, tokens).in1 - own.tokens.begin();
  own.tokens.assign(tokens.begin(), tokens.end());
  own.computed = std::min(own.computed, common);
  own.forget_logits();
}

GeneratorObject::Rows GeneratorObject::wanted_rows(const std::uint8_t* wanted) const {
  Rows rows;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    if (wanted != nullptr && wanted[row] == 0) continue;
    const std::int64_t length = std::ssize(rows_[row].tokens);
    if (length == 0)
      fail(BP_INVALID_ARGUMENT, "the prompt of row ", row,
           " is empty; it needs one token at least");
    for (const std::int64_t limit : {max_context_, decoder_.fixed_capacity()}) {
      if (limit > 0 && length > limit)
        fail(BP_INVALID_ARGUMENT, "a context of ", length, " tokens is past the limit of ", limit);
    }
    rows.push_back(row);
  }
  return rows;
}

void GeneratorObject::reserve(std::int64_t tokens) {
  constexpr std::int64_t least = 256;
  if (tokens <= tensors_->capacity()) return;
  std::int64_t capacity = std::max(power_of_two_for(tokens), least);
  if (max_context_ > 0) capacity = std::max(std::min(capacity, max_context_), tokens);
  try {
    tensors_->grow(decoder_.fixed_capacity() > 0 ? decoder_.fixed_capacity() : capacity);
  } catch (const Error& error) {
    fail(error.status(), "the cache cannot grow to ", capacity, " tokens: ", error.what());
  }
}

void GeneratorObject::run(DecoderStep& step, std::size_t first, Ints pasts, std::int64_t count) {
  const std::vector<DecoderInput>& roles = decoder_.inputs();
  const auto input = static_cast<std::size_t>(
      std::ranges::find(roles, DecoderInput::tokens, &DecoderInput::role) - roles.begin());
  Tensor tokens({decoder_.stored_type(input, 0).element, {step.rows, step.tokens}});
  for (std::int64_t i = 0; i < tokens.count(); ++i) {
    const auto row = static_cast<std::size_t>(i / step.tokens);
    const std::vector<std::int64_t>& own = rows_[first + row].tokens;
    const auto at = static_cast<std::size_t>(pasts[row] + std::min(i % step.tokens, count - 1));
    tokens.set(i, at < own.size() ? own[at] : 0);
  }
  // One copy brings the lengths, the last token's position, and the tokens.
  const std::size_t part = (pasts.size() + 1) / 2 * 2, part_bytes = part * sizeof pasts[0];
  std::vector<std::int64_t> words(2 * part + static_cast<std::size_t>(tokens.count()), count - 1);
  std::ranges::copy(pasts, words.begin());
  std::memcpy(words.data() + 2 * part, tokens.data(), tokens.bytes());
  const Buffer& buffer = step_inputs_.reserve(context_.deployment().devices.primary().device,
                                              words.size() * sizeof words[0]);
  context_.queue().write(buffer, words);

  const auto row = static_cast<std::int64_t>(first);
  std::vector<bp_binding> inputs;
  for (std::size_t i = 0; i < roles.size(); ++i)
    inputs.push_back(i == input ? buffer.at(2 * part_bytes) : tensors_->place(i, row));
  inputs.insert(inputs.end(), {buffer, buffer.at(part_bytes)});
  std::vector<bp_binding> outputs{logits_.buffer->at(first * logits_.type.bytes() / rows_.size())};
  for (const std::size_t updated : step.updated) outputs.push_back(inputs[updated]);
  step.executable.run(context_, inputs, outputs);
}

void GeneratorObject::decode_together(const Rows& wanted) {
  // A row that has not begun may need a plan of its own.
  Rows decoding = wanted;
  std::erase_if(decoding, [&](std::size_t row) {
    return rows_[row].pending() > 1 || rows_[row].tokens.size() <= 2;
  });
  const auto is_waiting = [&](std::size_t row) { return rows_[row].pending() == 1; };
  if (std::ranges::count_if(decoding, is_waiting) < 2 || decoder_.fixed_tokens() > 1) return;

  std::vector<std::int64_t> pasts(rows_.size(), -1);
  std::int64_t shortest = INT64_MAX;
  for (const std::size_t row : decoding)
    shortest = std::min(shortest, pasts[row] = std::ssize(rows_[row].tokens) - 1);
  // The others take part too, at a place where their caches hold nothing of worth.
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    if (pasts[row] < 0)
      pasts[row] = std::max(std::min(rows_[row].computed, longest_ - 1), shortest);
  }
  const std::int64_t longest = std::ranges::max(pasts);
  reserve(longest + 1);
  DecoderStep* step = nullptr;
  try {
    step = decoder_.find_step(std::ssize(rows_), 1, tensors_->capacity(), shortest, longest);
  } catch (const Error& error) {
    // The row that is at fault will say so.
    if (error.status() != BP_INVALID_ARGUMENT) throw;
  }
  if (step == nullptr) return;
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    rows_[row].forget_logits();
    rows_[row].computed = std::min(rows_[row].computed, pasts[row]);
  }
  run(*step, 0, pasts, 1);
  for (const std::size_t row : decoding) ++rows_[row].computed;
  longest_ = std::max(longest_, longest + 1);
  computed_tokens_ += decoding.size();
}

void GeneratorObject::take_chunk(std::size_t row) {
  Row& own = rows_[row];
  const bool is_fixed = decoder_.fixed_tokens() > 0;
  std::int64_t size =
      is_fixed
          ? decoder_.fixed_tokens()
          : chunk_for(own.pending(), context_.deployment().devices.primary().has_host_memory());
  // There is room for the next token too. Padding must not make the cache grow, or reach past the
  // model's limit.
  reserve(own.computed + (is_fixed ? size : own.pending() + (own.pending() > 1 ? 1 : 0)));
  const auto without_padding = [&] {
    return power_of_two_for(std::min(size - 1, own.pending()) + 1) / 2;
  };
  const bool fits = own.computed + size <= tensors_->capacity();
  if (!is_fixed && size > own.pending() && !(fits && decoder_.takes_padding()))
    size = without_padding();
  DecoderStep* step = nullptr;
  while (step == nullptr) {
    try {
      step = decoder_.find_step(1, size, tensors_->capacity(), own.computed, own.computed);
      if (step == nullptr) fail(BP_INVALID_ARGUMENT, "it drops keys from its cache");
    } catch (const Error& error) {
      if (error.status() != BP_INVALID_ARGUMENT) throw;
      if (size == 1 || is_fixed) {
        fail(error.status(), "a context of ", own.tokens.size(),
             " tokens is past the model's limit of ", own.computed + size - 1, ": ", error.what());
      }
      size = without_padding();
    }
  }
  const std::int64_t count = std::min(size, own.pending());
  run(*step, row, {own.computed}, count);
  own.computed += count;
  longest_ = std::max(longest_, own.computed);
  computed_tokens_ += static_cast<std::uint64_t>(count);
}

void GeneratorObject::with_logits(const Rows& wanted, const std::function<void()>& use) {
  // A failure shows only at a wait. What was computed before the last one stays.
  std::vector<std::int64_t> settled;
  const auto settle = [&] {
    if (is_cancelled_) fail(BP_CANCELLED, "generating was cancelled");
    settled.clear();
    for (const Row& row : rows_) settled.push_back(row.computed);
  };
  context_.begin_run();
  try {
    settle();
    decode_together(wanted);
    for (const std::size_t row : wanted) {
      while (rows_[row].pending() > 0) {
        take_chunk(row);
        if (rows_[row].pending() == 0) break;
        context_.queue().wait();
        settle();
      }
    }
    use();
    context_.queue().wait();
  } catch (...) {
    context_.drain();
    is_cancelled_ = false;
    for (std::size_t row = 0; row < settled.size(); ++row) {
      rows_[row].computed = std::min(rows_[row].computed, settled[row]);
      rows_[row].forget_logits();
    }
    throw;
  }
}

void GeneratorObject::next(const bp_sampling& sampling, const std::uint8_t* wanted,
                           Span<std::int64_t> tokens) {
  check_sampling(sampling);
  const std::lock_guard lock(mutex_);
  start_if_new();
  if (tokens.size() != rows_.size())
    fail(BP_INVALID_ARGUMENT, "the generator has ", rows_.size(), " rows, not ", tokens.size());
  const Rows rows = wanted_rows(wanted);
  std::ranges::fill(tokens, -1);
  if (rows.empty()) return;
  std::int64_t position = 0;
  for (const std::size_t row : rows)
    position = std::max<std::int64_t>(position, std::ssize(rows_[row].tokens));
  std::vector<std::int64_t> picked;
  with_logits(rows, [&] { picked = sampler_.sample(context_, logits_, sampling, position); });
  for (const std::size_t row : rows) {
    if (picked[row] >= 0 && picked[row] < decoder_.vocabulary()) continue;
    fail(BP_FAILED, "the logits of row ", row,
         " are not numbers. If float16 overflowed, use bfloat16 or float32");
  }
  for (const std::size_t row : rows) rows_[row].tokens.push_back(tokens[row] = picked[row]);
}

void GeneratorObject::logits(const std::uint8_t* wanted, Span<float> logits) {
  const std::lock_guard lock(mutex_);
  start_if_new();
  if (std::ssize(logits) != logits_.type.count())
    fail(BP_INVALID_ARGUMENT, "the logits are ", logits_.type, ", not ", logits.size(), " numbers");
  const Rows rows = wanted_rows(wanted);
  const std::size_t width = logits.size() / rows_.size();
  with_logits(rows, [&] {
    for (const std::size_t row : rows) {
      context_.queue().read(logits_.buffer->at(row * width * sizeof(float)), &logits[row * width],
                            width * sizeof(float));
    }
  });
}

bp_generator_info GeneratorObject::info() {
  const std::lock_guard lock(mutex_);
  start_if_new();
  return {sizeof(bp_generator_info), detail::count_of(rows_), decoder_.vocabulary(),
          tensors_->capacity(), computed_tokens_};
}

void GeneratorObject::cancel() {
  is_cancelled_ = true;
  context_.cancel();
}

void GeneratorObject::trim() {
  const std::lock_guard lock(mutex_);
  decoder_.drop_steps();
  sampler_ = {};
  if (tensors_) tensors_->drop_cache();
  for (Row& row : rows_) row.computed = 0;
  longest_ = 0;
  context_.deployment().devices.trim();
}

}  // namespace backplane::nn
