#include "cli/bench/experiments.h"

#include <array>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "cli/bench/primitives.h"
#include "cli/bench/subject.h"
#include "coding/gf/transform.h"

namespace strewfs::bench {
namespace {

using Values = std::vector<Table::Value>;

// The small experiments are read as ratios, and can afford to be steadier than the grid.
constexpr int kMoreRounds = 8;
constexpr double kMillion = 1e6;

double megabytes_a_second(std::size_t size_bytes, double seconds) {
  return static_cast<double>(size_bytes) / kMillion / seconds;
}

std::string engine_name(EngineKind engine) {
  return engine == EngineKind::kIsal && is_built_in(engine) ? "isa-l" : "jerasure";
}

std::vector<EngineKind> built_in_engines() {
  if (!is_built_in(EngineKind::kIsal)) return {EngineKind::kJerasure};
  return {EngineKind::kIsal, EngineKind::kJerasure};
}

std::string scheme_name(SchemeKind scheme) {
  return std::string(traits_of(scheme).name);
}

// The scheme as its paper has it: the sharing schemes have no cipher in front, and `z` counts only
// where it adds shares.
Coding as_published(SchemeKind scheme, int k = 8, int r = 2, int z = 2) {
  const SchemeTraits& traits = traits_of(scheme);
  if (traits.secrecy_rule == SecrecyRule::kNone) return {scheme, traits.default_cipher, k, r, 0};
  const bool extra = traits.secrecy_rule == SecrecyRule::kExtraShares;
  return {scheme, CipherKind::kNone, k, r, extra ? z : k - 1};
}

Job encoding(const std::shared_ptr<Subject>& subject) {
  return [subject] { subject->encode(); };
}

std::vector<Job> operations_of(const std::shared_ptr<Subject>& subject) {
  return {encoding(subject), [subject] { subject->decode(); },
          [subject] { subject->decode_degraded(); }, [subject] { subject->rebuild(); }};
}

std::vector<std::string> with_operations(std::vector<std::string> columns) {
  columns.insert(columns.end(), {"encode", "decode", "degraded", "rebuild"});
  return columns;
}

std::vector<std::string> with_stripe_figures(std::vector<std::string> columns) {
  columns = with_operations(std::move(columns));
  columns.emplace_back("cell_read_us");
  return columns;
}

// `row`, and then the figures that with_stripe_figures names.
Values measure_stripe(Values row, const Coding& coding, EngineKind engine, const Effort& effort) {
  const std::shared_ptr subject = make_stripe_subject(coding, engine, effort.object_bytes);
  std::vector<Job> jobs = operations_of(subject);
  jobs.emplace_back([subject] { subject->read_cells(); });
  const std::vector<double> seconds = race(jobs, effort.rounds);
  for (std::size_t i = 0; i + 1 < seconds.size(); ++i) {
    row.emplace_back(megabytes_a_second(effort.object_bytes, seconds[i]));
  }
  row.emplace_back(seconds.back() * kMillion / StripeSubject::kCellReads);
  return row;
}

std::vector<Coding> grid_of(const SchemeTraits& traits, const Effort& effort) {
  const int most_secrecy = traits.secrecy_rule == SecrecyRule::kExtraShares ? 2 : 1;
  std::vector<Coding> codings;
  for (const int k : effort.data_counts) {
    for (int r = 1; r <= 2; ++r) {
      for (int z = 1; z <= most_secrecy; ++z) codings.push_back(as_published(traits.kind, k, r, z));
    }
  }
  return codings;
}

Table schemes(const Effort& effort) {
  Table table{.title = fmt::format("Each scheme as published, on {}: MB/s, and one cell in µs",
                                   format_size(effort.object_bytes)),
              .columns = with_stripe_figures({"scheme", "engine", "k", "r", "z"})};
  for (const EngineKind engine : built_in_engines()) {
    for (const SchemeTraits& traits : all_schemes()) {
      for (const Coding& coding : grid_of(traits, effort)) {
        table.rows.push_back(measure_stripe({scheme_name(traits.kind), engine_name(engine),
                                             coding.data, coding.parity, coding.secrecy},
                                            coding, engine, effort));
      }
    }
  }
  return table;
}

Table defaults(const Effort& effort) {
  Table table{.title = "Each scheme behind its default cipher, at k=8, r=2: MB/s, and µs",
              .columns = with_stripe_figures({"scheme", "cipher", "z"})};
  for (const SchemeTraits& traits : all_schemes()) {
    Coding coding = as_published(traits.kind);
    coding.cipher = traits.default_cipher;
    table.rows.push_back(measure_stripe(
        {scheme_name(traits.kind), std::string(name_of(coding.cipher)), coding.secrecy}, coding,
        EngineKind::kIsal, effort));
  }
  return table;
}

Table ciphers(const Effort& effort) {
  Table table{.title = "Each cipher under scheme aes, at k=8, r=2: MB/s, and µs",
              .columns = with_stripe_figures({"cipher"})};
  Coding coding = as_published(SchemeKind::kAes);
  for (const CipherKind cipher : all_ciphers()) {
    coding.cipher = cipher;
    if (find_flaw(coding)) continue;
    table.rows.push_back(
        measure_stripe({std::string(name_of(cipher))}, coding, EngineKind::kIsal, effort));
  }
  return table;
}

Table generators(const Effort& effort) {
  Table table{.title = "Each random generator, alone and encoding at k=8, r=z=2: MB/s",
              .columns = {"random", "alone", "shamir", "secure-raid"}};
  const Buffer buffer(effort.object_bytes);
  const std::unique_ptr<Random> stream = make_fresh_random();
  for (const RandomSource source : {RandomSource::kAesStream, RandomSource::kKernel}) {
    const bool kernel = source == RandomSource::kKernel;
    std::vector<Job> jobs = {[&] { (kernel ? kernel_random() : *stream).fill(buffer.view()); }};
    for (const SchemeKind scheme : {SchemeKind::kShamir, SchemeKind::kSecureRaid}) {
      jobs.push_back(encoding(
          make_stripe_subject(as_published(scheme), EngineKind::kIsal, buffer.size(), source)));
    }
    Values& row = table.rows.emplace_back(Values{std::string(kernel ? "kernel" : "aes-256-ctr")});
    for (const double seconds : race(jobs, effort.rounds)) {
      row.emplace_back(megabytes_a_second(buffer.size(), seconds));
    }
  }
  return table;
}

Table engines(const Effort& effort) {
  Table table{.title = "Encoding on each engine, at k=8, r=z=2: MB/s",
              .columns = {"scheme", "isa-l", "jerasure", "ratio"}};
  if (!is_built_in(EngineKind::kIsal)) return table;
  for (const SchemeTraits& traits : all_schemes()) {
    std::vector<Job> jobs;
    for (const EngineKind engine : built_in_engines()) {
      jobs.push_back(
          encoding(make_stripe_subject(as_published(traits.kind), engine, effort.object_bytes)));
    }
    const std::vector<double> seconds = race(jobs, effort.rounds * kMoreRounds);
    table.rows.push_back(
        {scheme_name(traits.kind), megabytes_a_second(effort.object_bytes, seconds[0]),
         megabytes_a_second(effort.object_bytes, seconds[1]), seconds[1] / seconds[0]});
  }
  return table;
}

// One operation of a scheme, and the steps whose times add up to its limit.
class LimitTrial {
 public:
  // Keeps the shortest times over all calls.
  void run(const Job& operation, const std::vector<Step>& steps, int rounds) {
    std::vector<Job> jobs = {operation};
    step_names_.clear();
    for (const Step& step : steps) {
      jobs.push_back(step.job);
      step_names_.push_back(step.name);
    }
    const std::vector<double> seconds = race(jobs, rounds);
    if (seconds_.empty()) seconds_ = seconds;
    for (std::size_t i = 0; i < jobs.size(); ++i) seconds_[i] = std::min(seconds_[i], seconds[i]);
  }

