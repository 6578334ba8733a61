scheme_bench = declare_dependency(
  link_with: static_library(
    'scheme_bench',
    files(
      'chunking.cc',
      'experiments.cc',
      'peer_subject.cc',
      'primitives.cc',
      'stripe_subject.cc',
      'table.cc',
      'timing.cc',
    ),
    dependencies: [pack, liberasurecode, dependency('nlohmann_json')],
  ),
)
