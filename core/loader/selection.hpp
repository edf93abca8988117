#pragma once

#include <functional>

#include "loader/request.hpp"
#include "loader/scan.hpp"

namespace backplane::core {

/// "auto" goes through the candidates once for each of these.
inline constexpr Standing rounds[] = {Standing::by_priority, Standing::last_resort};

/// The part of the scope that has its turn in that round, if any. It loads no plugin.
std::optional<Scope> scope_in_round(Standing round, Scope scope, const Request& request,
                                    const Candidate& candidate, const Machine& machine);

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

  /// Every usable device, best first.
  void list(const Taker& take);

  /// One line for each reason.
  std::string passed_over() const;
  /// Only those that kept "auto" from a GPU that is present, after an offer or a list.
  std::string gpus_passed_over() const;
  /// The message for a request that nothing could serve.
  std::string failure();

 private:
  struct Note {
    const Candidate* candidate;
    Reason reason;
    bool of_device;  ///< Rather than of the whole plugin.
  };

  static std::string line_of(const Note& note);
  bool is_about_a_gpu(const Note& note) const;
  bool offer_devices(Candidate& candidate, Scope scope, const Taker& take);
  void list_devices(Candidate& candidate, const Scope& scope, const Taker& take);
  std::optional<Reason> shadow_over(const Candidate& candidate) const;
  void note(const Candidate& candidate, const Reasons& reasons, bool of_device = false);

  Scan& scan_;
  const Request& request_;
  std::vector<const Candidate*> accepted_;
  std::vector<Note> notes_;
  const Candidate* taken_ = nullptr;  ///< Whose device was taken, or was listed first.
};

}  // namespace backplane::core
