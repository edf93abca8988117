#include "session/request.hpp"

#include <backplane/host/boundary.hpp>

#include "ir/text.hpp"

namespace backplane::nn {
namespace {

std::string describe(const std::vector<Port>& ports) {
  constexpr std::size_t max_shown = 16;
  std::vector<std::string> texts;
  for (const Port& port : Span<const Port>(ports).first(std::min(ports.size(), max_shown))) {
    texts.push_back(concat(quote(port.name), ' ', declared_type(port)));
  }
  if (ports.size() > max_shown) texts.push_back(concat("and ", ports.size() - max_shown, " more"));
  return ports.empty() ? "none" : listed(texts);
}

std::size_t position_of(std::string_view name, const std::vector<Port>& ports, const char* role) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end()) {
    fail(BP_INVALID_ARGUMENT, "the model has no ", role, ' ', quote(name), "; it has ",
         describe(ports));
  }
  return static_cast<std::size_t>(found - ports.begin());
}

std::vector<Request::Input> in_order(const Network& network, Span<const bp_argument> given) {
  const std::vector<Port>& ports = network.inputs;
  std::vector<Request::Input> ordered;
  ordered.reserve(given.size());
  for (ValueId id = 0; id < ports.size(); ++id) ordered.push_back({&ports[id], id, nullptr});
  // A decoder has scores of inputs with like names, which mostly come in order.
  std::size_t next = 0;
  const auto slot_of = [&](std::string_view name) -> Request::Input& {
    if (next < ports.size() && ports[next].name == name) return ordered[next++];
    const auto found = std::ranges::find(
        network.defaults, name,
        [](const DefaultInput& input) -> const std::string& { return input.port.name; });
    if (found == network.defaults.end()) {
      next = position_of(name, ports, "input");
      return ordered[next++];
    }
    const auto place = std::ranges::lower_bound(ordered, found->id, {}, &Request::Input::id);
    if (place != ordered.end() && place->id == found->id) return *place;
    return *ordered.insert(place, {&found->port, found->id, nullptr});
  };
  for (const bp_argument& argument : given) {
    if (!is_named(argument)) continue;
    Request::Input& slot = slot_of(argument.name);
    if (slot.argument == nullptr) {
      slot.argument = &argument;
    } else if (slot.port->is_sequence) {
      slot.later_items.push_back(&argument);
    } else {
      fail(BP_INVALID_ARGUMENT, "the input ", quote(argument.name), " is given twice");
    }
  }
  auto free = ordered.begin();
  for (const bp_argument& argument : given) {
    if (is_named(argument)) continue;
    free = std::ranges::find(free, ordered.end(), nullptr, &Request::Input::argument);
    if (free == ordered.end()) {
      fail(BP_INVALID_ARGUMENT, "too many inputs: ", given.size(),
           " were given, and the model has ", describe(ports));
    }
    free->argument = &argument;
  }
  std::vector<Port> missing;
  for (const Request::Input& input : ordered) {
    if (input.argument == nullptr && !input.port->is_optional) missing.push_back(*input.port);
  }
  if (!missing.empty()) {
    fail(BP_INVALID_ARGUMENT, "nothing was given for the model's input",
         missing.size() > 1 ? "s " : " ", describe(missing));
  }
  return ordered;
}

TensorType type_of(const bp_argument& argument, const Port& port) try {
  const TensorType type = checked_type(argument.type);
  if (!fits(type, port))
    fail(BP_INVALID_ARGUMENT, "expected ", declared_type(port), ", but got ", type);
  if (argument.place.buffer == 0 && argument.data != nullptr && argument.bytes != type.bytes()) {
    fail(BP_INVALID_ARGUMENT, type, " takes ", type.bytes(), " bytes, but ", argument.bytes,
         " were given");
  }
  return type;
} catch (const Error& error) {
  fail(error.status(), "the input ", quote(port.name), ": ", error.what());
}

}  // namespace

bool is_named(const bp_argument& argument) {
  return argument.name != nullptr && *argument.name != '\0';
}

bool fits(const TensorType& type, const Port& port) {
  const auto extent_fits = [](std::int64_t given, std::int64_t declared) {
    return declared < 0 || given == declared;
  };
  return (port.element == 0 || type.element == port.element) &&
         (!port.shape || std::ranges::equal(type.shape, *port.shape, extent_fits));
}

void NamedAxes::add(const Port& port, Ints shape) {
  if (port.is_sequence || port.symbols.size() != shape.size()) return;
  for (std::size_t axis = 0; axis < shape.size() && disagreement_.empty(); ++axis) {
    const std::string& symbol = port.symbols[axis];
    if (symbol.empty() || symbol == "?") continue;
    const auto [other, extent] = first_.try_emplace(symbol, &port, shape[axis]).first->second;
    if (other == &port || extent == shape[axis]) continue;
    disagreement_ = concat("the inputs disagree on the axis '", symbol, "': it is ", extent, " in ",
                           quote(other->name), ", but ", shape[axis], " in ", quote(port.name));
  }
}

void NamedAxes::blame(const Error& error) const {
  if (error.status() != BP_INVALID_ARGUMENT || disagreement_.empty()) return;
  fail(BP_INVALID_ARGUMENT, disagreement_, "\nIt came to light here: ", error.what());
}

void Request::blame_axes(const Error& error) const {
  NamedAxes axes;
  for (const Input& input : inputs) {
    // An input that is wrong by itself throws here again.
    const Held held = input.held();
    if (input.argument != nullptr) axes.add(*input.port, held.type.shape);
  }
  axes.blame(error);
}

Request::Request(const Network& network, Span<const bp_argument> given,
                 const bp_run_options& options)
    : inputs(in_order(network, given)), body(&network.body) {
  for (const Input& input : inputs) {
    if (std::ranges::binary_search(network.folded_defaults, input.id)) {
      body = &network.unfolded_body;
    }
  }
  const auto want = [&](std::size_t position) {
    const Port& port = network.outputs[position];
    outputs.push_back(body->outputs[position]);
    wants_only_tensors = wants_only_tensors && !port.is_sequence && !port.is_optional;
  };
  for (const char* name :
       core::required_array(options.output_names, options.output_name_count, "output_names")) {
    want(position_of(core::required_text(name, "output_names"), network.outputs, "output"));
  }
  for (std::size_t i = 0; options.output_name_count == 0 && i < network.outputs.size(); ++i)
    want(i);
}

Held Request::Input::held() const {
  const auto tensor = [&](const bp_argument& given) {
    Held one;
    one.type = type_of(given, *port);
    one.data = given.data;
    one.place = given.place;
    one.port = port;
    return one;
  };
  if (argument == nullptr) return {};
  const bool is_nothing = argument->type.element == 0 && argument->place.buffer == 0;
  if (!port->is_sequence) return is_nothing && port->is_optional ? Held() : tensor(*argument);
  Held::Items items;
  if (!is_nothing || !later_items.empty()) items.push_back(tensor(*argument));
  for (const bp_argument* item : later_items) items.push_back(tensor(*item));
  return Held::of(std::move(items));
}

}  // namespace backplane::nn