  Values row(SchemeKind scheme, const std::string& operation, std::size_t object_bytes) const {
    const double limit = std::accumulate(seconds_.begin() + 1, seconds_.end(), 0.0);
    std::vector<std::string> steps;
    for (std::size_t i = 0; i < step_names_.size(); ++i) {
      steps.push_back(fmt::format("{} {:.0f}", step_names_[i],
                                  megabytes_a_second(object_bytes, seconds_[i + 1])));
    }
    return {scheme_name(scheme),
            operation,
            megabytes_a_second(object_bytes, seconds_[0]),
            megabytes_a_second(object_bytes, limit),
            limit / seconds_[0],
            join(steps, ", ")};
  }

 private:
  std::vector<std::string> step_names_;
  std::vector<double> seconds_;  // the operation's, then each step's
};

// In several passes, since a busy neighbour can crowd the shared cache for all of a short one.
Table limits(const Effort& effort) {
  const std::vector<SchemeTraits> all = all_schemes();
  std::vector<LimitTrial> encodes(all.size());
  std::vector<LimitTrial> decodes(all.size());
  for (int pass = 0; pass < kMoreRounds; ++pass) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      const Coding coding = as_published(all[i].kind);
      const auto subject = make_stripe_subject(coding, EngineKind::kIsal, effort.object_bytes);
      const Primitives primitives(coding, EngineKind::kIsal, effort.object_bytes);
      const Recipe recipe = primitives.recipe();
      encodes[i].run([&] { subject->encode(); }, recipe.encode, effort.rounds);
      decodes[i].run([&] { subject->decode(); }, recipe.decode, effort.rounds);
    }
  }
  Table table{.title = "Each scheme against its bare primitives in turn, at k=8, r=z=2: MB/s",
              .columns = {"scheme", "operation", "speed", "limit", "ratio", "primitives"}};
  for (std::size_t i = 0; i < all.size(); ++i) {
    table.rows.push_back(encodes[i].row(all[i].kind, "encode", effort.object_bytes));
    table.rows.push_back(decodes[i].row(all[i].kind, "decode", effort.object_bytes));
  }
  return table;
}

