#pragma once

#include <functional>

#include "loader/request.hpp"
#include "loader/scan.hpp"

namespace backplane::core {

/// One request's walk down the candidates, best first, with a record of why each was passed over.
class Selection {
 public:
  /// Takes a usable device, or throws.
  using Taker = std::function<void(Candidate&, const Verdict&, std::uint32_t device)>;

  Selection(Scan& scan, const Request& request) : scan_(scan), request_(request) {}

  /// Every device that the request can mean.
  Scope scope() const;

  /// As Scan::vet, but refuses a copy of a plugin that this walk has accepted.
  Verdict vet(Candidate& candidate, const Scope& scope);
  /// The same for a verdict from elsewhere.
  void shadow(const Candidate& candidate, Verdict& verdict);

  /// Tries only as many devices as it must. False if none was taken.
  bool offer(Scope scope, const Taker& take);

  /// One line for each reason.
  std::string passed_over() const;
  /// The message for a request that nothing could serve.
  std::string failure();

 private:
  bool offer_devices(Candidate& candidate, Scope scope, const Taker& take);
  std::optional<Reason> shadow_over(const Candidate& candidate) const;
  void note(const Candidate& candidate, const Reasons& reasons);

  Scan& scan_;
  const Request& request_;
  std::vector<const Candidate*> accepted_;
  std::vector<std::string> lines_;
};

}  // namespace backplane::core