Table peers(const Effort& effort) {
  constexpr std::size_t kObjectBytes = kMiB;
  Table table{.title = "ssms against liberasurecode, which keeps no secret, on 1 MiB: MB/s",
              .columns = with_operations({"coder", "k", "r"})};
  for (const auto& [k, r] : {std::pair{6, 3}, {10, 4}, {11, 7}, {20, 4}}) {
    const std::array<std::pair<std::string, std::shared_ptr<Subject>>, 3> coders = {{
        {"ssms", make_stripe_subject(as_published(SchemeKind::kSsms, k, r), EngineKind::kIsal,
                                     kObjectBytes)},
        {"liberasurecode jerasure", make_peer_subject(PeerBackend::kJerasure, k, r, kObjectBytes)},
        {"liberasurecode isa-l", make_peer_subject(PeerBackend::kIsal, k, r, kObjectBytes)},
    }};
    std::vector<Job> jobs;
    std::vector<std::size_t> row_of_job;
    for (const auto& [name, subject] : coders) {
      if (!subject) continue;
      for (const Job& job : operations_of(subject)) jobs.push_back(job);
      row_of_job.resize(jobs.size(), table.rows.size());
      table.rows.push_back({name, k, r});
    }
    const std::vector<double> seconds = race(jobs, effort.rounds * kMoreRounds);
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      table.rows[row_of_job[i]].emplace_back(megabytes_a_second(kObjectBytes, seconds[i]));
    }
  }
  return table;
}

}  // namespace

std::vector<Experiment> all_experiments() {
  return {{"schemes", schemes},   {"defaults", defaults}, {"ciphers", ciphers},
          {"random", generators}, {"engines", engines},   {"limits", limits},
          {"peers", peers},       {"chunking", chunking}};
}

}  // namespace strewfs::bench
